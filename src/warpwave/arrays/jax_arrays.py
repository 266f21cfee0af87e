"""JAX's arrays outside XLA, which alone knows their streams. A launch waits before and after."""

import functools
import re
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from warpwave.arrays.base import Library
from warpwave.backends import Address, Device, Stream, get_device
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.core.tensor import FULL_ALIGNMENT

# XLA packs several of these into a byte, where NumPy gives each its own.
_PACKED_TYPE = re.compile(r"u?int[124]|float[46]_.*")


def dense_tensor(array: Any, name: str) -> Tensor:
    """Of anything that has a shape and one of JAX's types."""
    if not isinstance(array.dtype, np.dtype) or _PACKED_TYPE.fullmatch(array.dtype.name):
        raise TypeError(f"{name} has dtype {array.dtype}: expected numbers of at least 8 bits")
    return Tensor.dense(array.shape, array.dtype.name)


class Jax(Library):
    name = "jax"
    array_type = (jax.Array, jax.core.Tracer)
    has_strides = False

    def admit(self, array: Any, name: str, operation: str) -> None:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{name} is being traced: only the operations work under jit or vmap")
        if array.is_deleted():
            raise ValueError(f"{name} has been deleted or donated")

    def signature(self, array: Any) -> Hashable:
        return array.shape, array.dtype, array.format, self.address(array) % FULL_ALIGNMENT

    def tensor(self, array: Any, name: str) -> Tensor:
        self.admit(array, name, "")  # neither kind has a device or an address to describe
        dense, (place, *others) = dense_tensor(array, name), array.devices()
        if others or place.platform not in ("cpu", "gpu"):
            raise ValueError(f"{name} is on {array.devices()}: expected one CPU or one GPU")
        if list(array.format.layout.major_to_minor) != list(range(array.ndim)):
            raise ValueError(f"{name} has {array.format.layout}: expected JAX's default layout")
        return Tensor(dense.shape, dense.strides, dense.dtype, self.address(array) % FULL_ALIGNMENT)

    def device(self, array: Any) -> Device | None:
        (place,) = array.devices()
        api = "hip" if "rocm" in place.client.platform_version else "cuda"
        return None if place.platform == "cpu" else get_device(f"{api}:{place.local_hardware_id}")

    def address(self, array: Any) -> Address:
        return array.block_until_ready().unsafe_buffer_pointer()

    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        # Only a program's result is sure to share its memory with no other array.
        zeros = functools.partial(jax.numpy.zeros, dense.shape, numpy_dtype(dense.dtype))
        with jax.enable_x64():
            allocate = jax.jit(zeros, out_shardings=like.sharding).lower().compile()
        return lambda like: allocate()

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        with jax.enable_x64():
            return jax.device_put(values.copy(), like.sharding)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def is_writable(self, array: Any) -> bool:
        return False

    def after_write(self, array: Any, stream: Stream) -> None:
        if device := self.device(array):
            device.wait_for(stream)

    def narrowed(self, array: Any) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return array
        with jax.enable_x64():
            return array.astype(dtype)


LIBRARY = Jax()
