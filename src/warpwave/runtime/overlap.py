"""Whether strided arrays share memory, wherever that memory is."""

import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Tensor

# The exact answer is NP-hard. Past this effort, assume the worst.
_MAX_WORK = 100_000
# NumPy takes an address of 0 for none, and a buffer's first offset is 0.
_BASE = 1 << 12


def view_at(address: int, tensor: Tensor) -> NDArray[Any]:
    """An array of raw elements. It may be read only if the address is the host's."""
    interface = {
        "version": 3,
        "shape": tensor.shape,
        "strides": tensor.byte_strides,
        "typestr": f"V{tensor.itemsize}",
        "data": (address or _BASE, False),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def overlap(first: tuple[int, Tensor], second: tuple[int, Tensor]) -> bool:
    left, right = (view_at(address + _BASE, tensor) for address, tensor in (first, second))
    try:
        return bool(np.shares_memory(left, right, _MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(tensor: Tensor) -> bool:
    axes = zip(tensor.strides, tensor.shape, strict=True)
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in axes if size > 1):
        if stride <= reach and tensor.size:
            return True
        reach += stride * (size - 1)
    return False
