"""The family for a long K on Hopper, where the largest tiles would leave half of the SMs idle."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, choice
from warpwave.ops.gemm.family import TensorCoreFamily
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent

# A shorter part of K does not repay the trip of its accumulators through memory.
_SHORTEST_PART = 1024


@dataclass(frozen=True)
class WgmmaPersistentSplitK(TensorCoreFamily):
    """Runs `split_k` equal parts of K as a batch of `WgmmaPersistent`, in tiles of 128 by `n`."""

    family: ClassVar[str] = "wgmma_persistent_splitk"

    n: int = choice(*range(128, 257, 16))
    split_k: int = choice(*range(2, 9))
    cluster_m: int = choice(1, 2, 4)
    cluster_n: int = choice(1, 2)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return WgmmaPersistent.runs_on(target)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if problem.M <= 128 or 128 * 256 * target.compute_units * 1.5 < problem.M * problem.N:
            return
        for variant in super().candidates(problem, target):
            is_long = _SHORTEST_PART * variant.split_k <= problem.K
            if is_long and variant.cluster_m * variant.cluster_n in (2, 4):
                yield variant

    @property
    def splits(self) -> int:
        return self.split_k

    @property
    def _parts(self) -> WgmmaPersistent:
        return WgmmaPersistent(128, self.n, self.cluster_m, self.cluster_n, 16, 1, 0, 8)

    def fits(self, problem: Gemm, target: Target) -> bool:
        is_even = problem.K % (VECTOR * self.split_k) == 0
        has_room = self.has_room_for_partials(problem)
        return is_even and has_room and self._parts.fits(self._as_batch(problem), target)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        return role not in ("a", "b") or self._parts.takes(role, matrix, problem)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        return self._parts.gemm_cost(self._as_batch(problem), target)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        batch = self._as_batch(problem)
        a, b = (replace(m, items=(batch.K * m.col_stride,)) for m in (operands.a, operands.b))
        out = replace(operands.out, items=(problem.M * problem.N,))
        return self._parts.gemm_plan(batch, Operands(batch, (self.split_k,), a, b, out), target)

    def _as_batch(self, problem: Gemm) -> Gemm:
        return replace(problem.without_epilogue(), K=problem.K // self.split_k, batch=self.split_k)
