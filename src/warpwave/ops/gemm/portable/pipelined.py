"""The portable family for GPUs: register tiles, vector loads and double buffering."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.target import REGISTERS_PER_SM, STATIC_SHARED_BYTES
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm
from warpwave.ops.gemm.tiling import SPLITS, Tiling

# As in tile_loader.h.
_SCATTERED, _ADJACENT, _ALIGNED = range(3)
_VECTOR_BYTES = 16
_SIDES = (16, 32, 48, 64, 96, 128, 192, 256)
_THREAD_SIDES = (2, 4, 6, 8, 12, 16)
# By the bytes of an accumulator: the tiles of a block and of a thread that a search starts from.
_TILES = {
    4: (
        *((128, 256, 8, 16), (256, 128, 16, 8), (128, 128, 8, 16), (128, 128, 16, 8)),
        *((128, 192, 8, 12), (96, 128, 12, 8), (96, 128, 6, 8), (96, 96, 6, 6)),
        *((128, 128, 8, 8), (128, 64, 8, 8), (64, 128, 8, 8), (128, 64, 8, 4), (64, 64, 8, 8)),
        *((64, 64, 4, 4), (48, 48, 6, 6), (32, 32, 4, 4), (16, 128, 4, 4), (128, 16, 4, 4)),
        *((32, 128, 4, 8), (32, 128, 8, 4), (32, 64, 4, 4), (64, 32, 4, 4), (48, 128, 6, 8)),
        *((64, 64, 8, 4), (64, 128, 8, 4), (32, 32, 2, 2), (16, 32, 2, 2), (32, 256, 8, 8)),
    ),
    8: (
        *((128, 128, 8, 8), (128, 64, 8, 8), (64, 128, 8, 8), (96, 128, 6, 8), (96, 64, 6, 8)),
        *((128, 64, 8, 4), (64, 64, 8, 4), (64, 64, 4, 4), (48, 48, 6, 6), (32, 32, 4, 4)),
        *((16, 64, 2, 4), (64, 16, 4, 2)),
    ),
    16: ((64, 64, 4, 4), (32, 64, 4, 4), (32, 32, 2, 4), (16, 64, 2, 4), (64, 16, 4, 2)),
}


@dataclass(frozen=True)
class Pipelined(Tiling):
    """A thread computes `thread_m` by `thread_n` results, and loads `vector` elements at a time."""

    family: ClassVar[str] = "pipelined"

    m: int = choice(*_SIDES)
    n: int = choice(*_SIDES)
    k: int = choice(8, 16, 32)
    split_k: int = choice(*SPLITS)
    thread_m: int = choice(*_THREAD_SIDES)
    thread_n: int = choice(*_THREAD_SIDES)
    vector: int = choice(1, 2, 4)
    stages: int = choice(1, 2)

    @classmethod
    def of(cls, problem: Gemm, m: int, n: int, rows: int, columns: int, k: int) -> Self:
        return cls(m, n, k, 1, rows, columns, _VECTOR_BYTES // itemsize(problem.accum_dtype), 2)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        has_tensor_cores = problem.dtype in NARROW_TYPES and target.has_tensor_cores
        if target.is_cpu or has_tensor_cores:
            return
        for tile in _TILES[itemsize(problem.accum_dtype)]:
            for k in (16, 32) if tile[0] * tile[1] <= 64 * 64 else (8, 16):
                yield from cls.of(problem, *tile, k).with_splits(problem, target)

    @property
    def threads(self) -> int:
        return self.m // self.thread_m * (self.n // self.thread_n)

    def fits(self, problem: Gemm, target: Target) -> bool:
        size = itemsize(problem.accum_dtype)
        if self.m % (2 * self.thread_m) or self.n % self.thread_n or self.threads % 32:
            return False
        has_registers = self._registers(size) <= min(264, REGISTERS_PER_SM // self.threads)
        has_memory = self._shared_bytes(size) <= min(STATIC_SHARED_BYTES, target.shared_bytes)
        is_legal = self.vector * size <= _VECTOR_BYTES and has_registers and has_memory
        return is_legal and super().fits(problem, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        if target.is_cpu:  # barriers are slow there
            return Cost.unfitted(
                20 + self._blocks(problem) * self.m * self.n * problem.K / self.split_k / 1e3
            )
        size = itemsize(problem.accum_dtype)
        fmas = self.thread_m * self.thread_n * problem.multiply_adds
        fmas *= 2 if problem.accum_dtype in ("float64", "complex128") else 1
        reads = self.thread_m // _read_width(self.thread_m, size) + self.thread_n // _read_width(
            self.thread_n, size
        )
        # A read takes two of the shared memory's cycles, which four schedulers share.
        step = math.hypot(fmas + reads, 4 * reads)
        moving = self._passes * (3 + self.vector / 2) + (12 if self.stages > 1 else 60)
        cycles = (self.k * step + moving) * self.threads / 128
        tile = f"{self.m}x{self.n}x{self.k} by {self.thread_m}x{self.thread_n}"
        resident = self._resident(size)
        return self._cost(problem, target, cycles, resident=resident, in_flight=1, tile=tile)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        size, out = itemsize(problem.accum_dtype), operands.out
        vector_n = _read_width(self.thread_n, size)
        kernel = operands.kernel(
            "portable/pipelined.cl",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            BLOCK_K=self.k,
            THREAD_M=self.thread_m,
            THREAD_N=self.thread_n,
            VECTOR_M=_read_width(self.thread_m, size),
            VECTOR_N=vector_n,
            STAGES=self.stages,
            CTAS_PER_SM=self._resident(size),
            VECTOR_STORES=out.col_stride == 1
            and out.holds_vectors(vector_n)
            and problem.N % vector_n == 0,
            **tile_loader_macros(operands, self.vector),
        )
        # Only a K-major operand has padding.
        padding = (2 - operands.a.is_row_major - operands.b.is_row_major) * _VECTOR_BYTES
        static = self._shared_bytes(size) - self.stages * self.k * padding
        return self._launch(kernel, operands, target, self._resident(size), static=static)

    @property
    def _passes(self) -> int:
        """The vectors that a thread loads for each k-tile."""
        return sum(
            ceil_div(side * self.k // self.vector, self.threads) for side in (self.m, self.n)
        )

    def _registers(self, size: int) -> int:
        """Accumulators, two sets of fragments, loaded vectors, addresses and the loop."""
        values = self.thread_m * self.thread_n + 2 * (self.thread_m + self.thread_n)
        return round_up((values + self._passes * self.vector) * size // 4 + 2 * self._passes + 8, 8)

    def _shared_bytes(self, size: int) -> int:
        return self.stages * self.k * ((self.m + self.n) * size + 2 * _VECTOR_BYTES)

    def _resident(self, size: int) -> int:
        # A scheduler has a quarter of the registers, and more than four warps on it gain nothing.
        warps = 4 * min(REGISTERS_PER_SM // 128 // self._registers(size), 4)
        return max(1, warps * 32 // self.threads)


def tile_loader_macros(operands: Operands, vector: int) -> dict[str, int]:
    """For tile_loader.h."""
    macros = {"VEC_SIZE": vector}
    problem = operands.problem
    for name, matrix, rows in (("A", operands.a, problem.M), ("B", operands.b, problem.N)):
        access = _ADJACENT if matrix.holds_vectors(1) else _SCATTERED
        if matrix.holds_vectors(vector) and (matrix.is_row_major or rows % vector == 0):
            access = _ALIGNED
        macros |= {f"{name}_K_MAJOR": matrix.is_row_major, f"{name}_ACCESS": access}
    return macros


def _read_width(count: int, size: int) -> int:
    """How many of a thread's rows or columns one read of shared memory covers."""
    return math.gcd(count, _VECTOR_BYTES // size)


FAMILIES = (Pipelined,)
