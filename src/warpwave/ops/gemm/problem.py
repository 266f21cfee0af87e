"""What the kernels know of a matrix product, whichever function asked for it."""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

from warpwave.core import Problem, Tensor, Tensors
from warpwave.core.dtypes import itemsize

NARROW_TYPES = ("bfloat16", "float16")
REAL_TYPES = (*NARROW_TYPES, "float32", "float64")
ALL_TYPES = (*REAL_TYPES, "complex64", "complex128")
ACTIVATIONS = (None, "relu", "gelu", "silu")
# 16-bit elements in 16 bytes, the widest load.
VECTOR = 8


class Views(NamedTuple):
    """The last two axes are a matrix. Any others are the batch or, without one, more rows."""

    x: Tensor  # (..., M, K)
    weight: Tensor  # (..., N, K)
    addend: Tensor | None  # as `out`
    out: Tensor  # (..., M, N)


class Product(Problem):
    """out = activation(alpha * x @ weight.T + beta * addend), for each item of a batch."""

    if TYPE_CHECKING:  # a subclass has each as a field or derives it

        @property
        def names(self) -> tuple[str, str, str]:
            """Of the arguments that are x, weight and addend."""

        @property
        def M(self) -> int: ...
        @property
        def N(self) -> int: ...
        @property
        def K(self) -> int: ...
        @property
        def batch(self) -> int: ...
        @property
        def dtype(self) -> str: ...
        @property
        def out_dtype(self) -> str: ...
        @property
        def activation(self) -> str | None: ...
        @property
        def x_layout(self) -> str: ...
        @property
        def weight_layout(self) -> str: ...
        @property
        def has_addend(self) -> bool: ...
        @property
        def is_scaled(self) -> bool: ...
        @property
        def conjugates(self) -> tuple[bool, bool]: ...
        def views(self, tensors: Tensors) -> Views: ...

    @property
    def accum_dtype(self) -> str:
        return "float32" if self.dtype in NARROW_TYPES else self.dtype

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def multiply_adds(self) -> int:
        """Real ones, for one term of a sum."""
        return 4 if self.is_complex else 1

    @property
    def operand_bytes(self) -> int:
        elements = (self.M + self.N) * self.K + self.M * self.N
        return self.batch * elements * itemsize(self.dtype)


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
