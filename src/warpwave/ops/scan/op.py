"""`scan` as the registry sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Input, Option, Options, Signature, Target, Tensor, Tensors, Variant, kinds
from warpwave.core.dtypes import FLOAT_TYPES
from warpwave.core.tensor import require_dtype_in
from warpwave.ops.common.axes import axis_index
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.common.streaming_op import StreamingPolicy
from warpwave.ops.reduce.op import LinesOp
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


def _result(tensors: Tensors, options: Options) -> Tensor:
    x = tensors["x"]
    shape = (x.size,) if options.axis is None or not x.shape else x.shape
    return Tensor.dense(shape, result_type(x.dtype, options.op, options.dtype))


class _Policy(StreamingPolicy[ScanProblem]):
    families = (Chained, SinglePass, ThreePhase, Block)
    vendors = tuple(map(_ArrayScan, ("numpy", "torch", "cupy")))
    minor_fields = ("outer", "inner", "exclusive")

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


class Scan(_Policy, LinesOp[ScanProblem]):
    name = "scan"
    signature = Signature(
        Input("x", may_be_out=True),
        Option("op", kinds.one_of(*SCANS), "sum"),
        Option("axis", kinds.INTEGER, None),
        keywords=(Option("exclusive", kinds.TRUTH, False), Option("dtype", kinds.DTYPE, None)),
        shape=_result,
    )
    typical = ScanProblem(2**26)

    def describe(self, tensors: Tensors, options: Options) -> ScanProblem:
        require_dtype_in("x", x := tensors["x"], self.dtypes)
        result = _result(tensors, options)
        views = self.arrange({"x": x, "out": result}, options)
        lines = lines_of(views["x"], views["out"]) if x.size else None
        sizes = lines.sizes if lines else (x.size, 1, 1)
        return ScanProblem(*sizes, x.dtype, options.op, result.dtype, options.exclusive)

    def arrange(self, tensors: Tensors, options: Options) -> Tensors:
        """With the scanned axis second, unless the result has only one."""
        rank, axis = max(len(tensors["x"].shape), 1), options.axis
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


def identity(problem: ScanProblem) -> float:
    """What an exclusive scan starts from."""
    dtype, finds_least = problem.out_dtype, problem.reduction == "min"
    if problem.reduction == "sum" or dtype == "bool":
        return finds_least
    if dtype in FLOAT_TYPES:
        return np.inf if finds_least else -np.inf
    return np.iinfo(dtype).max if finds_least else np.iinfo(dtype).min
