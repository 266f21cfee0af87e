"""`transpose` as the registry sees it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import EXACT, Target, Tensor, Tensors, Tolerance, Variant
from warpwave.core.dtypes import dtype_name, itemsize
from warpwave.ops.common.axes import axis_indices, paired
from warpwave.ops.common.streaming import ArrayBaseline, random_values
from warpwave.ops.common.streaming_op import StreamingOp
from warpwave.ops.transpose.assembly import Assembly
from warpwave.ops.transpose.problem import TransposeProblem
from warpwave.ops.transpose.variants import Gather, Tiled


class _Peer(ArrayBaseline[TransposeProblem]):
    def run(self, problem: TransposeProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = arrays["x"]


class Transpose(StreamingOp[TransposeProblem]):
    name = "transpose"
    typical = TransposeProblem("8192x8192")
    families = (Tiled, Gather, Assembly)
    vendors = tuple(map(_Peer, ("numpy", "torch", "cupy")))

    def bind(self, x: Any, axes: Any = None) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        if axes is not None and not isinstance(axes, tuple):
            axes = tuple(axes) if np.iterable(axes) else (axes,)
        is_opaque = has_opaque_elements(x)
        return (as_bytes(x) if is_opaque else x,), (axes, is_opaque)

    def describe(
        self, tensors: Tensors, options: tuple[Any, ...]
    ) -> tuple[TransposeProblem, Tensor]:
        x = self.arrange(tensors, options)["x"]
        try:
            result = Tensor.dense(x.shape, dtype_name(x.dtype))
        except ValueError:
            raise TypeError(f"x has dtype {x.dtype}: view it as integers first") from None
        return TransposeProblem.of(paired(x, result), x.dtype), result

    def arrange(self, tensors: Tensors, options: tuple[Any, ...]) -> Tensors:
        """`x` with the shape of the result."""
        x, (axes, has_byte_axis) = tensors["x"], options
        rank = len(x.shape) - has_byte_axis
        if axes is not None and len(axes) != rank:
            raise ValueError(f"axes={axes!r}: expected one for each of the {rank} axes of x")
        order = reversed(range(rank)) if axes is None else axis_indices(axes, rank, "axes")
        return {**tensors, "x": x.permuted([*order, *[rank] * has_byte_axis])}

    def sizes(self, problem: TransposeProblem) -> tuple[int, ...]:
        return problem.sizes

    def operands(self, problem: TransposeProblem) -> dict[str, Tensor]:
        x = Tensor.dense(problem.sizes, problem.dtype).permuted(problem.order)
        return {"x": x, "out": Tensor.dense(x.shape, x.dtype)}

    def sample_input(self, problem: TransposeProblem, name: str) -> NDArray[Any]:
        return random_values(Tensor.dense(problem.sizes, problem.dtype))

    def reference(
        self, problem: TransposeProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        return inputs["x"].transpose(problem.order)

    def tolerance(self, problem: TransposeProblem) -> Tolerance:
        return EXACT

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
