"""The grouped families on AMD's matrix cores. Their estimates go by data sheets: none is timed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Target
from warpwave.ops.gemm.amd.matrix_cores import MatrixDirect, MatrixTiled, reaches
from warpwave.ops.gemm.amd.quantized import QuantizedMatrixDirect
from warpwave.ops.gemm.grouped.family import GroupedFamily, grouping_of
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.problem import Gemm


@dataclass(frozen=True)
class _Grouped(GroupedFamily):
    split_k: ClassVar[int] = 1  # the reduction kernel knows no groups

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        """No group has more rows than there are tokens."""
        limit = 2 * max(_argument_rows(problem), 16)
        return (one for one in cls.every() if one.heights.most < limit)

    def fits(self, problem: Gemm, target: Target) -> bool:
        """A dense copy is the most that can be done for rows that lie too far apart."""
        has_gate = not problem.epilogue.is_gated or reaches(problem, "b", problem.N)
        return has_gate and _reaches_sources(problem) and super().fits(problem, target)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        is_near = role != "a" or _reaches_sources(problem, matrix.row_stride)
        return is_near and super().takes(role, matrix, problem)


def _argument_rows(problem: Gemm) -> int:
    grouping = grouping_of(problem)
    return grouping.rows // grouping.top_k


def _reaches_sources(problem: Gemm, pitch: int | None = None) -> bool:
    """The rows that a tile gathers share one buffer resource."""
    return not grouping_of(problem).gathers or reaches(problem, "a", _argument_rows(problem), pitch)


@dataclass(frozen=True)
class GroupedMatrixDirect(_Grouped, MatrixDirect):
    """For few rows in each group."""

    family: ClassVar[str] = "grouped_matrix_direct"


@dataclass(frozen=True)
class GroupedQuantizedMatrixDirect(_Grouped, QuantizedMatrixDirect):
    """For any number of rows. Each row tile decodes its group's weights in registers."""

    family: ClassVar[str] = "grouped_quantized_matrix_direct"


@dataclass(frozen=True)
class GroupedMatrixTiled(_Grouped, MatrixTiled):
    """For many rows in each group."""

    family: ClassVar[str] = "grouped_matrix_tiled"


FAMILIES = (GroupedMatrixDirect, GroupedQuantizedMatrixDirect, GroupedMatrixTiled)
