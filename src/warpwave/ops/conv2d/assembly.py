"""The 1×1 convolution in gfx900's assembly."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import Kernel, Launch, Plan, Scalar, Target, ceil_div, choice
from warpwave.ops.common import gcn
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.operands import Matrix, Operands
from warpwave.ops.gemm.portable.pipelined import Pipelined
from warpwave.ops.gemm.problem import Product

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
    def serves(cls, problem: Product) -> bool:
        return isinstance(problem, Conv2dProblem) and (problem.dtype, problem.layout) == (
            "float32",
            "nhwc",
        )

    def fits(self, problem: Product, target: Target) -> bool:
        has_channels = problem.K > 0 and (self.rung == 0 or problem.K % 4 == 0)
        return (
            has_channels
            and max(problem.N, problem.K) < _MAX_PITCH
            and self._blocks(problem) < 2**26
        )

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        return role == "addend" or (matrix.col_stride == 1 and 0 <= matrix.row_stride < _MAX_PITCH)

    def gemm_time(self, problem: Product, target: Target) -> float:
        compiled = Pipelined.of(problem, 128, 128, 8, 8, 8).gemm_time(problem, target)
        return gcn.UNTIMED * compiled * (10, 1.2, 1)[self.rung]

    def gemm_plan(self, problem: Product, operands: Operands, target: Target) -> Plan:
        name, _, filters = RUNGS[self.rung]
        x, weight, bias, out = operands.x, operands.weight, operands.addend, operands.out
        steps = (
            x.row_stride,
            weight.row_stride,
            out.row_stride,
            bias.col_stride,
            gcn.bits_for(problem.N, filters),
        )
        arguments = (
            x.pointer,
            weight.pointer,
            bias.pointer,
            out.pointer,
            Scalar("8i", (*operands.sizes, *steps)),
        )
        kernel = Kernel(_FOLDER / f"{name}.s", f"conv_{name}")
        return Plan((Launch(kernel, self._blocks(problem), 64, arguments),))

    def _blocks(self, problem: Product) -> int:
        _, pixels, filters = RUNGS[self.rung]
        return ceil_div(problem.M, pixels) << gcn.bits_for(problem.N, filters)
