"""What the kernel families for quantised operands share."""

from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import ceil_div
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.problem import Gemm, Operand

# The columns of fp8 that tensor cores may add up before the sum moves to a float32 accumulator.
PROMOTION_K = 128
# From here on, products of int8 could overflow their 32-bit sum.
_INT8_K = 2**17


@dataclass(frozen=True)
class QuantizedFamily(Family):
    """B is quantised. A is either 16-bit, or has B's format, which is then fp8 or int8."""

    batch_axes: ClassVar[int] = 0

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return problem.b.scheme is not None


@dataclass(frozen=True)
class QuantizedVectorFamily(QuantizedFamily):
    """Reads rows in aligned vectors of 16 bytes, gates, and writes contiguous rows."""

    def fuses_gate(self, problem: Gemm) -> bool:
        return True

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        """A copy pads the rows with zeros to whole vectors."""
        if role not in ("a", "b"):
            return role != "out" or matrix.col_stride == 1
        operand = problem.a if role == "a" else problem.b
        columns = operand.stored_columns(problem.K)
        is_whole = operand.bits < 8 or operand.nbytes(columns) % FULL_ALIGNMENT == 0
        return matrix.aligned and matrix.row_stride >= columns and is_whole


def block_columns(operand: Operand) -> int:
    """The columns that share a scale, or 0 if it has no scale that changes along a row."""
    return operand.scheme.block.x if operand.scheme else 0


def block_macros(problem: Gemm) -> dict[str, int]:
    return {"A_BLOCK": block_columns(problem.a), "B_BLOCK": block_columns(problem.b)}


def scales_along_k(problem: Gemm) -> bool:
    """Whether a scale changes along K, or an integer sum must be scaled before it overflows."""
    may_overflow = problem.a.dtype == "int8" and problem.K >= _INT8_K
    return bool(block_columns(problem.a) or block_columns(problem.b) or may_overflow)


def is_blockwise(problem: Gemm) -> bool:
    """Whether the mainloop needs the scales. If not, they wait for its end."""
    assert problem.b.scheme
    return scales_along_k(problem) or problem.b.scheme.has_zero_points


def has_8bit_mma(problem: Gemm) -> bool:
    """Whether both operands are quantised, in blocks that end where the sums are promoted."""
    return problem.a.scheme is not None and has_blocks_of(problem, PROMOTION_K)


def as_pairs(problem: Gemm) -> Gemm:
    """For two 8-bit operands, the 16-bit GEMM with the same bytes and time on the tensor cores."""
    a, b = (replace(one, dtype=problem.dtype, scheme=None) for one in (problem.a, problem.b))
    return replace(problem, K=ceil_div(problem.K, 2), a=a, b=b)


def has_blocks_of(problem: Gemm, columns: int) -> bool:
    """Whether all scales change only at multiples of so many columns."""
    return not (block_columns(problem.a) % columns or block_columns(problem.b) % columns)
