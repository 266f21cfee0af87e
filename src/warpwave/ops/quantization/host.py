"""Quantised arrays in NumPy: the packing of the 4-bit formats, and the exact values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import ceil_div
from warpwave.ops.quantization.scheme import CHUNK, Scheme

# By their codes.
E2M1 = np.array([sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
INT4_ZERO_POINT = 8
E8M0_BIAS, E8M0_NAN = 127, 255
# The element of a chunk that each of its nibbles holds, from the lowest. Element 8j + 2t + i is
# nibble j + 4i of word t: a shift and a mask then give the pair that lane t needs for an MMA.
NIBBLE_ORDER = np.array([8 * j + 2 * t + i for t in range(4) for i in range(2) for j in range(4)])


def packed(codes: NDArray[Any]) -> NDArray[np.uint8]:
    """From 0 to 15 along the last axis, which is padded to whole chunks."""
    *rows, columns = codes.shape
    chunks = ceil_div(columns, CHUNK)
    padded = np.zeros((*rows, chunks * CHUNK), np.uint8)
    padded[..., :columns] = codes
    nibbles = padded.reshape(*rows, chunks, CHUNK).take(NIBBLE_ORDER, -1).reshape(padded.shape)
    return nibbles[..., ::2] | nibbles[..., 1::2] << np.uint8(4)


def unpacked(values: NDArray[Any], columns: int) -> NDArray[np.uint8]:
    *rows, count = values.shape
    nibbles = np.stack([values & 15, values >> 4], -1).reshape(*rows, 2 * count // CHUNK, CHUNK)
    return nibbles.take(np.argsort(NIBBLE_ORDER), -1).reshape(*rows, 2 * count)[..., :columns]


def dequantized(
    scheme: Scheme, arrays: Mapping[str, Any], name: str, columns: int, dtype: Any = np.float64
) -> NDArray[Any]:
    """The operand of that name."""
    values, scale = arrays[name], arrays[f"{name}_scale"]
    codes = values if scheme.bits == 8 else unpacked(values, columns)

    def spread(grid: NDArray[Any]) -> NDArray[Any]:
        if grid.size == 1:
            return grid.reshape(())
        for axis in range(-min(codes.ndim, 2), 0):
            if scheme.block[axis] > 1:
                grid = grid.take(np.arange(codes.shape[axis]) // scheme.block[axis], axis)
        return grid

    with np.errstate(over="ignore", invalid="ignore"):
        if scheme.format == "mxfp4":
            power = np.where(scale == E8M0_NAN, np.nan, scale.astype(dtype) - E8M0_BIAS)
            result, scale = E2M1.astype(dtype)[codes], np.exp2(power)
        else:
            result = codes.astype(dtype)
        if scheme.format == "int4":
            result -= spread(arrays.get(f"{name}_zero_point", np.array(INT4_ZERO_POINT)))
        result *= spread(scale.astype(dtype))
    if scheme.is_reordered:
        result = result.take(np.argsort(arrays[f"{name}_order"]), -1)
    return np.asarray(result)
