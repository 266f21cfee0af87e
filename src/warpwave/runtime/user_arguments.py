"""The arguments of a user's kernel, on their way to the device and back."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warpwave.backends import Device, Stream
from warpwave.model import Tensor
from warpwave.runtime.libraries import library_of
from warpwave.runtime.overlap import view_at


class UserArguments:
    def __init__(self, arguments: Sequence[Any], device: Device) -> None:
        self.device, self._arguments = device, arguments
        self._on_host: dict[int, tuple[int, int]] = {}  # address and bytes, by position
        self._resident: list[Any] = []
        for at, argument in enumerate(arguments):
            if argument is not None and not isinstance(argument, np.generic):
                self._add_array(at, argument)
        spans = sorted(span for span in set(self._on_host.values()) if span[1])
        if any(
            start + size > following for (start, size), (following, _) in itertools.pairwise(spans)
        ):
            raise ValueError("two host arrays overlap in part, so they cannot both be written back")

    def _add_array(self, at: int, array: Any) -> None:
        if (library := library_of(type(array))) is None:
            raise TypeError(
                f"argument {at} is {array!r:.40}: expected an array, None, or a NumPy scalar that"
                " gives the size, such as np.int32(1) or np.float32(1)"
            )
        tensor = library.tensor(array, f"argument {at}")
        if tensor.extent != (0, tensor.size * tensor.itemsize) or tensor.dtype == "object":
            raise ValueError(
                f"argument {at} is not one run of numbers, and a kernel gets only its address"
            )
        if (home := library.device(array)) is None:
            self._on_host[at] = library.address(array), tensor.extent[1]
            return
        if home.name != self.device.name or (self._resident and home is not self.device):
            raise ValueError(f"argument {at} is on {home}, and the kernel is for {self.device}")
        self.device = home
        self._resident.append(array)

    @contextlib.contextmanager
    def on_device(self) -> Iterator[tuple[list[Any], Stream]]:
        """Host arrays change only if the launch succeeds."""
        device, spans = self.device, set(self._on_host.values())
        device.require_room([size for _, size in spans] or [0])
        memory = {
            span: view_at(span[0], Tensor.dense((span[1],), "uint8")) for span in spans if span[1]
        }
        buffers = {span: device.allocate(span[1]) for span in spans}
        for span, contents in memory.items():
            device.upload(buffers[span].address, contents)
        values, stream = [], device.stream
        for at, argument in enumerate(self._arguments):
            if at in self._on_host:
                values.append(buffers[self._on_host[at]].address)
            elif library := library_of(type(argument)):
                values.append(library.address(argument))
            else:
                values.append(0 if argument is None else argument.tobytes())
        owner = library_of(type(self._resident[0])) if self._resident else None
        if owner:
            stream = owner.stream_getter(device)(self._resident)
        yield values, stream
        for array in self._resident if owner and owner.after_write else ():
            owner.after_write(array, stream)  # type: ignore[union-attr,misc]
        if spans:
            device.wait_for(stream)
        for at, span in self._on_host.items():
            holder = library_of(type(self._arguments[at]))
            if span[1] and holder and holder.is_writable(self._arguments[at]):
                device.download(memory[span], buffers[span].address)
