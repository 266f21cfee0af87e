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
    pitch: int = 0  # from one row to the next
    step: int = 0  # from one column to the next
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
    def by_rows(self) -> bool:
        """Whether neighbours in a row lie closer together than neighbours in a column."""
        return self.step == 1 or (self.pitch != 1 and abs(self.step) <= abs(self.pitch))

    @property
    def aligned(self) -> bool:
        """Whether rows are contiguous, and each starts at a multiple of 16 bytes."""
        return self.step == 1 and self.holds_packets(16 // itemsize(self.dtype))

    def holds_packets(self, length: int) -> bool:
        """Whether its contiguous rows or columns all start at a multiple of that many elements."""
        along, across = (self.step, self.pitch) if self.by_rows else (self.pitch, self.step)
        starts = (self.misalignment // itemsize(self.dtype), across, *self.items)
        return along == 1 and not any(start % length for start in starts)

    def transposed(self) -> Self:
        return replace(self, pitch=self.step, step=self.pitch)


@dataclass(frozen=True)
class Operands:
    problem: Product
    sizes: tuple[int, int, int]  # M, N, K
    items: tuple[int, ...]  # the batch's axes
    x: Matrix
    weight: Matrix
    addend: Matrix
    out: Matrix
    finishes: bool = True  # if not, `out` gets the bare sums
    parts: int = 1  # into which K is cut; the sums of each follow those of the one before
    share: int = 0  # the columns of K in a part

    @property
    def jobs(self) -> int:
        return math.prod(self.items) * self.parts

    def kernel(self, file: str, **macros: int | str) -> Kernel:
        """A file's kernel, which has the file's name, with the macros that elements.h reads."""
        problem, finishes = self.problem, self.finishes
        common: dict[str, int | str] = {
            "INPUT": problem.dtype,
            "OUTPUT": self.out.dtype,
            "REAL": real_dtype(problem.sum_dtype),
            "COMPLEX": problem.is_complex,
            "CONJUGATE_A": self.x.is_conjugate,
            "CONJUGATE_B": self.weight.is_conjugate,
            "SCALED": finishes and problem.is_scaled,
            "HAS_ADDEND": finishes and problem.has_addend,
            "ACTIVATION": ACTIVATIONS.index(problem.activation) if finishes else 0,
        }
        return Kernel.of(_FOLDER / file, f"gemm_{Path(file).stem}", **common | macros)

    @property
    def epilogue(self) -> Arguments:
        """For EPILOGUE_PARAMETERS of epilogue.h."""
        return self.addend.pointer, Int64(self.addend.step), self.out.pointer, Int64(self.out.pitch)

    @property
    def arguments(self) -> Arguments:
        """For GEMM_PARAMETERS of gemm.h."""
        matrices, (m, n, k) = (self.x, self.weight, self.addend, self.out), self.sizes
        strides = [s for one in matrices for s in (one.pitch, one.step, *_padded(one.items, 0))]
        counts = (m, n, k, self.share or k, self.parts, *_padded(self.items, 1))
        shape = Scalar("21q8i", (*strides, math.prod(self.items) * m * n, *counts))
        dtype = self.problem.sum_dtype
        factors: Arguments = (Number("alpha", dtype), Number("beta", dtype))
        if not (self.finishes and self.problem.is_scaled):
            factors = (Scalar(f"{itemsize(dtype) // 4}i", (0,) * (itemsize(dtype) // 4)),) * 2
        return *(matrix.pointer for matrix in matrices), shape, *factors

    def transposed(self) -> Self:
        """The same sums, with the rows of weights as the rows of the result."""
        m, n, k = self.sizes
        flipped = {"addend": self.addend.transposed(), "out": self.out.transposed()}
        return replace(self, sizes=(n, m, k), x=self.weight, weight=self.x, **flipped)  # type: ignore[arg-type]


def _padded(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return values + (filler,) * (BATCH_AXES - len(values))
