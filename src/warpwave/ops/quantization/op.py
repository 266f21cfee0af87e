"""`quantize` and `dequantize` as the registry sees them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Arrays,
    Input,
    Option,
    Options,
    Plan,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    UnsupportedError,
    Values,
    ceil_div,
    kinds,
)
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import FLOAT_TYPES, dtype_name, numpy_dtype, unit_roundoff
from warpwave.core.meaning import Bound
from warpwave.core.problem import MAX_SIZE
from warpwave.core.tensor import require_dtype_in, require_rows
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.streaming import random_values
from warpwave.ops.common.streaming_op import StreamingOp
from warpwave.ops.quantization.dequantizing import dequantize_plan
from warpwave.ops.quantization.host import E8M0_BIAS, dequantized
from warpwave.ops.quantization.operand import described
from warpwave.ops.quantization.problem import (
    ConversionProblem,
    DequantizeProblem,
    QuantizeProblem,
    conversion_fields,
)
from warpwave.ops.quantization.scheme import (
    BLOCK_KIND,
    BYTE_FORMAT_OF,
    CHUNK,
    DEFAULT_BLOCKS,
    FORMATS,
    SCALE_TYPES,
    Scheme,
    block_within,
    named_block,
    scale_type,
    scale_types,
)
from warpwave.ops.quantization.variants import Rows, Tiles
from warpwave.ops.rms_norm.op import DEFAULT_EPS, normalized, require_norm_shape

_P = TypeVar("_P", bound=ConversionProblem)
_FORMAT = kinds.one_of(*FORMATS)
# The most that each format changes an element by, in a block whose magnitudes are below 1.
_STEPS = {
    "fp8": Tolerance(2**-4, 2**-10 / 448),
    "int8": Tolerance(0, 1 / 254),
    "int4": Tolerance(0, 1 / 15),
    "mxfp4": Tolerance(1 / 4, 1 / 32),
}


def _parse_format(name: str, value: Any) -> Any:
    """The types of the 8-bit formats' values name them too."""
    try:
        stored = dtype_name(value)
    except ValueError:
        stored = ""
    return _FORMAT.parse(name, BYTE_FORMAT_OF.get(stored, value))


def _narrowest(tensors: Tensors) -> str:
    return tensors.get("rms_weight", tensors["a"]).dtype


def _quantized_arrays(tensors: Tensors, options: Options) -> tuple[Tensor, ...]:
    """An empty array has no scales, since nothing would write them."""
    shape, format = tensors["a"].shape, options.dtype
    block = options.block or named_block(DEFAULT_BLOCKS[format])
    scheme, counts = Scheme(format, named_block("row")), []
    for size, step in zip((1, *shape)[-2:], block, strict=True):
        counts.append(size if step == 1 else ceil_div(size, step) if step else int(bool(size != 0)))
    grid = (*shape[:-2], *counts)[-len(shape) :]
    return (
        Tensor.dense((*shape[:-1], scheme.stored_columns(shape[-1])), scheme.stored_dtype),
        Tensor.dense(grid, scale_type(format, _narrowest(tensors))),
        *[Tensor.dense(grid, "uint8")] * options.zero_point,
    )


def _dequantized_array(tensors: Tensors, options: Options) -> Tensor:
    *rows, stored = tensors["q"].shape
    columns = stored if options.columns is None else options.columns
    return Tensor.dense((*rows, columns), requested_dtype(options.dtype))


class _Conversion(StreamingOp[_P]):
    dtypes = FLOAT_TYPES
    length_field = "rows"

    def sizes(self, problem: _P) -> tuple[int, ...]:
        return problem.batch * problem.rows, problem.width

    def types(self, problem: _P) -> dict[str, str]:
        return {"dtype": problem.dtype}

    def lookup_key(self, problem: _P) -> str:
        return f"{problem.width} {problem.dtype} {problem.array_format} {problem.block}"

    def require_supported(self, problem: _P) -> None:
        super().require_supported(problem)
        if max(self.sizes(problem)) > MAX_SIZE:
            raise UnsupportedError(f"{self.name} takes at most {MAX_SIZE:,} rows and columns")


class Quantize(_Conversion[QuantizeProblem]):
    name = "quantize"
    signature = Signature(
        Input("a"),
        Option("dtype", kinds.Kind(_parse_format, ("str",))),
        Option("block", BLOCK_KIND, None),
        keywords=(
            Option("zero_point", kinds.FLAG, False),
            Input("rms_weight", optional=True),
            Option("rms_eps", kinds.NON_NEGATIVE, DEFAULT_EPS),
        ),
        outputs=("values", "scale", "zero_points"),
        shape=_quantized_arrays,
    )
    further_outputs = ("out_scale", "out_zero_point")
    typical = QuantizeProblem(4096, 4096)
    families = (Tiles,)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        return arrays, options, values if arrays[-1] is None else {"rms_eps": options.rms_eps}

    def describe(self, tensors: Tensors, options: Options) -> QuantizeProblem:
        a, format, dtype = tensors["a"], options.dtype, _narrowest(tensors)
        require_dtype_in("a", a, FLOAT_TYPES)
        require_rows("a", a)
        if dtype != a.dtype and not (a.dtype == "float32" and dtype in SCALE_TYPES):
            raise TypeError(f"rms_weight has dtype {dtype} but a has dtype {a.dtype}")
        require_norm_shape(a, tensors, "rms_weight")
        if options.zero_point and format != "int4":
            raise ValueError(f"zero_point=True: only int4 has zero points, and {format} has none")
        default = named_block(DEFAULT_BLOCKS[format])
        block = block_within(options.block or (1, default.x or MAX_SIZE), a.shape)
        scheme = Scheme(format, block, has_zero_points=options.zero_point)
        if scheme.splits_chunks:
            raise ValueError(f"block={options.block}: {format} needs a multiple of {CHUNK} columns")
        problem = QuantizeProblem(
            rms_norm="rms_weight" in tensors,
            wide_x=dtype != a.dtype,
            **conversion_fields(a.shape, dtype, scheme),
        )
        self.require_supported(problem)
        return problem

    def operands(self, problem: QuantizeProblem) -> dict[str, Tensor]:
        tensors = {"a": Tensor.dense(problem.shape, problem.source_dtype)}
        if problem.rms_norm:
            tensors["rms_weight"] = Tensor.dense((problem.width,), problem.dtype)
        return tensors | problem.scheme.tensors("out", problem.shape)

    def sample_numbers(self, problem: QuantizeProblem) -> Mapping[str, Any]:
        return {"rms_eps": 1.0} if problem.rms_norm else {}  # which keeps the results below 1

    def sample_input(self, problem: QuantizeProblem, name: str) -> NDArray[Any]:
        values = random_values(self.operands(problem)[name], 0.99)
        return values if name == "a" else values[::-1].copy()

    def decoding(self, problem: QuantizeProblem, target: Target) -> tuple[Tensor, Plan]:
        decoded = Operand("decoded", Tensor.dense(problem.shape, "float32"))
        plan = dequantize_plan(problem.scheme, self.operands(problem), "out", decoded, target)
        return decoded.tensor, plan

    def reference(
        self, problem: QuantizeProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        a = inputs["a"].astype(np.float64)
        if not problem.rms_norm:
            return a
        weight = inputs["rms_weight"].astype(np.float64)
        return np.asarray(normalized(a, weight, self.sample_numbers(problem)["rms_eps"]))

    def tolerance(self, problem: QuantizeProblem) -> Tolerance:
        step = _STEPS[problem.array_format]
        summing = (math.sqrt(problem.width) + 16) * unit_roundoff("float32")
        return replace(step, relative=step.relative + summing)


class Dequantize(_Conversion[DequantizeProblem]):
    name = "dequantize"
    signature = Signature(
        Input("q"),
        Input("q_scale"),
        Option("format", _FORMAT),
        Option("dtype", kinds.DTYPE),
        keywords=(
            Input("q_zero_point", optional=True),
            Input("q_order", optional=True),
            Option("block", BLOCK_KIND, None),
            Option("columns", kinds.at_least(0), None),  # of a 4-bit format
        ),
        shape=_dequantized_array,
    )
    typical = DequantizeProblem(4096, 4096)
    families = (Rows,)

    def describe(self, tensors: Tensors, options: Options) -> DequantizeProblem:
        require_rows("q", tensors["q"])
        out = _dequantized_array(tensors, options)
        if out.dtype not in FLOAT_TYPES:
            raise TypeError(f"dtype={options.dtype!r}: expected one of {', '.join(FLOAT_TYPES)}")
        block = options.block or (1, MAX_SIZE)
        scheme = described(tensors, "q", options.format, block, out.shape[-1])
        problem = DequantizeProblem(
            scale_dtype=scheme.scale_dtype,
            reordered=scheme.is_reordered,
            **conversion_fields(out.shape, out.dtype, scheme),
        )
        self.require_supported(problem)
        return problem

    def require_supported(self, problem: DequantizeProblem) -> None:
        super().require_supported(problem)
        allowed = scale_types(problem.array_format)
        if problem.scale_dtype not in allowed:
            raise UnsupportedError(
                f"scale_dtype={problem.scale_dtype}:"
                f" {problem.array_format} takes {', '.join(allowed)}"
            )

    def operands(self, problem: DequantizeProblem) -> dict[str, Tensor]:
        out = Tensor.dense(problem.shape, problem.dtype)
        return problem.scheme.tensors("q", problem.shape) | {"out": out}

    def input_scale(self, problem: DequantizeProblem, name: str) -> float:
        return 64 if name == "q" else 1  # the codes of all formats but fp8 are uniform anyway

    def sample_input(self, problem: DequantizeProblem, name: str) -> NDArray[Any] | None:
        tensor, generator = self.operands(problem)[name], np.random.default_rng(len(name))
        if name == "q_order":
            return generator.permutation(problem.width).astype(np.int32)
        if tensor.dtype == "uint8" and name != "q":
            least = E8M0_BIAS - 8 if name == "q_scale" else 0
            return generator.integers(least, least + 16, tensor.shape, numpy_dtype("uint8"))
        return None

    def reference(
        self, problem: DequantizeProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        return dequantized(problem.scheme, inputs, "q", problem.width)

    def tolerance(self, problem: DequantizeProblem) -> Tolerance:
        # The product is rounded to float32 first. float16 has no finer steps near zero.
        rounding = unit_roundoff(problem.dtype) + unit_roundoff("float32")
        return Tolerance(rounding, 2**-24 if problem.dtype == "float16" else 1e-30)
