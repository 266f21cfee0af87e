"""The families of `correlate` and `stencil` with tiles of accumulators in registers."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import (
    Plan,
    Target,
    ceil_div,
    choice,
    round_up,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.target import REGISTERS_PER_SM, STATIC_SHARED_BYTES
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.streaming import MAX_BLOCKS, fits_threads
from warpwave.ops.stencil.cost_model import WARP, Work, resident_blocks
from warpwave.ops.stencil.family import GpuVariant, Step, has_whole_rows, vec_size_of
from warpwave.ops.stencil.window import Triple, Window


@dataclass(frozen=True)
class March(GpuVariant):
    """Register tiles with temporal blocking: one pass over the grid takes `time_steps` steps.

    A block of `threads_x` by `threads_y` threads marches through `planes` planes. A thread has
    `rows` vectors of each plane, and the loads of `prefetch` planes in flight.
    """

    family: ClassVar[str] = "march"
    marches: ClassVar[bool] = True

    threads_x: int = choice(16, 32, 64, 128, 256)
    threads_y: int = choice(1, 4, 8, 16)
    rows: int = choice(1, 2, 4)
    time_steps: int = choice(1, 2, 3, 4, 6, 8)
    prefetch: int = choice(1, 2, 4)
    planes: int = choice(8, 16, 32, 64, 128, 256)

    @classmethod
    def candidates(cls, problem: Window, target: Target) -> Iterable[Self]:
        blocks = ((16, 16), (32, 8), (16, 8), (32, 16), (64, 4))
        if problem.is_flat:
            blocks = ((32, 1), (64, 1), (128, 1), (256, 1))  # type: ignore[assignment]
        rows, time_steps, prefetches, planes = list(cls.space().values())[2:]
        time_steps = tuple(count for count in time_steps if count <= max(problem.steps, 1))
        for block, *others in itertools.product(blocks, rows, time_steps, prefetches, planes):
            yield cls(*block, *others)

    @property
    def steps_per_pass(self) -> int:
        return self.time_steps

    @property
    def threads(self) -> int:
        return self.threads_x * self.threads_y

    def fits(self, problem: Window, target: Target) -> bool:
        extent, vec_size = self.oriented(problem.extent, problem), vec_size_of(problem)
        if problem.is_flat != (self.threads_y * self.rows == 1) or self.threads % 32:
            return False
        if self.time_steps > 1 and problem.op == "correlate":
            return False
        tile = self._tile(self.oriented(problem.sides, problem), extent, vec_size, self.time_steps)
        # Beyond this much unrolled code, the instruction cache and the compiler both give up.
        unrolled = problem.taps * self.rows * vec_size * self.time_steps * self.prefetch
        return (
            min(tile) > 0
            and problem.cells <= MAX_BLOCKS * math.prod(tile) // 8
            and unrolled <= (4096 if self.prefetch == 1 else 1024)
            and self._shared_bytes(problem) <= min(STATIC_SHARED_BYTES, target.shared_bytes)
            and self._registers(problem) <= min(240, REGISTERS_PER_SM // self.threads)
            and fits_threads(self.threads, target)
        )

    def work(self, problem: Window, target: Target) -> Work:
        sides, extent = (self.oriented(one, problem) for one in (problem.sides, problem.extent))
        vec_size, accesses = vec_size_of(problem), _accesses(problem)
        tile = self._tile(sides, extent, vec_size, self.time_steps)
        marched = round_up(tile.z + self.time_steps * (extent.z - 1), self.prefetch)
        updates = marched * self.time_steps
        exchanged = self.rows * (1 + 2 * ceil_div(extent.x // 2, vec_size)) + extent.y - 1
        weights = ceil_div(problem.taps, vec_size) * _shares_weights(problem)
        moving = 30 + self.rows * (14 + 8 * accesses)
        registers, nbytes = self._registers(problem), self._shared_bytes(problem)
        return Work(
            math.prod(map(ceil_div, sides, tile)),
            self.threads,
            resident_blocks(self.threads, registers, nbytes, target),
            fmas=updates * problem.taps * self.rows * vec_size,
            other_instructions=300 + marched * moving + updates * (12 + 3 * exchanged + weights),
            l1_cycles=marched * self.rows * 8 * accesses + updates * (4 * exchanged + 2 * weights),
            round_trips=2 + marched / self.prefetch,
            cells_read=marched * self.threads * self.rows * vec_size,
            planes=tile.z,
            scattered_stores=math.prod(tile) * (accesses - 1),
        )

    def step(self, step: Step, target: Target) -> Plan:
        return step.launch(
            "march",
            self._tile(step.sides, step.extent, vec_size_of(step.problem), step.time_steps),
            self.threads,
            target,
            THREADS_X=self.threads_x,
            THREADS_Y=self.threads_y,
            ROWS=self.rows,
            TIME_STEPS=step.time_steps,
            PREFETCH=self.prefetch,
            WEIGHTS_ARE_SHARED=_shares_weights(step.problem),
            **step.vector_macros,
        )

    def _tile(self, sides: Triple, extent: Triple, vec_size: int, time_steps: int) -> Triple:
        """A block's cells without the halo, evened out over the grid. Rows end on whole sectors."""
        width = self.threads_x * vec_size - 2 * round_up(time_steps * (extent.x // 2), vec_size)
        height = self.threads_y * self.rows - 2 * time_steps * (extent.y // 2)
        if min(width, height) <= 0:
            return Triple(0, 0, 0)
        most = (self.planes, height, width)
        z, y, x = (ceil_div(n or 1, ceil_div(n or 1, m)) for n, m in zip(sides, most, strict=True))
        return Triple(z, y, round_up(x, 2 * vec_size))

    def _shared_bytes(self, problem: Window) -> int:
        extent = self.oriented(problem.extent, problem)
        pitch = self.threads_x + 2 * ceil_div(extent.x // 2, vec_size_of(problem))
        planes = 2 * (self.threads_y * self.rows + extent.y) * pitch * FULL_ALIGNMENT
        return planes + math.prod(extent) * itemsize(problem.dtype) * _shares_weights(problem)

    def _registers(self, problem: Window) -> int:
        extent, words = self.oriented(problem.extent, problem), itemsize(problem.dtype) // 4
        held = extent.z - 1 + (extent.z // 2) * (problem.mode == "fixed")
        planes = self.time_steps * held + self.prefetch + 2
        weights = 4 if _shares_weights(problem) else problem.taps
        return 4 * self.rows * planes + words * (weights + extent.x) + 36


@dataclass(frozen=True)
class Direct(GpuVariant):
    """Each of `threads_x` by `threads_y` threads has one vector in each of `planes` planes."""

    family: ClassVar[str] = "direct"
    marches: ClassVar[bool] = True

    threads_x: int = choice(32, 64, 128, 256)
    threads_y: int = choice(1, 2, 4, 8)
    planes: int = choice(2, 4, 8)

    @property
    def threads(self) -> int:
        return self.threads_x * self.threads_y

    def fits(self, problem: Window, target: Target) -> bool:
        extent = self.oriented(problem.extent, problem)
        loads = (self.planes + extent.z - 1) * extent.y * extent.x
        return (
            (self.threads_y == 1 or not problem.is_flat)
            and problem.exceeds_radius
            and not _shares_weights(problem)
            and loads <= 128
            and self._blocks(problem) <= MAX_BLOCKS
            and 64 <= self.threads <= 256
            and fits_threads(self.threads, target)
        )

    def work(self, problem: Window, target: Target) -> Work:
        extent, tile = self.oriented(problem.extent, problem), self._tile(problem)
        vec_size, accesses = vec_size_of(problem), _accesses(problem)
        planes = self.planes + extent.z - 1
        lines = wide_lines = planes * extent.y
        if problem.taps < math.prod(extent):  # as a star, with neighbours along x in one row only
            lines, wide_lines = planes + self.planes * (extent.y - 1), self.planes
        sideways = 2 * ceil_div(extent.x // 2, vec_size) if accesses == 1 else extent.x - 1
        loads = lines * accesses + wide_lines * sideways
        edge_share = min(2 * WARP * vec_size / max(problem.sides.x, 1), 1)
        addressing = 3 * lines + edge_share * (8 * lines + 4 * loads)
        stores, words = self.planes * accesses, itemsize(problem.dtype) // 4
        # The loads in flight get the registers that weights, accumulators and addresses leave.
        registers = REGISTERS_PER_SM // (self._resident(problem) * self.threads)
        spare = max(registers - problem.taps * words - 4 * self.planes - 20, 8)
        loaded = words * (lines * vec_size + wide_lines * (extent.x - 1))
        return Work(
            self._blocks(problem),
            self.threads,
            self._resident(problem),
            fmas=problem.taps * self.planes * vec_size,
            other_instructions=100 + problem.taps + addressing + loads + stores + 6 * self.planes,
            l1_cycles=problem.taps + 4 * (loads + stores),
            round_trips=1 + loaded / spare,
            cells_read=planes * (tile.y + extent.y - 1) * (tile.x + 4 * vec_size),
            planes=self.planes,
            scattered_stores=math.prod(tile) * (accesses - 1),
            tile=f"planes{self.planes}",
        )

    def step(self, step: Step, target: Target) -> Plan:
        return step.launch(
            "direct",
            self._tile(step.problem),
            self.threads,
            target,
            THREADS_X=self.threads_x,
            THREADS_Y=self.threads_y,
            PLANES=self.planes,
            CTAS_PER_SM=self._resident(step.problem),
            **step.vector_macros,
        )

    def _resident(self, problem: Window) -> int:
        """768 threads may have 80 registers each, and 512 may have 128."""
        held = problem.taps * itemsize(problem.dtype) // 4 + 6 * self.planes
        return (768 if held <= 50 else 512) // self.threads

    def _tile(self, problem: Window) -> Triple:
        return Triple(self.planes, self.threads_y, self.threads_x * vec_size_of(problem))

    def _blocks(self, problem: Window) -> int:
        return math.prod(map(ceil_div, self.oriented(problem.sides, problem), self._tile(problem)))


def _accesses(problem: Window) -> int:
    """The instructions that load or store one vector of a dense grid."""
    return 1 if has_whole_rows(problem) else vec_size_of(problem)


def _shares_weights(problem: Window) -> bool:
    """Whether the weights go in shared memory, because there are too many for registers."""
    return problem.taps * itemsize(problem.dtype) > 256
