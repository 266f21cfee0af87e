"""The grouped families for CPUs. A work-item has some columns of one row tile."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Arguments, Cost, Plan, Target, ceil_div, round_up
from warpwave.ops.gemm.cpu import cost_model
from warpwave.ops.gemm.cpu.quantized import QuantizedGemv, QuantizedPackedA
from warpwave.ops.gemm.cpu.unpacked import (
    CONTIGUOUS_ROWS,
    LINE,
    GemvAxpy,
    GemvDot,
    PackedA,
    part_size,
    strided,
)
from warpwave.ops.gemm.grouped.family import GroupedFamily, grouping_of
from warpwave.ops.gemm.grouped.scheduling import Heights
from warpwave.ops.gemm.grouped.weights import TYPES
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm

# So many blocks with rows for each core even out groups of unlike sizes.
_BLOCKS_PER_CORE = 4


@dataclass(frozen=True)
class _Grouped(GroupedFamily):
    dtypes: ClassVar[tuple[str, ...]] = TYPES

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return cls.every()

    @abstractmethod
    def _column_limits(self, problem: Gemm, target: Target) -> tuple[int, int]:
        """The most columns that a block may have, and the multiple that suits its kernel."""

    @abstractmethod
    def _instructions(self, problem: Gemm, target: Target) -> float: ...

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        weights = problem.b.nbytes(round(grouping_of(problem).active * problem.N * problem.K))
        busy = round(self.expected_row_tiles(problem)) * self._column_tiles(problem, target)
        instructions = self._instructions(problem, target)
        return Cost.unfitted(cost_model.microseconds(instructions, weights, busy, target))

    def _block_n(self, problem: Gemm, target: Target) -> int:
        most, step = self._column_limits(problem, target)
        wanted = _BLOCKS_PER_CORE * target.compute_units / self.expected_row_tiles(problem)
        parts = max(ceil_div(problem.out_columns, most), round(wanted))
        return part_size(problem.out_columns, parts, step)

    def _column_tiles(self, problem: Gemm, target: Target) -> int:
        return ceil_div(problem.out_columns, self._block_n(problem, target))

    def _blocks(self, problem: Gemm, target: Target) -> int:
        return ceil_div(problem.M, self.heights.most) * self._column_tiles(problem, target)


def _passes(problem: Gemm, height: int) -> float:
    """How many register tiles of that height all groups fill. Each one's last is half empty."""
    grouping = grouping_of(problem)
    return max(grouping.active, (grouping.rows + grouping.active * (height - 1) / 2) / height)


@dataclass(frozen=True)
class _FewRows(_Grouped):
    # Far behind `GroupedPackedA` beyond this mean, where a winner for few rows must not be the
    # nearest match. The kernels themselves take any number.
    max_mean_rows: ClassVar[int] = 64

    @property
    def heights(self) -> Heights:
        return Heights(16, 4)

    def fits(self, problem: Gemm, target: Target) -> bool:
        grouping = grouping_of(problem)
        return grouping.rows <= self.max_mean_rows * grouping.groups


@dataclass(frozen=True)
class GroupedGemvDot(_FewRows, GemvDot):
    """For few rows in each group, and K-major weights."""

    family: ClassVar[str] = "grouped_gemv_dot"

    def _column_limits(self, problem: Gemm, target: Target) -> tuple[int, int]:
        return 512, self._tile_n(target)

    def _instructions(self, problem: Gemm, target: Target) -> float:
        rows, lanes = grouping_of(problem).rows, cost_model.lanes(problem, target)
        contiguous = {problem.a.layout, problem.b.layout}.issubset(CONTIGUOUS_ROWS)
        scalar_k = problem.K % LINE if contiguous else problem.K
        # Loading and widening partly overlap with the multiply-adds, and go by the bytes.
        loads = rows / self._tile_n(target) / 2 + _passes(problem, self.m)
        step = rows + loads * problem.b.bits / 16
        return problem.N * ((problem.K - scalar_k) / lanes * step + rows * (10 + 8 * scalar_k))


@dataclass(frozen=True)
class GroupedGemvAxpy(_FewRows, GemvAxpy):
    """For few rows in each group, and N-major weights."""

    family: ClassVar[str] = "grouped_gemv_axpy"

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return super().candidates(problem, target) if problem.b.layout == "columns" else []

    def _column_limits(self, problem: Gemm, target: Target) -> tuple[int, int]:
        return self._widest(problem) // problem.rows_per_column, LINE

    def _instructions(self, problem: Gemm, target: Target) -> float:
        rows, lanes = grouping_of(problem).rows, cost_model.lanes(problem, target)
        scalars = problem.out_columns % lanes * problem.rows_per_column
        in_vectors = problem.N // lanes * (1.25 * rows + 2 * _passes(problem, self.m))
        return (in_vectors + 8 * rows * scalars) * problem.K + 10 * rows * problem.N


@dataclass(frozen=True)
class GroupedQuantizedGemv(_FewRows, QuantizedGemv):
    """For few rows in each group."""

    family: ClassVar[str] = "grouped_quantized_gemv"

    def _column_limits(self, problem: Gemm, target: Target) -> tuple[int, int]:
        return self.max_block_n, self._tile_n(target)

    def _instructions(self, problem: Gemm, target: Target) -> float:
        passes, blocks = _passes(problem, self.m), self._column_tiles(problem, target)
        return passes * self._pass(problem, target, grouping_of(problem).rows / passes, blocks)


@dataclass(frozen=True)
class GroupedPackedA(_Grouped, PackedA):
    """For many rows in each group. A block packs them itself, so it is wide."""

    family: ClassVar[str] = "grouped_packed_a"
    max_block_n: ClassVar[int] = 384

    @property
    def heights(self) -> Heights:
        return Heights(self.max_block_m, 32)

    def _column_limits(self, problem: Gemm, target: Target) -> tuple[int, int]:
        return self.max_block_n // problem.rows_per_column, self._tile_n(target)

    def _block(self, problem: Gemm, target: Target) -> tuple[int, int]:
        return self.max_block_m, self._block_n(problem, target)

    def _packing(self, problem: Gemm, operands: Operands, target: Target) -> tuple[Plan, Arguments]:
        return Plan(()), strided(operands.a)

    def _instructions(self, problem: Gemm, target: Target) -> float:
        height = self.vectors * cost_model.lanes(problem, target)
        panels, depth = _passes(problem, height), round_up(problem.K, LINE)
        steps = panels * ceil_div(problem.N, self._tile_n(target)) * depth
        weights = self.expected_row_tiles(problem) * problem.N * problem.K
        moving = panels * height * (self._column_tiles(problem, target) * depth + problem.N)
        return steps * self._step(target) + weights * self._widening(problem, target) + moving


@dataclass(frozen=True)
class GroupedQuantizedPackedA(GroupedPackedA, QuantizedPackedA):
    """For many rows in each group."""

    family: ClassVar[str] = "grouped_quantized_packed_a"


FAMILIES = (
    GroupedGemvDot,
    GroupedGemvAxpy,
    GroupedQuantizedGemv,
    GroupedPackedA,
    GroupedQuantizedPackedA,
)
