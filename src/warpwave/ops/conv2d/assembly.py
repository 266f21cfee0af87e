"""The 1×1 convolution in gfx900's assembly."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import Cost, Kernel, Launch, Plan, Pointer, Scalar, Target, ceil_div, choice
from warpwave.ops.common import gcn
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.portable.pipelined import Pipelined
from warpwave.ops.gemm.problem import Gemm

_FOLDER = Path(__file__).with_name("gcn")
# Each rung's file, and a block's pixels and filters.
RUNGS = (("simple", 64, 1), ("blocked", 256, 16), ("overlapped", 256, 16))
_MAX_PITCH = 2**22  # in bytes it has 24 bits


@dataclass(frozen=True)
class Assembly(Family):
    family: ClassVar[str] = "gcn"

    rung: int = choice(*range(len(RUNGS)))

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return gcn.is_gfx900(target)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        # Of the 1×1 convolutions, only the channels-last ones have a K-major B.
        return problem.dtype == "float32" and problem.b.layout == "rows"

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_channels = problem.K > 0 and (self.rung == 0 or problem.K % 4 == 0)
        return (
            has_channels
            and max(problem.N, problem.K) < _MAX_PITCH
            and self._blocks(problem) < 2**26
        )

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        return matrix.col_stride == 1 and 0 <= matrix.row_stride < _MAX_PITCH

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        compiled = Pipelined.of(problem, 128, 128, 8, 8, 8).gemm_cost(problem, target).microseconds
        return Cost.unfitted(gcn.UNTIMED * compiled * (10, 1.2, 1)[self.rung])

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        name, _, filters = RUNGS[self.rung]
        a, b, out = operands.a, operands.b, operands.out
        strides = (a.row_stride, b.row_stride, out.row_stride, operands.bias_stride)
        sizes = (problem.M, problem.N, problem.K, *strides, gcn.bits_for(problem.N, filters))
        arguments = (a.pointer, b.pointer, Pointer("bias"), out.pointer, Scalar("8i", sizes))
        kernel = Kernel(_FOLDER / f"{name}.s", f"conv_{name}")
        return Plan((Launch(kernel, self._blocks(problem), 64, arguments),))

    def _blocks(self, problem: Gemm) -> int:
        _, pixels, filters = RUNGS[self.rung]
        return ceil_div(problem.M, pixels) << gcn.bits_for(problem.N, filters)
