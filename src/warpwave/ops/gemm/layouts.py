"""Tensors as strided matrices."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

from warpwave.core import Pointer, Tensor
from warpwave.core.dtypes import itemsize

# 16-bit elements in 16 bytes, the widest load.
VECTOR = 8


@dataclass(frozen=True)
class Matrix:
    """An operand where it lies in memory. Strides count elements."""

    name: str
    dtype: str
    row_stride: int = 0
    col_stride: int = 0
    items: tuple[int, ...] = ()  # along each axis of the batch
    misalignment: int = 0

    @classmethod
    def of(cls, name: str, tensor: Tensor, batch_axes: int = 0) -> Self:
        flat = as_matrix(tensor.trailing(len(tensor.shape) - batch_axes))
        assert flat is not None
        row, column = flat.strides
        return cls(name, flat.dtype, row, column, tensor.strides[:batch_axes], flat.misalignment)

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


def one_stride(shape: tuple[int, ...], strides: tuple[int, ...], otherwise: int) -> int | None:
    """The stride that steps through all these axes, if one does. `otherwise` if any will do."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    pairs = itertools.pairwise(axes)
    if all(shape) and any(outer != size * inner for (_, outer), (size, inner) in pairs):
        return None
    return axes[-1][1] if axes else otherwise


def as_matrix(tensor: Tensor) -> Tensor | None:
    """All leading axes as one, or None if no single stride steps through them."""
    rows, columns = math.prod(tensor.shape[:-1]), tensor.shape[-1]
    # The stride of an axis with one element is arbitrary, so give it the convenient value.
    pitch = one_stride(tensor.shape[:-1], tensor.strides[:-1], columns) if columns else 0
    if pitch is None:
        return None
    strides = (pitch, tensor.strides[-1] if columns > 1 else 1)
    return Tensor((rows, columns), strides, tensor.dtype, tensor.misalignment)


def matrix_in_layout(rows: int, columns: int, dtype: str, layout: str) -> Tensor:
    """One for which `layout_of` gives that name."""
    strides = {"columns": (1, rows), "strided": (2 * columns, 2)}.get(layout, (columns, 1))
    return Tensor((rows, columns), strides, dtype, itemsize(dtype) * (layout == "unaligned"))


def layout_of(tensor: Tensor) -> str:
    """One of "rows" (contiguous, and starting where those of a fresh array would), "unaligned"
    (contiguous rows that do not), "columns" (a transposed view) and "strided".
    """
    matrix = as_matrix(tensor)
    if matrix is None:
        return "strided"
    (_, columns), (pitch, step) = matrix.shape, matrix.strides
    if step != 1:
        return "columns" if pitch == 1 else "strided"
    if pitch < columns:
        return "strided"
    return "unaligned" if matrix.misalignment or (pitch - columns) % VECTOR else "rows"
