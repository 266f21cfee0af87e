"""The family for NVIDIA's FP64 tensor cores, from sm_80 on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, choice
from warpwave.core.dtypes import itemsize
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.tiling import SPLITS, Tiling

_SIDES = (16, 32, 48, 64, 96, 128)
_MULTIPLY_ADDS = 128  # of an SM in a cycle
# Where a search starts: m, n, k, warps_m, warps_n and stages.
_TILES = {
    "float64": (
        *((128, 128, 16, 2, 4, 3), (128, 128, 32, 2, 4, 3)),
        *((128, 64, 16, 2, 2, 3), (128, 64, 32, 4, 2, 3)),
        *((96, 128, 16, 2, 4, 4), (96, 64, 16, 2, 2, 3)),
        *((64, 64, 16, 2, 2, 3), (32, 32, 16, 2, 2, 3), (16, 64, 32, 1, 4, 3)),
        *((64, 16, 32, 4, 1, 3), (32, 64, 16, 2, 2, 4), (64, 32, 16, 2, 2, 4)),
        *((32, 32, 32, 2, 2, 4), (32, 128, 16, 1, 4, 3)),
        *((48, 64, 16, 1, 4, 4), (64, 64, 16, 2, 4, 4)),
    ),
    "complex128": (
        *((128, 64, 8, 4, 2, 4), (64, 64, 8, 2, 2, 4)),
        *((64, 64, 8, 2, 4, 4), (64, 64, 16, 2, 4, 2), (96, 64, 16, 4, 2, 3)),
        *((48, 64, 8, 2, 2, 3), (32, 64, 8, 2, 2, 3), (32, 32, 8, 2, 2, 3)),
        *((16, 64, 16, 1, 4, 3), (64, 16, 16, 4, 1, 3)),
    ),
}


@dataclass(frozen=True)
class MmaDouble(Tiling):
    """A block has `warps_m` by `warps_n` warps, and a pipeline of `stages` k-tiles."""

    family: ClassVar[str] = "mma_double"
    dtypes: ClassVar[tuple[str, ...]] = tuple(_TILES)

    m: int = choice(*_SIDES)
    n: int = choice(*_SIDES)
    k: int = choice(8, 16, 32)
    split_k: int = choice(*SPLITS)
    warps_m: int = choice(1, 2, 4)
    warps_n: int = choice(1, 2, 4)
    stages: int = choice(2, 3, 4)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.capability >= 80

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        for m, n, k, *block in _TILES[problem.dtype]:
            yield from cls(m, n, k, 1, *block).with_splits(problem, target)

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n

    def fits(self, problem: Gemm, target: Target) -> bool:
        rows, columns = self.warps_m * (8 if problem.is_complex else 16), self.warps_n * 8
        if self.m % rows or self.n % columns:
            return False
        # If all of a warp's MMAs share one accumulator, NVRTC 13.0 omits the wait for it at the
        # top of the mainloop, and an H100 now and then computes wrong results.
        if (self.m, self.n) == (rows, columns):
            return False
        if self.k < (8 if problem.is_complex else 16):  # a k-tile needs two steps
            return False
        has_room = self._shared_bytes(problem) <= target.shared_bytes
        has_registers = self._registers(problem) <= min(256, REGISTERS_PER_SM // self.threads)
        return has_room and has_registers and super().fits(problem, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        cycles = self.m * self.n * self.k * problem.multiply_adds / _MULTIPLY_ADDS
        # Shared memory serves 128 bytes a cycle, and L2 a quarter of that.
        elements = (self.warps_n + 4) * self.m + (self.warps_m + 4) * self.n
        moving = elements * self.k * itemsize(problem.dtype) / 128
        k_tile_cycles = max(cycles, moving) + 0.15 * min(cycles, moving) + 40
        return self._cost(
            problem,
            target,
            k_tile_cycles,
            resident=self._resident(problem, target),
            in_flight=self.stages - 1,
            tile=f"{self.m}x{self.n}x{self.k} on {self.warps_m}x{self.warps_n}",
        )

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        a, b, vector = operands.a, operands.b, 1 if problem.is_complex else 2
        out = operands.out
        kernel = operands.kernel(
            "sm80/mma_double.cu",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            BLOCK_K=self.k,
            WARPS_M=self.warps_m,
            WARPS_N=self.warps_n,
            STAGES=self.stages,
            CTAS_PER_SM=self._resident(problem, target),
            OUT_ROW_MAJOR=out.col_stride == 1,
            VECTOR_STORES=out.col_stride == 1 and out.holds_vectors(2) and problem.N % 2 == 0,
            A_K_MAJOR=a.is_row_major,
            A_VECTOR=vector if a.holds_vectors(vector) else 1,
            B_K_MAJOR=b.is_row_major,
            B_VECTOR=vector if b.holds_vectors(vector) else 1,
        )
        resident, shared = self._resident(problem, target), self._shared_bytes(problem)
        return self._launch(kernel, operands, target, resident, dynamic=shared)

    def _shared_bytes(self, problem: Gemm) -> int:
        """Enough for either layout: each row or each column has a gap of up to four elements."""
        elements = sum(side * self.k + 4 * max(side, self.k) for side in (self.m, self.n))
        return self.stages * elements * itemsize(problem.dtype)

    def _registers(self, problem: Gemm) -> int:
        """The accumulators, the fragments of one step, and addresses."""
        accum = self.m * self.n * itemsize(problem.dtype) // 4 // self.threads
        return (
            accum
            + (self.m // self.warps_m * (1 + problem.is_complex) + self.n // self.warps_n) // 2
            + 16
        )

    def _resident(self, problem: Gemm, target: Target) -> int:
        by_registers = REGISTERS_PER_SM // self.threads // max(self._registers(problem), 128)
        return max(1, min(by_registers, target.shared_bytes // self._shared_bytes(problem)))


FAMILIES = (MmaDouble,)
