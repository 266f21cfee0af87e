"""The family for operands on Hopper that TMA cannot load, and that are too large to copy first."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Int32, Int64, Launch, Plan, Target, ceil_div, choice, round_up
from warpwave.ops.gemm.family import TensorCoreFamily
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90 import cost_model
from warpwave.ops.gemm.sm90.cost_model import Work
from warpwave.ops.gemm.sm90.family import BARRIER_BYTES, BLOCK_K, MAX_CLUSTER, ROW_BYTES
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK, reduction_bytes, split_k_schedule

# Narrow copies pass through L1, which has what shared memory leaves.
_STAGE_ROOM = 160 * 1024
_MAX_STAGES = 6
# If both sides of the result are longer, aligned copies of the operands cost little.
_LONGEST_SHORT_SIDE = 1024
_LEAST_ODD_BYTES = 2**24
_MOST_ODD_ROWS = 192  # of which a thread's registers hold a k-tile


@dataclass(frozen=True)
class WgmmaUnaligned(TensorCoreFamily):
    """As `WgmmaSplitK`, for operands of either layout whose elements lie in aligned pairs."""

    family: ClassVar[str] = "wgmma_unaligned"

    m: int = choice(64, 128, 192, 256)
    n: int = choice(64, 128)
    split_k: int = choice(*range(1, MAX_CLUSTER + 1))

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return WgmmaSplitK.runs_on(target)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        b_line = problem.N if problem.b.layout == "columns" else problem.K
        is_awkward = problem.a.layout == "columns" or problem.K % VECTOR or b_line % VECTOR
        if is_awkward and problem.M > 16 and min(problem.M, problem.N) <= _LONGEST_SHORT_SIDE:
            everything = super().candidates(problem, target)
            yield from (one for one in everything if one.m < problem.M + 64)

    def fuses_gate(self, problem: Gemm) -> bool:
        return False

    def fits(self, problem: Gemm, target: Target) -> bool:
        work = self._work(problem)
        in_grid = work.tiles_m * work.tiles_n * self.split_k < 2**31
        return in_grid and problem.K % 2 == 0 and self.split_k <= ceil_div(problem.K, BLOCK_K)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        if rows := {"a": problem.M, "b": problem.N}.get(role):
            is_mn_major = matrix.row_stride == 1 and not matrix.is_row_major
            takes_odd = is_mn_major and self._loads_odd_lines(role, problem)
            return takes_odd or _copy_bytes(matrix, rows, problem.K) > 2
        return super().takes(role, matrix, problem)

    def _loads_odd_lines(self, role: str, problem: Gemm) -> bool:
        """Through registers, which beats a copy only for a large operand that is read once."""
        if role == "a":
            rows, pays = problem.M, self.n >= problem.N and self.m <= _MOST_ODD_ROWS
        else:
            rows, pays = problem.N, self.m >= problem.M
        return pays and problem.a.nbytes(rows * problem.K) >= _LEAST_ODD_BYTES

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        copies = odd_rows = 0
        sides = {"a": (self.m, problem.M, problem.a), "b": (self.n, problem.N, problem.b)}
        for role, (side, rows, operand) in sides.items():
            line = rows if operand.layout == "columns" else problem.K
            if line % 2 and self._loads_odd_lines(role, problem):
                odd_rows += side
            else:  # any other operand with odd lines is copied first
                copies += side * BLOCK_K // math.gcd(problem.K if line % 2 else line, VECTOR)
        return cost_model.unaligned(self._work(problem), problem, target, copies, odd_rows)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        a, b, work = operands.a, operands.b, self._work(problem)
        kernel = operands.kernel(
            "sm90/wgmma_unaligned.cu",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            A_MN_MAJOR=not a.is_row_major,
            B_MN_MAJOR=not b.is_row_major,
            A_COPY_BYTES=_copy_bytes(a, problem.M, problem.K),
            B_COPY_BYTES=_copy_bytes(b, problem.N, problem.K),
        )
        arguments = (
            *(a.pointer, Int64(a.row_stride if a.is_row_major else a.col_stride)),
            *(b.pointer, Int64(b.row_stride if b.is_row_major else b.col_stride)),
            *(Int32(problem.K), Int32(work.stages), split_k_schedule(work, problem)),
            *(Int32(operands.out.aligned), *operands.epilogue_arguments),
        )
        stages = work.stages * (self.m + self.n) * ROW_BYTES
        shared_bytes = BARRIER_BYTES + max(stages, reduction_bytes(self.m, self.n, self.split_k))
        blocks, threads = work.tiles_m * work.tiles_n * self.split_k, 2 * self.n + 128
        return Plan((Launch(kernel, blocks, threads, arguments, shared_bytes, self.split_k, True),))

    def _work(self, problem: Gemm) -> Work:
        tiles_m, tiles_n = ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)
        return Work(
            tiles_m=tiles_m,
            tiles_n=tiles_n,
            cluster=self.split_k,
            resident=1,
            k_tiles=ceil_div(problem.K, BLOCK_K * self.split_k),
            stages=min(_STAGE_ROOM // ((self.m + self.n) * ROW_BYTES), _MAX_STAGES),
            mma_m=self.n,
            mma_n=self.m,
            rows=round_up(ceil_div(problem.M, tiles_m), VECTOR),
            columns=round_up(ceil_div(problem.N, tiles_n), VECTOR),
            reduces_in_stages=self.split_k > 1,
        )


def _copy_bytes(matrix: Matrix, rows: int, columns: int) -> int:
    """The widest copies that are aligned, and end where each of its lines does."""
    line = columns if matrix.is_row_major else rows
    return 2 * max((n for n in (2, 4, 8) if line % n == 0 and matrix.holds_vectors(n)), default=1)
