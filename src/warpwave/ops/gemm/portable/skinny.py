"""The portable family for GEMV, for few rows or columns, and for small problems on GPUs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, ceil_div, choice, power_of_two
from warpwave.core.dtypes import itemsize
from warpwave.core.target import STATIC_SHARED_BYTES
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import Access
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm
from warpwave.ops.gemm.tiling import SPLITS, Tiling

_THREADS = 256
_THREAD_K = 8  # of each k-tile
# A problem with more rows is a candidate only if it has few multiply-adds.
_MOST_ROWS, _SMALL_PROBLEM = 64, 2**27


@dataclass(frozen=True)
class Skinny(Tiling):
    """A block has `m` of the few rows or columns, and `n` of the many. Its threads split K."""

    family: ClassVar[str] = "skinny"

    m: int = choice(1, 2, 4, 8, 16)
    n: int = choice(4, 8, 16, 32, 64, 128)
    k: int = choice(32, 64, 128, 256, 512, 1024, 2048)
    split_k: int = choice(*SPLITS)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        few = min(problem.M, problem.N)
        is_small = problem.batch * problem.M * problem.N * problem.K <= _SMALL_PROBLEM
        has_tensor_cores = problem.dtype in NARROW_TYPES and target.has_tensor_cores
        if target.is_cpu or has_tensor_cores or (few > _MOST_ROWS and not is_small):
            return
        tallest = min(power_of_two(few), 16)
        for m in (tallest, tallest // 2) if few > 2 else (tallest,):
            for n in cls.space()["n"]:
                k = _THREAD_K * _THREADS * _vector(problem) // n
                if k in cls.space()["k"]:
                    yield from cls(m, n, k, 1).with_splits(problem, target)

    @property
    def threads(self) -> int:
        return _THREADS

    def fits(self, problem: Gemm, target: Target) -> bool:
        # A thread has whole squares of B, and registers for no more than these loads.
        own_b, vector = self.n * self.k // _THREADS, _vector(problem)
        has_squares = vector * vector <= own_b <= _THREAD_K * vector
        has_memory = self._shared_bytes(problem) <= min(STATIC_SHARED_BYTES, target.shared_bytes)
        is_legal = has_squares and has_memory and 2 * self.m <= self.n
        return is_legal and super().fits(problem, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        fmas = self.m * self.n * self.k * problem.multiply_adds * 4 / _vector(problem) / 128
        cycles = fmas + (2 * self.m + self.n) * self.k / 64
        return self._cost(
            self._oriented(problem),
            target,
            cycles,
            resident=2 + (self.m <= 4),
            in_flight=1,
            tile=f"{self.m}x{self.n}",
            is_transposed=problem.N < problem.M,
        )

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        operands = operands.transposed() if problem.N < problem.M else operands
        b, vector = operands.b, _vector(problem)
        access = Access.ADJACENT if b.holds_vectors(1) else Access.SCATTERED
        run = problem.K if b.is_row_major else operands.problem.N
        kernel = operands.kernel(
            "portable/skinny.cl",
            THREADS=_THREADS,
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            BLOCK_K=self.k,
            VEC_SIZE=vector,
            A_K_MAJOR=operands.a.is_row_major,
            B_K_MAJOR=b.is_row_major,
            B_ACCESS=Access.ALIGNED if b.holds_vectors(vector) and run % vector == 0 else access,
        )
        # It needs L1 more than an even spread of its blocks.
        return self._launch(kernel, operands, target, resident=1)

    def _tiles(self, problem: Gemm) -> tuple[int, int]:
        few, many = sorted((problem.M, problem.N))
        return ceil_div(few, self.m), ceil_div(many, self.n)

    def _shared_bytes(self, problem: Gemm) -> int:
        vector, pass_rows = _vector(problem), min(self.m, 4, _THREADS // self.n)
        partials = _THREADS * vector // self.n * (pass_rows * self.n + vector)
        elements = max(self.m * (self.k + vector), partials) + self.m // pass_rows * _THREADS
        return elements * itemsize(problem.accum_dtype)

    def _oriented(self, problem: Gemm) -> Gemm:
        return problem.without_epilogue().transposed() if problem.N < problem.M else problem


def _vector(problem: Gemm) -> int:
    return FULL_ALIGNMENT // itemsize(problem.accum_dtype)


FAMILIES = (Skinny,)
