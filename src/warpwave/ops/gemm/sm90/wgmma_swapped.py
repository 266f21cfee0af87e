"""The family for a large M on Hopper that tiles of 64 or 128 rows would not fill."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, choice
from warpwave.ops.gemm.family import TensorCoreFamily
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent

# With more rows, the last tile's idle part hardly counts.
_MOST_ROWS = 2048


@dataclass(frozen=True)
class WgmmaSwapped(TensorCoreFamily):
    """`WgmmaPersistent` on swapped operands: a tile has 128 rows of B and up to `m` rows of A."""

    family: ClassVar[str] = "wgmma_swapped"

    m: int = choice(*range(64, 257, 16))
    cluster_m: int = choice(1, 2, 4)
    cluster_n: int = choice(1, 2, 4)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return WgmmaPersistent.runs_on(target)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        epilogue = problem.epilogue
        is_plain = not (epilogue.is_gated or epilogue.residual)
        return super().serves(problem) and is_plain and problem.out_dtype == problem.dtype

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if cls.serves(problem) and 64 < problem.M <= _MOST_ROWS:
            for tiles in WgmmaPersistent.candidates(problem.transposed(), target):
                if tiles.m == 128 and tiles.n >= 64 and tiles.ctas_per_sm == 1:
                    yield cls(tiles.n, tiles.cluster_n, tiles.cluster_m)

    @property
    def _tiles(self) -> WgmmaPersistent:
        return WgmmaPersistent(128, self.m, self.cluster_n, self.cluster_m, 16, 1, 8, 8)

    def fits(self, problem: Gemm, target: Target) -> bool:
        return self._tiles.fits(problem.transposed(), target)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        if role not in ("a", "b"):
            return super().takes(role, matrix, problem)
        return self._tiles.takes("b" if role == "a" else "a", matrix, problem.transposed())

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        return self._tiles.gemm_cost(problem.transposed(), target)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        swapped = operands.transposed()
        return self._tiles.gemm_plan(swapped.problem, swapped, target)
