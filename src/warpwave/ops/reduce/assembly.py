"""The sum of a whole array in gfx900's assembly."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import Int64, Kernel, Plan, Target, Tensor, Tensors, Variant, ceil_div
from warpwave.ops.common import gcn
from warpwave.ops.common.axes import Operand, merged, paired
from warpwave.ops.common.streaming import launched, passes_us
from warpwave.ops.reduce.problem import ReduceProblem
from warpwave.ops.transpose.variants import strided_copy

_KERNEL = Kernel(Path(__file__).with_name("gcn_sum.s"), "reduce_sum")
_THREADS, _BLOCK_ELEMENTS = 256, 4096


@dataclass(frozen=True)
class Assembly(Variant[ReduceProblem]):
    """Each pass writes one partial sum per block, until a single sum is left."""

    family: ClassVar[str] = "gcn"

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return gcn.is_gfx900(target)

    @classmethod
    def serves(cls, problem: ReduceProblem) -> bool:
        is_whole_sum = problem.reduction == "sum" and problem.outer == problem.inner == 1
        return is_whole_sum and problem.dtype == problem.out_dtype == "float32"

    def estimate(self, problem: ReduceProblem, target: Target) -> float:
        return passes_us(gcn.UNTIMED, 4 * problem.size, _THREADS, target)

    def plan(self, problem: ReduceProblem, tensors: Tensors, target: Target) -> Plan:
        x, plan, count = Operand("x", tensors["x"]), Plan(()), problem.size
        if count and any(
            axis.source != axis.target for axis in merged(paired(x.tensor, x.tensor.compact()))
        ):
            flat = Operand("flat", x.tensor.compact())
            plan, x = flat.as_scratch + strided_copy(x, flat, target), flat
        while x.name != "out":
            blocks = max(ceil_div(count, _BLOCK_ELEMENTS), 1)
            sums = Operand(
                "out" if blocks == 1 else f"sums{blocks}", Tensor.dense((blocks,), "float32")
            )
            plan += launched(
                _KERNEL, blocks, _THREADS, target, x.pointer, sums.pointer, Int64(count)
            )
            plan, x, count = plan + sums.as_scratch if blocks > 1 else plan, sums, blocks
        return plan
