"""The families for AMD's matrix cores. Their estimates go by data sheets: none has been timed."""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Kernel, Launch, Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.gemm.amd.architectures import ARCHITECTURES, architecture_of
from warpwave.ops.gemm.family import SPLIT_K_ALIGNMENT, Family
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.portable.pipelined import tile_loader_macros
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm

_SPLITS = (1, 2, 4, 8, 16, 32)
_BLOCK_K = 64  # of 16-bit operands
_ROW_BYTES = 128  # of a k-tile
_MOST_LOADS = 16  # of a thread, for a k-tile
_MAX_PITCH = 2**21  # so that a tile's offsets have 31 bits


@dataclass(frozen=True)
class _MatrixCores(Family):
    """A block computes `m` by `n` results, over one of `split_k` parts of K."""

    m: int
    n: int
    split_k: int

    @abstractmethod
    def threads(self, target: Target) -> int: ...

    @abstractmethod
    def kernel(self, operands: Operands, target: Target, **macros: int) -> Kernel: ...

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.arch in ARCHITECTURES

    @property
    def splits(self) -> int:
        return self.split_k

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_room = self.has_room_for_partials(problem)
        return has_room and self._blocks(problem) * self.threads(target) < 2**32

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        tile = {"BLOCK_M": self.m, "BLOCK_N": self.n, "CHIPLETS": architecture_of(target).chiplets}
        kernel = self.kernel(operands, target, **tile)
        return Plan(
            (Launch(kernel, self._blocks(problem), self.threads(target), operands.arguments),)
        )

    def _with_splits(self, problem: Gemm, target: Target) -> Iterable[Self]:
        """Those that leave each part some k-tiles, and the device not overfull."""
        most = min(2 * target.compute_units // self._blocks(problem), problem.K // (4 * _BLOCK_K))
        return (replace(self, split_k=split) for split in _SPLITS if split <= max(most, 1))

    def _blocks(self, problem: Gemm) -> int:
        tiles = ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)
        return problem.batch * tiles * self.split_k

    def _microseconds(
        self, problem: Gemm, target: Target, rate: float, trip: int, resident: int
    ) -> float:
        """At that share of the 16-bit rate, with `trip` columns loaded in each wait for memory."""
        hardware, blocks = (
            hardware_of(target),
            ceil_div(self._blocks(problem), target.compute_units),
        )
        k = round_up(ceil_div(problem.K, self.split_k), SPLIT_K_ALIGNMENT)
        a, b = min(self.m, problem.M) * k, min(self.n, problem.N) * k
        limits = (
            problem.operand_bytes / (hardware.memory_bytes * target.compute_units),
            blocks * (problem.a.nbytes(a) + problem.b.nbytes(b)) / hardware.most_bytes,
            blocks * self.m * self.n * k / (hardware.tensor_core_fmas * rate),
            ceil_div(blocks, resident) * (ceil_div(k, trip) + 2) * hardware.load_latency_us,
        )
        return hardware.launch_us + max(limits) + (sum(limits) - max(limits)) / 10


@dataclass(frozen=True)
class VectorRows(_MatrixCores):
    """Reads rows in aligned vectors. A copy pads them with zeros to whole ones."""

    dtypes: ClassVar[tuple[str, ...]] = NARROW_TYPES

    def fits(self, problem: Gemm, target: Target) -> bool:
        return 0 < problem.K < _MAX_PITCH - FULL_ALIGNMENT and super().fits(problem, target)

    def fuses_gate(self, problem: Gemm) -> bool:
        return reaches(problem, "b", problem.N)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        pitch, operand = matrix.row_stride, problem.a if role == "a" else problem.b
        tail = operand.stored_columns(problem.K) * itemsize(operand.dtype) % FULL_ALIGNMENT
        is_whole = matrix.aligned and not tail and 0 <= pitch < _MAX_PITCH
        if role == "b" and problem.epilogue.is_gated and self.applies_epilogue(problem):
            return is_whole and reaches(problem, "b", problem.N, pitch)
        return role not in ("a", "b") or is_whole

    def _file(self, name: str, operands: Operands, target: Target, **macros: int) -> Kernel:
        problem, out = operands.problem, operands.out
        group = 4 // problem.rows_per_column
        has_vectors = out.col_stride == 1 and out.holds_vectors(group) and problem.N % 4 == 0
        return operands.kernel(name, VECTOR_STORES=has_vectors, **macros)


def reaches(problem: Gemm, role: str, rows: int, pitch: int | None = None) -> bool:
    """Whether one buffer resource, whose offsets have 31 bits, holds so many rows of "a" or "b".

    A tile's gate rows and up rows share one. The default pitch is that of a dense copy.
    """
    operand = problem.a if role == "a" else problem.b
    size = itemsize(operand.dtype)
    if pitch is None:
        pitch = round_up(operand.stored_columns(problem.K), FULL_ALIGNMENT // size)
    return (rows * pitch + problem.K) * size < 2**31


def step_columns(problem: Gemm, target: Target) -> int:
    """STEP_K of matrix_core.h."""
    lanes = architecture_of(target).operand_lanes
    if lanes == 16:
        return 256 // problem.b.bits
    return 2 * lanes if problem.b.scheme else lanes // 2


@dataclass(frozen=True)
class MatrixDirect(VectorRows):
    """For small M: operands go straight to registers, and the `waves` of a block split K."""

    family: ClassVar[str] = "matrix_direct"
    most_rows: ClassVar[int] = 64

    m: int = choice(16, 32)
    n: int = choice(16, 32)
    split_k: int = choice(*_SPLITS)
    waves: int = choice(4, 8, 16)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        for m, n, waves in itertools.product(*(cls.space()[name] for name in ("m", "n", "waves"))):
            if m - 16 < problem.M <= cls.most_rows:
                yield from cls(m, n, 1, waves)._with_splits(problem, target)

    def threads(self, target: Target) -> int:
        return self.waves * architecture_of(target).wave

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        trip = self.waves * self._depth(problem, target) * step_columns(problem, target)
        rate = 1 / self._slowdown(problem, target)
        return Cost.unfitted(
            self._microseconds(problem, target, rate, trip, 16 // self.waves) + self.waves / 100
        )

    def kernel(self, operands: Operands, target: Target, **macros: int) -> Kernel:
        macros |= {"WAVES": self.waves, "DEPTH": self._depth(operands.problem, target)}
        return self._file("amd/matrix_direct.hip", operands, target, **macros)

    def _depth(self, problem: Gemm, target: Target) -> int:
        """RDNA 4's steps take half the registers of RDNA 3's, and half the columns of CDNA's."""
        steps = 8 if architecture_of(target).operand_lanes == 32 else 4
        return steps if self.m + self.n <= 48 else steps // 2

    def _slowdown(self, problem: Gemm, target: Target) -> float:
        """The mainloop's time, as a multiple of the 16-bit matrix instructions' own."""
        is_widened = architecture_of(target).flushes_float16 and problem.a.dtype == "float16"
        return 5 if is_widened else 2


@dataclass(frozen=True)
class MatrixTiled(VectorRows):
    """K-tiles pass through `stages` in LDS, to which gfx950 can load `direct_to_lds`."""

    family: ClassVar[str] = "matrix_tiled"

    m: int = choice(16, 32, 64, 96, 128, 192, 256)
    n: int = choice(64, 128, 256)
    split_k: int = choice(*_SPLITS)
    stages: int = choice(1, 2)
    direct_to_lds: int = choice(0, 1)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        loads = ((2, 1),) if target.arch == "gfx950" else ((1, 0), (2, 0))
        for m, n, load in itertools.product(cls.space()["m"], cls.space()["n"], loads):
            if m < 2 * max(problem.M, 16) and n < 2 * max(problem.N, 64):
                yield from cls(m, n, 1, *load)._with_splits(problem, target)

    def threads(self, target: Target) -> int:
        return math.prod(self._waves(target)) * architecture_of(target).wave

    def fits(self, problem: Gemm, target: Target) -> bool:
        can_load = not self.direct_to_lds or (target.arch, self.stages) == ("gfx950", 2)
        has_room = self.threads(target) <= 512 and self._lds_bytes(target) <= target.shared_bytes
        return can_load and has_room and super().fits(problem, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        resident = min(target.shared_bytes // self._lds_bytes(target), 4)
        rate, trip = 1 / self._slowdown(problem, target), 8 * _ROW_BYTES // problem.a.bits
        return Cost.unfitted(self._microseconds(problem, target, rate, trip, resident))

    def _slowdown(self, problem: Gemm, target: Target) -> float:
        """The mainloop's time, as a multiple of the 16-bit matrix instructions' own."""
        waves_m, waves_n = self._waves(target)
        # A wave with a small tile spends its time reading LDS. One buffer costs a second barrier.
        return 0.7 + 12 * waves_m / self.m + 12 * waves_n / self.n + 0.1 / self.stages

    def kernel(self, operands: Operands, target: Target, **macros: int) -> Kernel:
        waves_m, waves_n = self._waves(target)
        macros |= {
            "WAVES_M": waves_m,
            "WAVES_N": waves_n,
            "STAGES": self.stages,
            "DIRECT_TO_LDS": self.direct_to_lds,
        }
        return self._file("amd/matrix_tiled.hip", operands, target, **macros)

    def _waves(self, target: Target) -> tuple[int, int]:
        chip = architecture_of(target)
        return _wave_grid(self.m, self.n, chip.wave_tile, chip.wave)

    def _lds_bytes(self, target: Target) -> int:
        threads = self.threads(target)
        return self.stages * tile_loads(self.m, self.n, threads) * threads * FULL_ALIGNMENT


def tile_loads(m: int, n: int, threads: int) -> int:
    """The vectors that each thread loads of a k-tile."""
    return sum(ceil_div(side * _ROW_BYTES // FULL_ALIGNMENT, threads) for side in (m, n))


@functools.cache
def _wave_grid(m: int, n: int, most: tuple[int, int], wave: int) -> tuple[int, int]:
    """The fewest waves, from one for each SIMD, and of those the ones that read least from LDS."""
    grids = [
        (waves_m, waves_n)
        for waves_m, waves_n in itertools.product((1, 2, 4), (1, 2, 4, 8))
        if m % (16 * waves_m) == n % (16 * waves_n) == 0
        and waves_m * waves_n >= 4
        and m // waves_m <= most[0]
        and n // waves_n <= most[1]
        and tile_loads(m, n, waves_m * waves_n * wave) <= _MOST_LOADS
    ]
    return min(grids, key=lambda grid: (math.prod(grid), m // grid[0] + n // grid[1]))


@dataclass(frozen=True)
class MfmaFloat(_MatrixCores):
    """For float32 and float64, in k-tiles of `k`."""

    family: ClassVar[str] = "mfma_float"
    dtypes: ClassVar[tuple[str, ...]] = ("float32", "float64")

    m: int = choice(64, 128, 256)
    n: int = choice(64, 128)
    split_k: int = choice(*_SPLITS)
    k: int = choice(8, 16)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return super().runs_on(target) and architecture_of(target).float32_fmas > 0

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        for m, n, k in itertools.product(*(cls.space()[name] for name in "mnk")):
            yield from cls(m, n, 1, k)._with_splits(problem, target)

    def threads(self, target: Target) -> int:
        return 256

    def fits(self, problem: Gemm, target: Target) -> bool:
        size = itemsize(problem.dtype)
        # A wave's half tile is a multiple of 16 lanes by 16 bytes, in up to 128 registers.
        has_vectors = min(self.m, self.n) * size >= 512 and self.m * self.n * size <= 2**17
        has_room = 2 * self.k * ((self.m + self.n) * size + 32) <= target.shared_bytes
        return has_vectors and has_room and super().fits(problem, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        rate = (
            architecture_of(target).float32_fmas
            / hardware_of(target).tensor_core_fmas
            / (0.8 + 16 / self.m + 16 / self.n + 1 / self.k)
        )
        return Cost.unfitted(self._microseconds(problem, target, rate, self.k, 2))

    def kernel(self, operands: Operands, target: Target, **macros: int) -> Kernel:
        vector = 16 // itemsize(operands.problem.dtype)
        return operands.kernel(
            "amd/mfma_float.hip", BLOCK_K=self.k, **tile_loader_macros(operands, vector), **macros
        )


FAMILIES = (MatrixDirect, MatrixTiled, MfmaFloat)
