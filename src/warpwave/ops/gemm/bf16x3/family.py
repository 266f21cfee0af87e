"""The families for float32 and complex64 matrices on the tensor cores."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Kernel, Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.gemm.bf16x3.tiles import (
    LEAST_K,
    TILE_K,
    TILE_M,
    MmaTiles,
    Shape,
    Tiles,
    WgmmaTiles,
)
from warpwave.ops.gemm.family import SPLIT_K_ALIGNMENT, Family
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm

# With fewer rows and columns, the CUDA cores keep up with memory.
_LEAST_SIDE = 24
_LEAST_PART = 256  # of K, with split-K


@dataclass(frozen=True)
class _Bf16x3(Tiles, Family):
    """B is split beforehand and A in registers. With `swapped`, the two change places."""

    dtypes: ClassVar[tuple[str, ...]] = ("float32", "complex64")

    swapped: int = choice(0, 1)
    split_k: int = choice(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return super().serves(problem) and problem.K * (1 + problem.is_complex) >= LEAST_K

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        has_better = issubclass(cls, MmaTiles) and WgmmaTiles.runs_on(target)
        if has_better or min(problem.M, problem.N) < _LEAST_SIDE:
            return
        *others, splits = cls.space().values()
        for values in itertools.product(*others, [1]):
            whole = cls(*values)
            shape = whole._shape(problem)
            # The smaller operand is the one to split beforehand.
            if whole.n - 16 < max(shape.N, 17) and 4 * max(shape.M, TILE_M) >= shape.N:
                blocks = shape.jobs * ceil_div(shape.M, TILE_M) * ceil_div(shape.N, whole.n)
                most = min(target.compute_units // blocks, problem.K // _LEAST_PART)
                split_k = max(split for split in splits if split <= max(most, 1))
                yield from dict.fromkeys((whole, replace(whole, split_k=split_k)))

    @property
    def splits(self) -> int:
        return self.split_k

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_partials = self.has_room_for_partials(problem)
        return has_partials and self.has_room(self._shape(problem), target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        a, rows = (problem.b, problem.N) if self.swapped else (problem.a, problem.M)
        length = a.nbytes(rows if a.layout == "columns" else problem.K)
        is_aligned = a.layout in ("rows", "columns") and length % FULL_ALIGNMENT == 0
        copies = 4 * TILE_K // (FULL_ALIGNMENT if is_aligned else itemsize(a.dtype))
        return self.tile_cost(self._shape(problem), target, copies)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        shape = self._shape(problem)
        operands = operands.transposed() if self.swapped else operands
        if self.split_k == 1 and not any(operands.b.items):
            shape = shape._replace(packs=1)
        seen, a, out = operands.problem, operands.a, operands.out
        length, widest = seen.K if a.is_row_major else seen.M, FULL_ALIGNMENT // itemsize(a.dtype)
        widths = (width for width in (widest, 2) if a.holds_vectors(width) and length % width == 0)
        has_pairs = out.col_stride == 1 and out.holds_vectors(2) and seen.N % 2 == 0
        macros = {
            "A_M_MAJOR": not a.is_row_major,
            "A_WIDTH": next(widths, 1),
            "PAIR_STORES": has_pairs or seen.is_complex,
            "HAS_JOBS": shape.jobs > 1,
        }

        def kernel_of(file: str, **own: int) -> Kernel:
            return operands.kernel(f"bf16x3/{file}", **macros, **own)

        return self.launches(shape, kernel_of, operands.arguments, target)

    def _shape(self, problem: Gemm) -> Shape:
        m, n = (problem.N, problem.M) if self.swapped else (problem.M, problem.N)
        k = round_up(ceil_div(problem.K, self.split_k), SPLIT_K_ALIGNMENT)
        floats, jobs = 1 + problem.is_complex, problem.batch * self.split_k
        return Shape(m, floats * n, floats * k, jobs, jobs)


@dataclass(frozen=True)
class WgmmaBf16x3(_Bf16x3, WgmmaTiles):
    family: ClassVar[str] = "wgmma_bf16x3"


@dataclass(frozen=True)
class MmaBf16x3(_Bf16x3, MmaTiles):
    family: ClassVar[str] = "mma_bf16x3"


FAMILIES = (WgmmaBf16x3, MmaBf16x3)
