from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.arrays.base import Library, has_aligned_elements, tensor_from_bytes
from warpwave.backends import Address, Device
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.core.tensor import FULL_ALIGNMENT


class NumPy(Library):
    name = "numpy"
    array_type = np.ndarray

    def admit(self, array: Any, name: str, operation: str) -> None:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost: use .filled()")

    def signature(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.ctypes.data % FULL_ALIGNMENT

    def tensor(self, array: Any, name: str) -> Tensor:
        self.admit(array, name, "")
        if self.needs_copy(array):
            return Tensor(array.shape, array.strides, array.dtype.name).packed()
        return tensor_from_bytes(name, array.shape, array.strides, array.dtype, array.ctypes.data)

    def needs_copy(self, array: Any) -> bool:
        """For another byte order, and for the fields of packed records."""
        layout = array.shape, array.strides, array.itemsize, array.ctypes.data
        return not array.dtype.isnative or not has_aligned_elements(*layout)

    def device(self, array: Any) -> None:
        return None

    def address(self, array: Any) -> Address:
        return array.ctypes.data

    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        dtype = numpy_dtype(dense.dtype)
        return lambda like: np.empty(dense.shape, dtype)

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return values.copy()

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def view(self, array: Any, tensor: Tensor) -> Any:
        # `as_strided` would lose a type of ml_dtypes.
        raw = np.asarray(array).view(f"V{tensor.itemsize}")
        strided = np.lib.stride_tricks.as_strided(raw, tensor.shape, tensor.byte_strides)
        return strided.view(array.dtype)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def wrap(self, device: Device, address: Address, nbytes: int, tensor: Tensor) -> Any:
        memory = device.as_bytes(address, nbytes)
        return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), memory, 0, tensor.byte_strides)


LIBRARY = NumPy()
