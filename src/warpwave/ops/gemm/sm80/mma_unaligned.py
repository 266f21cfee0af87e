"""The 16-bit family that reads unaligned and MN-major operands where they lie, from sm_80 on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, choice
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm
from warpwave.ops.gemm.tiling import SPLITS, Tiling

_WARPS, _WARP_N = 8, 32
# Beyond this many rows, copying B and using the aligned kernels is faster.
_MOST_ROWS = 1024
_TILES = (
    *((8, 32, 128), (8, 64, 128), (16, 32, 128), (16, 64, 128)),
    *((32, 32, 128), (32, 64, 128), (48, 64, 128), (64, 64, 128), (64, 64, 64)),
)


@dataclass(frozen=True)
class MmaUnaligned(Tiling):
    """The warps of a block split each k-tile. Only the tile selects the compiled kernel."""

    family: ClassVar[str] = "mma_unaligned"
    dtypes: ClassVar[tuple[str, ...]] = NARROW_TYPES

    m: int = choice(8, 16, 32, 48, 64)
    n: int = choice(32, 64)
    k: int = choice(64, 128)
    split_k: int = choice(*SPLITS)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.capability >= 80

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        is_aligned = problem.a.layout == problem.b.layout == "rows" and problem.K % VECTOR == 0
        if is_aligned or problem.M > _MOST_ROWS:
            return
        for m, n, k in _TILES:
            if min(problem.M // 8, 32) <= m < max(problem.M + 16, 16) and m < 2 * problem.M + 8:
                yield from cls(m, n, k, 1).with_splits(problem, target)

    @property
    def threads(self) -> int:
        return 32 * _WARPS

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_room = self._shared_bytes(problem) <= target.shared_bytes
        return self.k >= 16 * self._warps_k and has_room and super().fits(problem, target)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        return role not in ("a", "b") or 1 in (matrix.row_stride, matrix.col_stride)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        def reads(layout: str, rows: int) -> float:
            """The wavefronts for 8 rows of one step."""
            if layout == "columns":
                return 4
            return (2 if problem.K % 2 == 0 else 4) * (1 if rows == 64 else 1.5)

        step = self.m / 8 * reads(problem.a.layout, self.m) + 4 * reads(problem.b.layout, self.n)
        cycles = step * self.k / 16 * self.n / _WARP_N + (self.m + self.n) * self.k / 32
        cost = self._cost(
            problem,
            target,
            cycles,
            resident=self._resident(problem, target),
            in_flight=self._stages - 1,
            tile=f"{self.m}x{self.n}x{self.k}",
        )
        # All blocks start on the same few cache lines of an M-major A, with a request for each k.
        sharers = math.prod(self._tiles(problem)) * (problem.a.layout == "columns")
        contention = 0.05 * sharers * (problem.M > 1) / math.sqrt(problem.M + 8)
        return cost._replace(serial={**cost.serial, "contention": contention})

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        layouts = {}
        for name, matrix in (("A", operands.a), ("B", operands.b)):
            is_k_major = matrix.col_stride == 1
            layouts[f"{name}_K_MAJOR"] = is_k_major
            layouts[f"{name}_PAIRS"] = is_k_major and matrix.holds_vectors(2)
        kernel = operands.kernel(
            "sm80/mma_unaligned.cu",
            THREADS=self.threads,
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            BLOCK_K=self.k,
            STAGES=self._stages,
            **layouts,
        )
        resident, shared = self._resident(problem, target), self._shared_bytes(problem)
        return self._launch(kernel, operands, target, resident, dynamic=shared)

    def _resident(self, problem: Gemm, target: Target) -> int:
        return min(target.blocks_with(self._shared_bytes(problem)), 2 + (self.m <= 16))

    @property
    def _warps_k(self) -> int:
        return _WARPS * _WARP_N // self.n

    @property
    def _stages(self) -> int:
        return 4 if (self.m + self.n) * self.k <= 64 * 128 else 3

    def _shared_bytes(self, problem: Gemm) -> int:
        """Enough for either layout: each line has a vector more, for its shift."""
        stage = sum(side * self.k + VECTOR * max(side, self.k) for side in (self.m, self.n))
        return max(
            self._stages * problem.a.nbytes(stage), self._warps_k * self.m * (self.n + 4) * 4
        )


FAMILIES = (MmaUnaligned,)
