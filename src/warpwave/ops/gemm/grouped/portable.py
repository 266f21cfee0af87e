"""The grouped family that runs on every device."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Plan, Target, choice
from warpwave.ops.gemm.grouped.family import GroupedFamily
from warpwave.ops.gemm.grouped.scheduling import Heights
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.portable import QuantizedTiled
from warpwave.ops.quantization.operand import NO_GRID


@dataclass(frozen=True)
class GroupedTiled(GroupedFamily, QuantizedTiled):
    """Takes any strides, and weights that are dense or have any blocks of scales."""

    family: ClassVar[str] = "grouped_tiled"

    tile: int = choice(16, 64)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return problem.grouping is not None

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return cls.every()

    @property
    def heights(self) -> Heights:
        return Heights(self.tile, self.tile)

    @property
    def tile_n(self) -> int:
        return 64

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        operands = replace(operands, grids=operands.grids or (NO_GRID,) * 3)
        return super().gemm_plan(problem, operands, target)


FAMILIES = (GroupedTiled,)
