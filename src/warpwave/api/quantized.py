"""A quantised array: its values and scales, which lie in any one library's arrays."""

from collections.abc import Callable
from typing import Any, Self

from warpwave.arrays import library_of
from warpwave.core import Tensor
from warpwave.core.dtypes import dtype_name
from warpwave.ops.quantization.operand import described
from warpwave.ops.quantization.scheme import BYTE_FORMATS, FORMATS, STORED_TYPES, block_sizes

_BYTE_FORMATS = {STORED_TYPES[format]: format for format in BYTE_FORMATS}
_PARTS = ("values", "scale", "zero_point", "order")


class Quantized:
    """An array whose elements are `(values - zero_point) * scale`, with a scale for each block.

    The constructor wraps fp8 (e4m3fn) or int8 values without a copy. `block=(rows, columns)` is the
    patch of the last two axes that shares a scale, by default a whole row. A `scale` of one element
    covers the whole array.
    """

    dtype: str  # "fp8", "int8", "int4" or "mxfp4"
    shape: tuple[int, ...]  # whatever the packing
    block: tuple[int, int]
    values: Any
    scale: Any
    zero_point: Any  # uint8, like `scale`; only int4 may have them, and without them they are 8
    order: Any  # int32; if there is one, stored column j is the array's column `order[j]`

    def __init__(self, values: Any, scale: Any, block: tuple[int, int] | None = None) -> None:
        given, grid = _tensor(values, "values"), _tensor(scale, "scale")
        if given.dtype not in _BYTE_FORMATS:
            raise TypeError(
                f"values has dtype {given.dtype}: expected {' or '.join(_BYTE_FORMATS)}"
            )
        rows, columns = (max(size, 1) for size in (1, 1, *given.shape)[-2:])
        sizes = (1, columns) if block is None else block_sizes("block", block)
        if grid.size == 1 and (rows > sizes[0] or columns > sizes[1]):
            sizes = rows, columns
        elif sizes[0] == 1 and sizes[1] >= columns and grid.shape == given.shape[:-1] != ():
            scale = scale[..., None]
        self._hold(_BYTE_FORMATS[given.dtype], given.shape, sizes, values, scale, None, None)

    @classmethod
    def from_packed(
        cls,
        dtype: str,
        shape: tuple[int, ...],
        block: tuple[int, int],
        values: Any,
        scale: Any,
        zero_point: Any = None,
        order: Any = None,
    ) -> Self:
        """From the attributes of another, as after they have been saved. Nothing is copied."""
        if dtype not in FORMATS:
            raise ValueError(f"dtype={dtype!r}: expected one of {', '.join(FORMATS)}")
        made = cls.__new__(cls)
        made._hold(
            dtype, tuple(shape), block_sizes("block", block), values, scale, zero_point, order
        )
        return made

    def map(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each of its arrays, as in `q.map(torch.Tensor.cuda)`."""
        arrays = (getattr(self, part) for part in _PARTS)
        changed = (None if array is None else change(array) for array in arrays)
        return self.from_packed(self.dtype, self.shape, self.block, *changed)

    def __repr__(self) -> str:
        return f"Quantized({self.dtype}, shape={self.shape}, block={self.block})"

    def _hold(
        self, dtype: str, shape: tuple[int, ...], block: tuple[int, int], *arrays: Any
    ) -> None:
        named = zip(_PARTS, arrays, strict=True)
        tensors = {
            "the array" + f"_{part}" * (part != "values"): _tensor(array, part)
            for part, array in named
            if array is not None or part in _PARTS[:2]
        }
        if not shape or tensors["the array"].shape[:-1] != shape[:-1]:
            raise ValueError(
                f"values has shape {tensors['the array'].shape}: expected (..., K) for {shape}"
            )
        described(tensors, "the array", dtype, block, shape[-1])
        self.dtype, self.shape, self.block = dtype, shape, block
        self.values, self.scale, self.zero_point, self.order = arrays


def _tensor(array: Any, name: str) -> Tensor:
    """Its shape and type, wherever it lies."""
    if library_of(type(array)) is None:
        raise TypeError(
            f"{name} is of type {type(array).__name__}:"
            " expected a NumPy, PyTorch, CuPy, PyOpenCL or JAX array"
        )
    try:
        return Tensor.dense(tuple(array.shape), dtype_name(array.dtype))
    except ValueError:
        raise TypeError(f"{name} has dtype {array.dtype}: expected numbers") from None
