"""The families for grouped GEMMs that use `mma.sync`, on NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Argument, Cost, Int32, Target, choice
from warpwave.ops.gemm.grouped.family import GroupedFamily, grouping_of, schedule_of
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma import AFTER_MAINLOOP, AFTER_WAIT, MmaDirect
from warpwave.ops.gemm.sm80.mma_tiled import MmaTiles
from warpwave.ops.gemm.sm80.quantized import MixedInputTiles, QuantizedDirect
from warpwave.ops.gemm.sm90.family import width_step

_FEW_ROWS, _FEW_BYTES = 4, 2**27


def _loses_to_wgmma(problem: Gemm) -> bool:
    """That starts later, but streams faster, and reads a popular expert's weights only once."""
    grouping = grouping_of(problem)
    is_large = grouping.active * problem.b.nbytes(problem.N * problem.K) > _FEW_BYTES
    is_long = is_large and grouping.rows > grouping.top_k and not problem.b.scheme
    has_wgmma = not problem.epilogue.is_gated or problem.N % width_step(problem) == 0
    return has_wgmma and (is_long or grouping.rows > _FEW_ROWS * grouping.active)


@dataclass(frozen=True)
class _Direct(GroupedFamily, MmaDirect):
    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        grouping, space = grouping_of(problem), cls.space()
        if target.arch == "sm_90a" and _loses_to_wgmma(problem):
            return []
        most = max(4 * grouping.rows / grouping.active, min(space["m"]), 4)
        shapes = itertools.product(space["m"], space["n"], space["warps"])
        return [cls(m, n, warps, 0, AFTER_WAIT) for m, n, warps in shapes if m <= most]

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        """That of one row tile, beside the weights of them all."""
        tiles = self.expected_row_tiles(problem)
        stacked = replace(problem, M=round(problem.M / tiles), N=round(problem.N * tiles))
        cost = super(GroupedFamily, self).gemm_cost(replace(stacked, grouping=None), target)
        return cost._replace(model=self.family)

    def _reads_early(self, operands: Operands) -> Argument:
        return Int32(schedule_of(operands).is_settled)


@dataclass(frozen=True)
class GroupedDirect(_Direct):
    """For few rows in each group."""

    family: ClassVar[str] = "grouped_direct"

    warps: int = choice(2, 3, 4, 6, 8, 12, 16)
    # Never before the wait, since the next GEMM of a layer then reads the schedule.
    pdl_trigger: int = choice(AFTER_WAIT, AFTER_MAINLOOP)


@dataclass(frozen=True)
class GroupedQuantizedDirect(_Direct, QuantizedDirect):
    family: ClassVar[str] = "grouped_quantized_direct"

    m: int = choice(2, 4, 8, 16)
    n: int = choice(16, 32)
    warps: int = choice(1, 2, 3, 4, 6, 8, 12, 16)
    pdl_trigger: int = choice(AFTER_WAIT, AFTER_MAINLOOP)


@dataclass(frozen=True)
class GroupedMma(GroupedFamily, MmaTiles):
    """For many rows in each group."""

    family: ClassVar[str] = "grouped_mma"

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return super().candidates(_large_group(problem), target)


@dataclass(frozen=True)
class GroupedMmaMixedInput(GroupedFamily, MixedInputTiles):
    family: ClassVar[str] = "grouped_mma_mixed_input"

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if target.arch == "sm_90a":  # which has grouped_mixed_input
            return []
        return super().candidates(_large_group(problem), target)


def _large_group(problem: Gemm) -> Gemm:
    grouping = grouping_of(problem)
    return replace(problem, M=2 * round(grouping.rows / grouping.active))


FAMILIES = (GroupedDirect, GroupedQuantizedDirect, GroupedMma, GroupedMmaMixedInput)
