"""`scan` as the registry sees it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Target, Tensor, Tensors, Variant
from warpwave.core.dtypes import FLOAT_TYPES
from warpwave.ops.common.axes import axis_index
from warpwave.ops.common.streaming import ArrayBaseline, require_ordered
from warpwave.ops.reduce.op import LinesOp, keeps_unsigned, require_reduction
from warpwave.ops.reduce.problem import result_type
from warpwave.ops.scan.problem import SCANS, ScanProblem
from warpwave.ops.scan.variants import Block, Chained, SinglePass, ThreePhase, lines_of

_UFUNCS = {"sum": "add", "min": "minimum", "max": "maximum"}


class _ArrayScan(ArrayBaseline[ScanProblem]):
    def run(self, problem: ScanProblem, arrays: Mapping[str, Any]) -> None:
        x, out = arrays["x"], arrays["out"]
        if out.ndim == 1:
            x, out = x.reshape(1, -1), out[None]
        if problem.exclusive:  # no library has it
            source = x[:, :-1].clone() if self.library == "torch" else x[:, :-1].copy()
            out[:, :1] = identity(problem)
            x, out = source, out[:, 1:]
        if problem.reduction == "sum":
            self.module.cumsum(x, 1, dtype=out.dtype, out=out)
        elif self.library == "torch":
            out[...] = getattr(self.module, f"cum{problem.reduction}")(x, 1).values
        else:
            out[...] = getattr(self.module, _UFUNCS[problem.reduction]).accumulate(x, 1)


class Scan(LinesOp[ScanProblem]):
    name = "scan"
    typical = ScanProblem(2**26)
    minor_fields = ("outer", "inner", "exclusive")
    families = (Chained, SinglePass, ThreePhase, Block)
    vendors = tuple(map(_ArrayScan, ("numpy", "torch", "cupy")))
    in_place = "x"

    def bind(
        self,
        x: Any,
        op: str = "sum",
        axis: Any = None,
        *,
        exclusive: Any = False,
        dtype: Any = None,
    ) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        return (x,), (op, axis, dtype, keeps_unsigned(x), bool(exclusive))

    def describe(self, tensors: Tensors, options: tuple[Any, ...]) -> tuple[ScanProblem, Tensor]:
        x, (reduction, axis, dtype, unsigned, exclusive) = tensors["x"], options
        require_reduction(reduction, SCANS)
        require_ordered(x)
        out_dtype = result_type(x.dtype, reduction, dtype, unsigned)
        result = Tensor.dense((x.size,) if axis is None or not x.shape else x.shape, out_dtype)
        views = self.arrange({"x": x, "out": result}, options)
        lines = lines_of(views["x"], views["out"]) if x.size else None
        sizes = lines.sizes if lines else (x.size, 1, 1)
        return ScanProblem(*sizes, x.dtype, reduction, out_dtype, exclusive), result

    def arrange(self, tensors: Tensors, options: tuple[Any, ...]) -> Tensors:
        """With the scanned axis second, unless the result has only one."""
        rank, axis = max(len(tensors["x"].shape), 1), options[1]
        if axis is None or (along := axis_index(axis, rank)) == rank - 1 == 0:
            return tensors
        order = [at for at in range(rank) if at != along]
        order.insert(1, along)
        return {name: tensor.permuted(order) for name, tensor in tensors.items()}

    def operands(self, problem: ScanProblem) -> dict[str, Tensor]:
        # PyTorch is fast only on a flat array.
        shape = (problem.length,) if problem.length == problem.size else self.sizes(problem)
        return {
            "x": Tensor.dense(shape, problem.dtype),
            "out": Tensor.dense(shape, problem.out_dtype),
        }

    def reference(self, problem: ScanProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        x, dtype = self.exact_terms(problem, inputs["x"].reshape(self.sizes(problem)))
        sums: NDArray[Any] = getattr(np, _UFUNCS[problem.reduction]).accumulate(x, 1, dtype)
        if problem.exclusive:
            sums[:, 1:], sums[:, 0] = sums[:, :-1], identity(problem)
        return sums

    def ladder(
        self, problem: ScanProblem, target: Target
    ) -> Sequence[tuple[str, Variant[ScanProblem]]]:
        rungs = {
            "Kogge-Stone": Block(0),
            "Brent-Kung": Block(1),
            "coarsened, three phases": ThreePhase(256, 4),
            "single pass": SinglePass(256, 4, 0),
        }
        return self.runnable(rungs, problem, target)


def identity(problem: ScanProblem) -> float:
    """What an exclusive scan starts from."""
    dtype, finds_least = problem.out_dtype, problem.reduction == "min"
    if problem.reduction == "sum" or dtype == "bool":
        return finds_least
    if dtype in FLOAT_TYPES:
        return np.inf if finds_least else -np.inf
    return np.iinfo(dtype).max if finds_least else np.iinfo(dtype).min
