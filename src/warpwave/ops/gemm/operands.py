"""A product's operands as a kernel gets them: its macros and its arguments."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from warpwave.core import Arguments, Int64, Kernel, Number, Pointer, Scalar, Tensor
from warpwave.core.dtypes import itemsize, real_dtype
from warpwave.ops.gemm.problem import ACTIVATIONS, Product, as_matrix

_FOLDER = Path(__file__).parent
BATCH_AXES = 3  # as in gemm.h


@dataclass(frozen=True)
class Matrix:
    """Strides count elements."""

    name: str
    dtype: str
    row_stride: int = 0
    col_stride: int = 0
    items: tuple[int, ...] = ()  # along each axis of the batch
    misalignment: int = 0
    is_conjugate: bool = False

    @classmethod
    def of(cls, name: str, tensor: Tensor, batch_axes: int = 0) -> Self:
        flat = as_matrix(tensor.trailing(len(tensor.shape) - batch_axes))
        assert flat is not None
        pitch, step = flat.strides
        return cls(name, flat.dtype, pitch, step, tensor.strides[:batch_axes], flat.misalignment)

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.name)

    @property
    def is_row_major(self) -> bool:
        """Whether neighbours in a row lie closer together than neighbours in a column."""
        return self.col_stride == 1 or (
            self.row_stride != 1 and abs(self.col_stride) <= abs(self.row_stride)
        )

    @property
    def aligned(self) -> bool:
        """Whether rows are contiguous, and each starts at a multiple of 16 bytes."""
        return self.col_stride == 1 and self.holds_vectors(16 // itemsize(self.dtype))

    def holds_vectors(self, length: int) -> bool:
        """Whether its contiguous rows or columns all start at a multiple of that many elements."""
        along, across = (
            (self.col_stride, self.row_stride)
            if self.is_row_major
            else (self.row_stride, self.col_stride)
        )
        starts = (self.misalignment // itemsize(self.dtype), across, *self.items)
        return along == 1 and not any(start % length for start in starts)

    def transposed(self) -> Self:
        return replace(self, row_stride=self.col_stride, col_stride=self.row_stride)


@dataclass(frozen=True)
class Operands:
    problem: Product
    sizes: tuple[int, int, int]  # M, N, K
    items: tuple[int, ...]  # the batch's axes
    x: Matrix
    weight: Matrix
    addend: Matrix
    out: Matrix
    applies_epilogue: bool = True  # if not, `out` gets the bare sums
    splits: int = 1  # into which K is cut; the sums of each follow those of the one before
    share: int = 0  # the columns of K in a part

    @property
    def jobs(self) -> int:
        return math.prod(self.items) * self.splits

    def kernel(self, file: str, **macros: int | str) -> Kernel:
        """A file's kernel, which has the file's name, with the macros that elements.h reads."""
        problem, applies_epilogue = self.problem, self.applies_epilogue
        common: dict[str, int | str] = {
            "INPUT": problem.dtype,
            "OUTPUT": self.out.dtype,
            "REAL": real_dtype(problem.accum_dtype),
            "COMPLEX": problem.is_complex,
            "CONJUGATE_A": self.x.is_conjugate,
            "CONJUGATE_B": self.weight.is_conjugate,
            "SCALED": applies_epilogue and problem.is_scaled,
            "HAS_ADDEND": applies_epilogue and problem.has_addend,
            "ACTIVATION": ACTIVATIONS.index(problem.activation) if applies_epilogue else 0,
        }
        return Kernel.of(_FOLDER / file, f"gemm_{Path(file).stem}", **common | macros)

    @property
    def epilogue(self) -> Arguments:
        """For EPILOGUE_PARAMETERS of epilogue.h."""
        return (
            self.addend.pointer,
            Int64(self.addend.col_stride),
            self.out.pointer,
            Int64(self.out.row_stride),
        )

    @property
    def arguments(self) -> Arguments:
        """For GEMM_PARAMETERS of gemm.h."""
        matrices, (m, n, k) = (self.x, self.weight, self.addend, self.out), self.sizes
        strides = [
            s for one in matrices for s in (one.row_stride, one.col_stride, *_padded(one.items, 0))
        ]
        counts = (m, n, k, self.share or k, self.splits, *_padded(self.items, 1))
        shape = Scalar("21q8i", (*strides, math.prod(self.items) * m * n, *counts))
        dtype = self.problem.accum_dtype
        factors: Arguments = (Number("alpha", dtype), Number("beta", dtype))
        if not (self.applies_epilogue and self.problem.is_scaled):
            factors = (Scalar(f"{itemsize(dtype) // 4}i", (0,) * (itemsize(dtype) // 4)),) * 2
        return *(matrix.pointer for matrix in matrices), shape, *factors

    def transposed(self) -> Self:
        """The same sums, with the rows of weights as the rows of the result."""
        m, n, k = self.sizes
        flipped = {"addend": self.addend.transposed(), "out": self.out.transposed()}
        return replace(self, sizes=(n, m, k), x=self.weight, weight=self.x, **flipped)  # type: ignore[arg-type]


def _padded(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return values + (filler,) * (BATCH_AXES - len(values))
