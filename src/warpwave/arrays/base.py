"""What warpwave needs from an array library."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from warpwave.backends import Address, Device, Stream
from warpwave.core import Tensor
from warpwave.core.tensor import FULL_ALIGNMENT


class Library(ABC):
    name: str
    array_type: type | tuple[type, ...]
    has_strides = True  # if not, every array is dense and row-major

    def admit(self, array: Any, name: str, operation: str) -> None:  # noqa: B027
        """Raises for what can differ between arrays of one signature. Runs on every call."""

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """Equal for arrays with the same `tensor` and `device`. Runs on every call.

        For anything but this library's arrays it differs from theirs, or raises.
        """

    @abstractmethod
    def tensor(self, array: Any, name: str) -> Tensor:
        """Raises for an array that no kernel can read. `name` is the argument's."""

    def needs_copy(self, array: Any) -> bool:
        """Whether kernels must get a copy. If so, `tensor` describes that copy."""
        return False

    def device_name(self, device: object) -> object:
        """Our name for a device that the caller names as this library does."""
        return device

    def is_capturing(self, device: Device) -> bool:
        """Whether the caller captures a graph in which the library's own routines are unsafe."""
        return False

    @abstractmethod
    def device(self, array: Any) -> Device | None:
        """None for host memory."""

    @abstractmethod
    def address(self, array: Any) -> Address:
        """Of the first element."""

    @abstractmethod
    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        """Makes a new array beside the one that it is given, which is placed as `like` is."""

    def permuted_allocator(self, like: Any, compact: Tensor) -> Callable[[Any], Any]:
        """The same, for axes that lie in memory in another order."""
        order = compact.memory_order
        allocate = self.allocator(like, compact.permuted(order))
        axes = [order.index(axis) for axis in range(len(order))]
        return lambda like: allocate(like).transpose(axes)

    @abstractmethod
    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        """A copy beside `like`."""

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]:
        """In the same type. It waits for the array's pending work."""

    def region(self, array: Any) -> tuple[Hashable, int]:
        """Its address space and its place there, to tell whether two arrays overlap."""
        return None, self.address(array)

    def is_writable(self, array: Any) -> bool:
        return True

    def mark_changed(self, array: Any) -> None:  # noqa: B027, most libraries keep no count
        """Told of each of the caller's arrays that a kernel writes."""

    def stream_getter(self, device: Device) -> Callable[[Sequence[Any]], Stream]:
        """Gives the caller's current stream, ordered after the pending work on these arrays."""
        return lambda arrays: device.stream

    # Optional: told of the array that a launch has just been queued to write.
    after_write: Callable[[Any, Stream], None] | None = None

    # Optional: a result in the widest type that the library allows at present.
    narrowed: Callable[[Any], Any] | None = None

    def wrap(self, device: Device, address: Address, nbytes: int, tensor: Tensor) -> Any:
        """An array over `nbytes` of our own memory, for the library's routine to be timed on."""
        raise TypeError(f"{self.name} has no routines of its own to time")

    def view(self, array: Any, tensor: Tensor) -> Any:
        """The array's memory in another shape, for the library's routine."""
        raise TypeError(f"{self.name} has no routines of its own to run")

    def on_own_stream(self, device: Device) -> contextlib.AbstractContextManager[object]:
        """Sends the library's work to `device.stream`."""
        return contextlib.nullcontext()


def has_aligned_elements(
    shape: tuple[int, ...], byte_strides: Sequence[int], itemsize: int, address: int
) -> bool:
    steps = (stride for extent, stride in zip(shape, byte_strides, strict=True) if extent > 1)
    return not (all(shape) and itemsize and math.gcd(address, *steps) % itemsize)


def tensor_from_bytes(
    name: str, shape: tuple[int, ...], strides: Sequence[int], dtype: Any, address: int
) -> Tensor:
    """For the libraries that use NumPy's types and count strides in bytes."""
    size = dtype.itemsize
    if not dtype.isnative or not size:
        raise TypeError(f"{name} has dtype {dtype.str}: expected numbers in native byte order")
    if not has_aligned_elements(shape, strides, size, address):
        raise ValueError(f"{name} has elements that do not start at a multiple of {size} bytes")
    steps = (step // size * (extent > 1) for extent, step in zip(shape, strides, strict=True))
    return Tensor(shape, tuple(steps), dtype.name, address % FULL_ALIGNMENT)
