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
from warpwave.ops.stencil.family import Step, WindowVariant, vec_size_of
from warpwave.ops.stencil.window import Triple, Window


@dataclass(frozen=True)
class March(WindowVariant):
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
        pitch = self.threads_x + 2 * ceil_div(extent.x // 2, vec_size)
        nbytes = 2 * (self.threads_y * self.rows + extent.y) * pitch * FULL_ALIGNMENT
        nbytes += math.prod(extent) * itemsize(problem.dtype) * _shares_weights(problem)
        # Beyond this much unrolled code, the instruction cache and the compiler both give up.
        unrolled = problem.taps * self.rows * vec_size * self.time_steps * self.prefetch
        return (
            min(tile) > 0
            and problem.cells <= MAX_BLOCKS * math.prod(tile) // 8
            and unrolled <= (4096 if self.prefetch == 1 else 1024)
            and nbytes <= min(STATIC_SHARED_BYTES, target.shared_bytes)
            and self._registers(problem) <= min(240, REGISTERS_PER_SM // self.threads)
            and fits_threads(self.threads, target)
        )

    def estimate(self, problem: Window, target: Target) -> float:
        sides, extent = (self.oriented(one, problem) for one in (problem.sides, problem.extent))
        vec_size, size = vec_size_of(problem), itemsize(problem.dtype)
        tile = self._tile(sides, extent, vec_size, self.time_steps)
        blocks = max(1, math.prod(map(ceil_div, sides, tile)))
        cells = self.rows * vec_size
        marched = tile.z + self.time_steps * (extent.z - 1)
        waste = blocks * marched * self.threads * cells / max(problem.cells, 1)
        resident = min(
            REGISTERS_PER_SM // (self._registers(problem) * self.threads), 2048 // self.threads
        )
        waves = blocks / (resident * target.compute_units)
        exchange = 8 * (self.rows * (1 + extent.x / vec_size) + extent.y) + 20
        per_cell = problem.taps * size / 4 + (exchange + 30 * self.rows / self.time_steps) / cells
        # Memory is saturated with about 32 KiB in flight per SM.
        in_flight = (
            min(resident, blocks / target.compute_units)
            * self.threads
            * self.prefetch
            * cells
            * size
        )
        stalls = 1 + 4096 / in_flight + 0.1 / resident + 0.15 / max(waves, 0.25)
        return stalls * math.pow(waste, 0.3) * self.time(problem, waste * per_cell, 256, target)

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

    def _registers(self, problem: Window) -> int:
        extent, words = self.oriented(problem.extent, problem), itemsize(problem.dtype) // 4
        held = extent.z - 1 + (extent.z // 2) * (problem.mode == "fixed")
        planes = self.time_steps * held + self.prefetch + 2
        weights = 4 if _shares_weights(problem) else problem.taps
        return 4 * self.rows * planes + words * (weights + extent.x) + 36


@dataclass(frozen=True)
class Direct(WindowVariant):
    """Each of `threads_x` by `threads_y` threads has one vector in each of `planes` planes."""

    family: ClassVar[str] = "direct"
    marches: ClassVar[bool] = True

    threads_x: int = choice(32, 64, 128, 256)
    threads_y: int = choice(1, 2, 4, 8)
    planes: int = choice(2, 4, 8)

    def fits(self, problem: Window, target: Target) -> bool:
        threads, extent = self.threads_x * self.threads_y, self.oriented(problem.extent, problem)
        loads = (self.planes + extent.z - 1) * extent.y * extent.x
        return (
            (self.threads_y == 1 or not problem.is_flat)
            and all(n > side // 2 for n, side in zip(problem.sides, problem.extent, strict=True))
            and not _shares_weights(problem)
            and loads <= 128
            and self._blocks(problem) <= MAX_BLOCKS
            and 64 <= threads <= 256
            and fits_threads(threads, target)
        )

    def estimate(self, problem: Window, target: Target) -> float:
        extent, threads = self.oriented(problem.extent, problem), self.threads_x * self.threads_y
        cells = self.planes * vec_size_of(problem)
        waste = max(self._blocks(problem), 1) * threads * cells / max(problem.cells, 1)
        loads = (self.planes + extent.z - 1) * (extent.y + extent.x - 1)
        per_cell = problem.taps * itemsize(problem.dtype) / 4 + (150 + 10 * loads) / cells
        rereading = 1 + ((extent.z - 1) / self.planes + (extent.y - 1) / self.threads_y) / 20
        return rereading * self.time(problem, waste * per_cell, threads, target)

    def step(self, step: Step, target: Target) -> Plan:
        shape = {"THREADS_X": self.threads_x, "THREADS_Y": self.threads_y, "PLANES": self.planes}
        tile, threads = self._tile(step.problem), self.threads_x * self.threads_y
        return step.launch("direct", tile, threads, target, **shape, **step.vector_macros)

    def _tile(self, problem: Window) -> Triple:
        return Triple(self.planes, self.threads_y, self.threads_x * vec_size_of(problem))

    def _blocks(self, problem: Window) -> int:
        return math.prod(map(ceil_div, self.oriented(problem.sides, problem), self._tile(problem)))


def _shares_weights(problem: Window) -> bool:
    """Whether the weights go in shared memory, because there are too many for registers."""
    return problem.taps * itemsize(problem.dtype) > 256
