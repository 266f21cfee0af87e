"""The family of `correlate` and `stencil` that stages a 2-D tile in shared memory."""

import math
from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.target import STATIC_SHARED_BYTES
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.streaming import MAX_BLOCKS, fits_threads
from warpwave.ops.stencil.cost_model import WARP, Work, resident_blocks
from warpwave.ops.stencil.family import GpuVariant, Step, has_whole_rows, vec_size_of
from warpwave.ops.stencil.window import Triple, Window

# A thread holds its part of this many lines in registers, between their loads and their stores.
_MAX_LINES_PER_WARP = 16


@dataclass(frozen=True)
class Staged(GpuVariant):
    """Each of a block's `warps` warps computes `rows` rows of 32 vectors."""

    family: ClassVar[str] = "staged"

    warps: int = choice(2, 4, 8)
    rows: int = choice(2, 4, 8)

    @classmethod
    def serves(cls, problem: Window) -> bool:
        return problem.is_flat and problem.exceeds_radius

    def fits(self, problem: Window, target: Target) -> bool:
        return (
            self._lines_per_warp(problem) <= _MAX_LINES_PER_WARP
            and self._shared_bytes(problem) <= min(STATIC_SHARED_BYTES, target.shared_bytes)
            and self._blocks(problem) <= MAX_BLOCKS
            and fits_threads(self.warps * WARP, target)
        )

    def work(self, problem: Window, target: Target) -> Work:
        extent, vec_size, is_whole = problem.extent, vec_size_of(problem), has_whole_rows(problem)
        lines, staged = self.rows + extent.y - 1, self._lines_per_warp(problem)
        vectors = lines * (1 + 2 * ceil_div(extent.x // 2, vec_size))
        weights = extent.y * ceil_div(extent.x, vec_size)
        branches = 0
        if not _is_unrolled(problem):
            weights, branches = weights * self.rows, lines * (4 + 3 * self.rows)
        accesses = 1 if is_whole else vec_size
        moving = staged * (8 + 2 * accesses) + self.rows * (8 + 3 * accesses)
        return Work(
            self._blocks(problem),
            self.warps * WARP,
            self._resident(problem, target),
            fmas=problem.taps * self.rows * vec_size,
            other_instructions=120 + moving + vectors + weights + branches,
            l1_cycles=12 * staged + 4 * vectors + 2 * weights + self.rows * (4 if is_whole else 16),
            round_trips=2,
            cells_read=self._lines(problem) * (WARP * vec_size + 4 * vec_size),
            planes=self.warps * self.rows,
            tile=f"rows{self.rows}" + "-unrolled" * _is_unrolled(problem),
        )

    def step(self, step: Step, target: Target) -> Plan:
        return step.launch(
            "staged",
            self._tile(step.problem),
            self.warps * WARP,
            target,
            WARPS=self.warps,
            ROWS=self.rows,
            IS_UNROLLED=_is_unrolled(step.problem),
            CTAS_PER_SM=self._resident(step.problem, target),
            **step.vector_macros,
        )

    def _tile(self, problem: Window) -> Triple:
        return Triple(1, self.warps * self.rows, WARP * vec_size_of(problem))

    def _blocks(self, problem: Window) -> int:
        return math.prod(map(ceil_div, problem.sides, self._tile(problem)))

    def _lines(self, problem: Window) -> int:
        return self.warps * self.rows + problem.extent.y - 1

    def _lines_per_warp(self, problem: Window) -> int:
        return ceil_div(self._lines(problem), self.warps)

    def _shared_bytes(self, problem: Window) -> int:
        extent, vec_size = problem.extent, vec_size_of(problem)
        pitch = WARP + 2 * ceil_div(extent.x // 2, vec_size)
        tile = self._lines_per_warp(problem) * self.warps * pitch
        return FULL_ALIGNMENT * (tile + extent.y * ceil_div(extent.x, vec_size))

    def _resident(self, problem: Window, target: Target) -> int:
        words = itemsize(problem.dtype) // 4
        staging = self._lines_per_warp(problem) * (5 + 2 * words)
        weights = problem.taps if _is_unrolled(problem) else problem.extent.x
        summing = 4 * self.rows + words * (weights + problem.extent.x)
        registers = round_up(max(staging, summing) + 24, 8)
        return resident_blocks(self.warps * WARP, registers, self._shared_bytes(problem), target)


def _is_unrolled(problem: Window) -> bool:
    """If the weights fit in registers, or if their zeros are known, which a loop cannot skip."""
    return problem.pattern is not None or problem.taps * itemsize(problem.dtype) <= 256
