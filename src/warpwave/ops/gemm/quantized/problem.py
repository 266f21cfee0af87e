"""The problem of `linear` with a quantised weight, and how a call's arguments become one."""

import functools
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from warpwave.core import FieldError, Options, Tensor, Tensors
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import field, parse_choice, parse_flag
from warpwave.ops.gemm.layouts import layout_of
from warpwave.ops.gemm.linear import problem as dense
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm, Operand
from warpwave.ops.quantization.operand import described
from warpwave.ops.quantization.scheme import (
    BYTE_FORMAT_OF,
    BYTE_FORMATS,
    CHUNK,
    DEFAULT_BLOCKS,
    FORMATS,
    Scheme,
    block_name,
    check_zero_points,
    named_block,
    parse_block,
    scale_type,
)


@dataclass(frozen=True)
class QuantizedLinearProblem(LinearProblem):
    """`dtype` is the 16-bit type of the bias, and of `x` unless that is quantised too."""

    op: ClassVar[str] = "quantized_linear"

    weight_format: str = field(parse_choice(*FORMATS), "fp8")
    weight_block: str = field(parse_block, "")  # the default is that of `ww.quantize`
    weight_scale_dtype: str = field(dtype_name, "")  # likewise
    zero_points: bool = field(parse_flag, False)
    reordered: bool = field(parse_flag, False)
    x_format: str | None = field(parse_choice(None, *FORMATS), None)
    x_block: str = field(parse_block, "row")
    x_scale_dtype: str = field(dtype_name, "float32")

    def __post_init__(self) -> None:
        super().__post_init__()
        format = self.weight_format
        scale_dtype = scale_type(format, self.dtype)
        object.__setattr__(self, "weight_scale_dtype", self.weight_scale_dtype or scale_dtype)
        object.__setattr__(self, "weight_block", self.weight_block or DEFAULT_BLOCKS[format])
        check_zero_points(format, self.zero_points)
        if not self.x_format and (self.x_block, self.x_scale_dtype) != ("row", "float32"):
            raise FieldError("x_format", "", "x_block and x_scale_dtype need it")
        if self.x_format and self.wide_x:
            raise FieldError("wide_x", True, "x is quantised")

    def __str__(self) -> str:
        """With the format even where it is the default, which is all that tells it from dense."""
        plain = QuantizedLinearProblem(0, 0, 0, self.dtype, weight_format=self.weight_format)
        shown = {"M", "N", "K", "weight_format", *["dtype"] * (self.dtype != "bfloat16")}
        names = (
            n for n in self.field_names() if n in shown or getattr(self, n) != getattr(plain, n)
        )
        return ",".join(f"{name}={getattr(self, name)}" for name in names)

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def weight_scheme(self) -> Scheme:
        parts = self.weight_scale_dtype, self.zero_points, self.reordered
        return Scheme(self.weight_format, named_block(self.weight_block), *parts)

    @property
    def x_scheme(self) -> Scheme | None:
        block = named_block(self.x_block)
        return Scheme(self.x_format, block, self.x_scale_dtype) if self.x_format else None

    @property
    def schemes(self) -> dict[str, Scheme | None]:
        return {"x": self.x_scheme, "weight": self.weight_scheme}

    @property
    def dense(self) -> LinearProblem:
        """The same on dequantised operands."""
        return LinearProblem(*(getattr(self, name) for name in LinearProblem.field_names()))

    @property
    def refusal(self) -> str | None:
        """Why no kernel takes operands of these formats."""
        if self.x_format and (self.x_format != self.weight_format or self.weight_scheme.bits < 8):
            return (
                f"x is {self.x_format} and weight is {self.weight_format}: a quantised x needs a"
                f" weight of its own format, which is {' or '.join(BYTE_FORMATS)}"
            )
        if self.x_format and self.reordered:
            return "weight is reordered, which needs a 16-bit x"
        if self.weight_scheme.splits_chunks:
            return f"weight_block={self.weight_block}: expected a multiple of {CHUNK} columns"
        return None

    @functools.cached_property
    def gemm(self) -> Gemm:
        """What is left once `x` has been normalised and reordered, which makes it 16-bit."""
        gemm, scheme = self.dense.gemm, replace(self.weight_scheme, is_reordered=False)
        x = replace(gemm.a, layout="rows") if self.reordered else gemm.a
        if self.x_scheme and not self.rms_norm:
            x = replace(x, dtype=self.x_scheme.stored_dtype, scheme=self.x_scheme)
        weight = Operand("weight", scheme.stored_dtype, self.weight_layout, scheme=scheme)
        return replace(gemm, a=x, b=weight, normalizes_a=False, narrow_dtype=self.dtype)

    def views(self, tensors: Tensors) -> Tensors:
        return {**tensors, **super().views(tensors)}


def narrow_type(tensors: Tensors, options: Options) -> str:
    """Of the call's operands that are not quantised."""
    given = (tensors.get(name) for name in ("rms_weight", "x", "bias"))
    wanted = () if options.out_dtype is None else (requested_dtype(options.out_dtype),)
    types = (*(one.dtype for one in given if one), *wanted)
    return next((dtype for dtype in types if dtype in NARROW_TYPES), "bfloat16")


def result_type(tensors: Tensors, options: Options) -> str:
    if options.out_dtype is not None:
        return requested_dtype(options.out_dtype)
    return "bfloat16" if "x_scale" in tensors else narrow_type(tensors, options)


def describe(tensors: Tensors, options: Options) -> QuantizedLinearProblem:
    x, weight, dtype = tensors["x"], tensors["weight"], narrow_type(tensors, options)
    if not x.shape or len(weight.shape) != 2:
        raise ValueError(
            f"x has shape {x.shape} and weight {weight.shape}: expected (..., K) and (N, K)"
        )
    k, x_fields = x.shape[-1], {}
    scheme = described(tensors, "weight", options.weight_format, options.weight_block or (1, k), k)
    if "x_scale" in tensors:
        if x.dtype not in BYTE_FORMAT_OF:
            expected = " or ".join(BYTE_FORMAT_OF)
            raise TypeError(f"x has dtype {x.dtype}: with a scale, expected {expected}")
        x_scheme = described(tensors, "x", BYTE_FORMAT_OF[x.dtype], options.x_block or (1, k), k)
        x_fields = {
            "x_format": x_scheme.format,
            "x_block": block_name(x_scheme.block),
            "x_scale_dtype": x_scheme.scale_dtype,
        }
        for name in ("rms_weight", "bias"):
            if (given := tensors.get(name)) and given.dtype != dtype:
                raise TypeError(f"{name} has dtype {given.dtype}: expected {dtype}")
        x = replace(x, dtype=dtype)
    elif x.dtype not in NARROW_TYPES and not (x.dtype == "float32" and "rms_weight" in tensors):
        raise TypeError(
            f"x has dtype {x.dtype}: beside a quantised weight, expected"
            f" {', '.join(NARROW_TYPES)} or a ww.Quantized"
        )
    as_dense = {**tensors, "x": x, "weight": Tensor.dense((weight.shape[0], k), dtype)}
    plain = dense.describe(as_dense, options._replace(out_dtype=result_type(tensors, options)))
    plain = replace(plain, weight_layout=layout_of(weight))
    fields: dict[str, Any] = asdict(plain) | x_fields
    problem = QuantizedLinearProblem(
        weight_format=scheme.format,
        weight_block=block_name(scheme.block),
        weight_scale_dtype=scheme.scale_dtype,
        zero_points=scheme.has_zero_points,
        reordered=scheme.is_reordered,
        **fields,
    )
    if problem.refusal:
        raise TypeError(problem.refusal)
    return problem
