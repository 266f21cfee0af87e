"""The kernel of `rms_norm`, which `linear` launches too."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import (
    Int64,
    Kernel,
    Number,
    Plan,
    Target,
    Tensors,
    Variant,
    ceil_div,
    choice,
    power_of_two,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common import axes
from warpwave.ops.common.axes import Access, Operand
from warpwave.ops.common.streaming import (
    MAX_BLOCKS,
    THREAD_COUNTS,
    fits_threads,
    launched,
    passes_us,
)
from warpwave.ops.rms_norm.problem import RmsNormProblem

_SOURCE = Path(__file__).with_name("rms_norm.cl")


@dataclass(frozen=True)
class Rows(Variant[RmsNormProblem]):
    """A block takes one row or, if a row has fewer vectors than it has threads, several."""

    family: ClassVar[str] = "rows"

    threads: int = choice(*THREAD_COUNTS)

    def fits(self, problem: RmsNormProblem, target: Target) -> bool:
        return fits_threads(self.threads, target) and problem.rows <= MAX_BLOCKS

    def estimate(self, problem: RmsNormProblem, target: Target) -> float:
        nbytes = problem.rows * problem.width * itemsize(problem.dtype)
        return passes_us(1, 2 * nbytes, self.threads, target)

    def plan(self, problem: RmsNormProblem, tensors: Tensors, target: Target) -> Plan:
        x, weight, out = (Operand(name, tensors[name]) for name in ("x", "weight", "out"))
        return self.launch(problem, x, weight, out, "eps", target)

    def launch(
        self,
        problem: RmsNormProblem,
        x: Operand,
        weight: Operand,
        out: Operand,
        eps: str,
        target: Target,
    ) -> Plan:
        """`eps` is the name of the call's number."""
        *leading, columns = axes.paired(x.tensor, out.tensor)
        leading = list(axes.at_least_one(axes.merged(leading)))
        vector, (weight_stride,) = FULL_ALIGNMENT // out.tensor.itemsize, weight.tensor.strides
        accesses = {
            axes.access(x.tensor, vector, columns.source, (one.source for one in leading)),
            axes.access(out.tensor, vector, columns.target, (one.target for one in leading)),
            axes.access(weight.tensor, vector, weight_stride, ()),
        }
        if accesses != {Access.ALIGNED} or problem.width % vector:
            vector = 1
        lanes = min(power_of_two(problem.width // vector), self.threads)
        kernel = Kernel.of(
            _SOURCE,
            "rms_norm",
            SOURCE=x.tensor.dtype,
            ELEMENT=problem.dtype,
            REAL=problem.accum_dtype,
            THREADS=self.threads,
            LANES=lanes,
            VEC_SIZE=vector,
            RANK=len(leading),
        )
        return launched(
            kernel,
            ceil_div(problem.rows, self.threads // lanes),
            self.threads,
            target,
            *(x.pointer, weight.pointer, out.pointer, axes.packed(*leading), Int64(problem.rows)),
            *(axes.packed(columns), Int64(weight_stride), Number(eps, problem.accum_dtype)),
        )
