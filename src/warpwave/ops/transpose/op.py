"""`transpose` as the registry sees it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    EXACT,
    Arrays,
    Bound,
    Input,
    Option,
    Options,
    Reference,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    Values,
    Variant,
    kinds,
)
from warpwave.core.dtypes import dtype_name, itemsize
from warpwave.core.kinds import Kind
from warpwave.ops.common.axes import axis_indices, paired
from warpwave.ops.common.streaming import ArrayBaseline, random_values
from warpwave.ops.common.streaming_op import StreamingOp, StreamingPolicy
from warpwave.ops.transpose.assembly import Assembly
from warpwave.ops.transpose.problem import TransposeProblem
from warpwave.ops.transpose.variants import Gather, Tiled


class _Baseline(ArrayBaseline[TransposeProblem]):
    def run(self, problem: TransposeProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = arrays["x"]


class _Options(NamedTuple):
    axes: tuple[int, ...] | None
    has_byte_axis: bool  # a last one, which runs through an opaque element and stays last


def _axes(name: str, value: Any) -> tuple[int, ...]:
    axes = value if np.iterable(value) else (value,)
    return tuple(kinds.whole_number(name, axis) for axis in axes)


def _permuted(x: Tensor, options: _Options) -> Tensor:
    axes, rank = options.axes, len(x.shape) - options.has_byte_axis
    if axes is not None and len(axes) != rank:
        raise ValueError(f"axes={axes!r}: expected one for each of the {rank} axes of x")
    order = reversed(range(rank)) if axes is None else axis_indices(axes, rank, "axes")
    return x.permuted([*order, *[rank] * options.has_byte_axis])


def _result(tensors: Tensors, options: _Options) -> Tensor:
    return Tensor.dense(_permuted(tensors["x"], options).shape, tensors["x"].dtype)


class _Reference(Reference[TransposeProblem]):
    def sample_input(self, problem: TransposeProblem, name: str) -> NDArray[Any]:
        return random_values(Tensor.dense(problem.sizes, problem.dtype))

    def reference(
        self, problem: TransposeProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        return inputs["x"].transpose(problem.order)

    def tolerance(self, problem: TransposeProblem) -> Tolerance:
        return EXACT


class _Policy(StreamingPolicy[TransposeProblem]):
    families = (Tiled, Gather, Assembly)
    vendors = tuple(map(_Baseline, ("numpy", "torch", "cupy")))

    def lookup_key(self, problem: TransposeProblem) -> str:
        return f"{itemsize(problem.dtype)} {problem.axes}"

    def ladder(
        self, problem: TransposeProblem, target: Target
    ) -> Sequence[tuple[str, Variant[TransposeProblem]]]:
        rungs = {
            "naive": Gather(256, 1),
            "shared tile": Tiled(256, 32, 0, 1),
            "free of bank conflicts": Tiled(256, 32, 1, 1),
            "vectorised": Tiled.widest(256, itemsize(problem.dtype)),
        }
        return self.runnable(rungs, problem, target)


class Transpose(_Reference, _Policy, StreamingOp[TransposeProblem]):
    name = "transpose"
    signature = Signature(Input("x"), Option("axes", Kind(_axes, ("int[1]",)), None), shape=_result)
    typical = TransposeProblem("8192x8192")

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        is_opaque = has_opaque_elements(x := arrays[0])
        return (as_bytes(x) if is_opaque else x,), _Options(options.axes, is_opaque), values

    def describe(self, tensors: Tensors, options: _Options) -> TransposeProblem:
        x = _permuted(tensors["x"], options)
        try:
            dtype_name(x.dtype)
        except ValueError:
            raise TypeError(f"x has dtype {x.dtype}: view it as integers first") from None
        return TransposeProblem.of(paired(x, _result(tensors, options)), x.dtype)

    def arrange(self, tensors: Tensors, options: _Options) -> Tensors:
        return {**tensors, "x": _permuted(tensors["x"], options)}

    def sizes(self, problem: TransposeProblem) -> tuple[int, ...]:
        return problem.sizes

    def operands(self, problem: TransposeProblem) -> dict[str, Tensor]:
        x = Tensor.dense(problem.sizes, problem.dtype).permuted(problem.order)
        return {"x": x, "out": Tensor.dense(x.shape, x.dtype)}


def has_opaque_elements(array: Any) -> bool:
    """Whether it is a NumPy array of text, dates, records or the like, which move as bytes."""
    if type(array) not in (np.ndarray, np.memmap, np.recarray) or array.dtype.hasobject:
        return False
    dtype = array.dtype
    is_number = dtype.kind in "biufc" and dtype.char not in "gG"
    return not (dtype.isnative and (is_number or dtype.isbuiltin == 2))


def as_bytes(array: Any) -> Any:
    """With one more axis, which runs through an element."""
    return np.asarray(array)[..., None].view(np.uint8)
