"""The families of `correlate` and `stencil` with a thread per cell, and the one for CPUs."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import (
    Plan,
    Target,
    Tensors,
    ceil_div,
    choice,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.target import STATIC_SHARED_BYTES
from warpwave.ops.common.streaming import MAX_BLOCKS, fits_threads
from warpwave.ops.gemm.cpu.cost_model import vector_lanes
from warpwave.ops.stencil.cost_model import Work
from warpwave.ops.stencil.family import GpuVariant, Step, WindowVariant, cpu_us
from warpwave.ops.stencil.window import Triple, Window

_THREADS_X, _THREADS_Y = 32, 8
_THREADS = _THREADS_X * _THREADS_Y
_RESIDENT = 6  # blocks per SM, at the 40 registers or so that both kernels take


def _blocks(problem: Window, depth: int = 1) -> int:
    return math.prod(map(ceil_div, problem.sides, (depth, _THREADS_Y, _THREADS_X)))


def _plane_cells(problem: Window) -> int:
    """Those of a block in one plane, with their halo."""
    return (_THREADS_Y + problem.extent.y - 1) * (_THREADS_X + problem.extent.x - 1)


def _fits_thread_per_cell(problem: Window, target: Target) -> bool:
    return _blocks(problem) <= MAX_BLOCKS and fits_threads(_THREADS, target)


@dataclass(frozen=True)
class Naive(GpuVariant):
    family: ClassVar[str] = "naive"
    needs_own_weights: ClassVar[bool] = True  # constant memory cannot be part of a large buffer

    constant: int = choice(0, 1)

    def fits(self, problem: Window, target: Target) -> bool:
        return _fits_thread_per_cell(problem, target)

    def work(self, problem: Window, target: Target) -> Work:
        weights = math.prod(problem.extent)
        return Work(
            _blocks(problem),
            _THREADS,
            _RESIDENT,
            fmas=problem.taps,
            other_instructions=100 + 10 * weights + 25 * problem.taps,
            l1_cycles=weights + 2 * problem.taps,
            round_trips=1 + problem.extent.z * problem.extent.y + weights / 8,
            cells_read=problem.extent.z * _plane_cells(problem),
            planes=_THREADS_Y,
        )

    def step(self, step: Step, target: Target) -> Plan:
        tile = Triple(1, _THREADS_Y, _THREADS_X)
        macros = {"THREADS_X": tile.x, "THREADS_Y": tile.y, "IN_CONSTANT": self.constant}
        # No PDL: a compiler may hoist a load from constant memory above the wait for the kernel
        # that wrote it.
        return step.launch("naive", tile, tile.x * tile.y, target, **macros).without_pdl()


@dataclass(frozen=True)
class Tile(GpuVariant):
    """A block computes `depth` planes."""

    family: ClassVar[str] = "tile"

    depth: int = choice(1, 32)

    def fits(self, problem: Window, target: Target) -> bool:
        nbytes = problem.extent.z * _plane_cells(problem) * itemsize(problem.dtype)
        has_room = nbytes <= min(STATIC_SHARED_BYTES, target.shared_bytes)
        is_useful = self.depth == 1 or not problem.is_flat
        return has_room and is_useful and _fits_thread_per_cell(problem, target)

    def work(self, problem: Window, target: Target) -> Work:
        planes, weights = min(self.depth, problem.sides.z), math.prod(problem.extent)
        loaded = planes + problem.extent.z - 1
        loads = loaded * ceil_div(_plane_cells(problem), _THREADS)
        return Work(
            _blocks(problem, self.depth),
            _THREADS,
            _RESIDENT,
            fmas=planes * problem.taps,
            other_instructions=80 + 50 * loads + 4 * planes * weights,
            l1_cycles=3 * loads + 2 * planes * weights,
            round_trips=1 + loads,
            cells_read=loaded * _plane_cells(problem),
            planes=max(planes, _THREADS_Y),
        )

    def step(self, step: Step, target: Target) -> Plan:
        tile = Triple(self.depth, _THREADS_Y, _THREADS_X)
        return step.launch(
            "tile", tile, tile.x * tile.y, target, THREADS_X=tile.x, THREADS_Y=tile.y
        )


@dataclass(frozen=True)
class Cpu(WindowVariant):
    """A block has a tile of `rows` rows and `strip` columns."""

    family: ClassVar[str] = "cpu"

    strip: int = choice(256, 1024, 4096)
    rows: int = choice(32, 128)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    def fits(self, problem: Window, target: Target) -> bool:
        return self._ring_bytes(problem) <= 192 * 1024  # of the thread's stack

    def estimate(self, problem: Window, target: Target) -> float:
        fetching = 2 * problem.extent.y / min(self.rows, problem.sides.y or 1) + 64 / self.strip
        handicap = 1 + fetching / 10 + self._ring_bytes(problem) / 2**21
        return handicap * cpu_us(problem, target)

    def step(self, step: Step, target: Target) -> Plan:
        is_dense = step.x.tensor.strides[2] == step.out.tensor.strides[2] == 1
        tile = Triple(1, self.rows, self.strip)
        lanes = vector_lanes(step.problem.dtype, target)
        return step.launch("cpu", tile, 1, target, STRIP=self.strip, LANES=lanes, IS_DENSE=is_dense)

    def _ring_bytes(self, problem: Window) -> int:
        return problem.extent.z * problem.extent.y * self.strip * itemsize(problem.dtype)


def reference_plan(problem: Window, tensors: Tensors, target: Target) -> Plan:
    """By the definition, and in float64."""
    return Naive(0).plan(
        problem, {**tensors, "out": replace(tensors["out"], dtype="float64")}, target
    )
