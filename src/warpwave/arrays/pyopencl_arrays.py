from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from warpwave.arrays.base import Library, tensor_from_bytes
from warpwave.backends import Address, Device, Stream
from warpwave.backends.opencl import BufferAddress, device_of
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype


class PyOpenCL(Library):
    name = "pyopencl"
    array_type = pyopencl.array.Array

    def signature(self, array: Any) -> Hashable:
        place = array.queue and (array.queue.context, array.queue.device)
        return array.shape, array.strides, array.dtype, array.offset, place

    def tensor(self, array: Any, name: str) -> Tensor:
        if array.queue is None:
            raise ValueError(f"{name} has no command queue: give it one with .with_queue()")
        return tensor_from_bytes(name, array.shape, array.strides, array.dtype, array.offset)

    def device(self, array: Any) -> Device:
        return device_of(array.queue.context, array.queue.device)

    def address(self, array: Any) -> Address:
        return BufferAddress(array.base_data, array.offset, array.nbytes) if array.size else 0

    def region(self, array: Any) -> tuple[Hashable, int]:
        return array.base_data, array.offset

    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        dtype = numpy_dtype(dense.dtype)
        return lambda like: pyopencl.array.empty(like.queue, dense.shape, dtype)

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return pyopencl.array.to_device(like.queue, values)

    def to_host(self, array: Any) -> NDArray[Any]:
        order = self.tensor(array, "array").memory_order  # `get` takes only rows or columns
        return np.asarray(array.transpose(order).get()).transpose(np.argsort(order))

    def stream_getter(self, device: Device) -> Callable[[Sequence[Any]], Stream]:
        def ordered_queue(arrays: Sequence[Any]) -> Stream:
            queue = arrays[0].queue
            if pending := [event for a in arrays if a is not None for event in a.events]:
                cl.enqueue_barrier(queue, wait_for=pending)
            return queue

        return ordered_queue

    @staticmethod
    def after_write(array: Any, queue: Stream) -> None:
        array.add_event(cl.enqueue_marker(queue))


LIBRARY = PyOpenCL()
