import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from warpwave.arrays.base import Library, tensor_from_bytes
from warpwave.backends import Address, Device, Stream, get_device
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.core.tensor import FULL_ALIGNMENT

_API = "hip" if cupy.cuda.runtime.is_hip else "cuda"


class CuPy(Library):
    name = "cupy"
    array_type = cupy.ndarray

    def signature(self, array: Any) -> Hashable:
        data = array.data
        return array.shape, array.strides, array.dtype, data.device_id, data.ptr % FULL_ALIGNMENT

    def tensor(self, array: Any, name: str) -> Tensor:
        return tensor_from_bytes(name, array.shape, array.strides, array.dtype, array.data.ptr)

    def device(self, array: Any) -> Device:
        return get_device(f"{_API}:{array.device.id}")

    def is_capturing(self, device: Device) -> bool:
        stream = cupy.cuda.get_current_stream(_index(device))
        return bool(_API == "cuda" and stream.ptr and stream.is_capturing())

    def address(self, array: Any) -> Address:
        return array.data.ptr

    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        dtype = numpy_dtype(dense.dtype)
        nbytes, in_graph = dense.size * dtype.itemsize, _graph_allocator()

        def allocate(like: Any) -> Any:
            with like.device:
                return cupy.ndarray(dense.shape, dtype, in_graph(nbytes))

        return allocate

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        with like.device:
            return cupy.asarray(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def view(self, array: Any, tensor: Tensor) -> Any:
        return cupy.ndarray(tensor.shape, array.dtype, array.data, tensor.byte_strides)

    def stream_getter(self, device: Device) -> Callable[[Sequence[Any]], Stream]:
        index = _index(device)
        return lambda arrays: cupy.cuda.get_current_stream(index).ptr

    def wrap(self, device: Device, address: Address, nbytes: int, tensor: Tensor) -> Any:
        memory = cupy.cuda.UnownedMemory(address, nbytes, None, _index(device))
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(tensor.shape, numpy_dtype(tensor.dtype), pointer, tensor.byte_strides)

    @contextlib.contextmanager
    def on_own_stream(self, device: Device) -> Iterator[None]:
        with cupy.cuda.Device(_index(device)), cupy.cuda.ExternalStream(device.stream):
            yield


def _graph_allocator() -> Callable[[int], Any]:
    if _API == "hip":  # there CuPy captures no graphs, and CUDA's bindings are absent
        return lambda nbytes: None
    from warpwave.arrays.cupy_graphs import allocate

    return allocate


def _index(device: Device) -> int:
    return int(device.name.partition(":")[2])


LIBRARY = CuPy()
