import contextlib
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from warpwave.arrays import torch_checks, torch_internals
from warpwave.arrays.base import Library
from warpwave.backends import Address, Device, Stream, get_device
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.core.tensor import FULL_ALIGNMENT


class Torch(Library):
    name = "torch"
    array_type = torch.Tensor

    admit = staticmethod(torch_checks.admit)  # type: ignore[assignment]

    def signature(self, array: Any) -> Hashable:
        misalignment = array.data_ptr() % FULL_ALIGNMENT
        is_lazy = array.is_neg() or array.is_conj()
        return array.shape, array.stride(), array.dtype, array.device, misalignment, is_lazy

    def tensor(self, array: Any, name: str) -> Tensor:
        if array.layout != torch.strided or array.is_nested or array.is_neg():
            raise TypeError(f"{name} is a sparse, nested or lazily negated tensor")
        if array.is_conj():
            raise TypeError(f"{name} is a lazily conjugated tensor: use .resolve_conj()")
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{name} is on the device {array.device}: expected cpu or cuda")
        dtype = str(array.dtype).removeprefix("torch.")
        return Tensor(tuple(array.shape), array.stride(), dtype, array.data_ptr() % FULL_ALIGNMENT)

    def device_name(self, device: object) -> object:
        # PyTorch for ROCm calls its devices cuda too.
        return str(device).replace("cuda", "hip") if torch.version.hip else device

    def device(self, array: Any) -> Device | None:
        return get_device(self.device_name(array.device)) if array.is_cuda else None

    address = staticmethod(torch.Tensor.data_ptr)

    def mark_changed(self, array: Any) -> None:
        # So that autograd notices if it has saved the old values.
        torch.autograd.graph.increment_version(array)

    def allocator(self, like: Any, dense: Tensor) -> Callable[[Any], Any]:
        dtype, device = getattr(torch, dense.dtype), like.device
        shape, strides = dense.shape, dense.strides
        allocate, index = torch_internals.strided_allocator(like.is_cuda), device.index
        if not like.is_cuda or torch.cuda.device_count() == 1:
            return lambda like: allocate(shape, strides, dtype)
        current_device = torch_internals.current_device_getter()
        return lambda like: (
            allocate(shape, strides, dtype)
            if current_device() == index
            else torch.empty_strided(shape, strides, dtype=dtype, device=device)
        )

    permuted_allocator = allocator  # type: ignore[assignment]

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return torch.tensor(values, device=like.device)

    def to_host(self, array: Any) -> NDArray[Any]:
        name = str(array.dtype).removeprefix("torch.")
        if name == "bfloat16" or name.startswith("float8"):  # which PyTorch does not give to NumPy
            bits = getattr(torch, f"int{8 * array.itemsize}")
            return self.to_host(array.detach().resolve_neg().view(bits)).view(numpy_dtype(name))
        values: NDArray[Any] = array.numpy(force=True)
        return values

    def view(self, array: Any, tensor: Tensor) -> Any:
        return array.as_strided(tensor.shape, tensor.strides)

    def stream_getter(self, device: Device) -> Callable[[Sequence[Any]], Stream]:
        raw_stream, index = torch_internals.raw_stream_getter(), _place_of(device).index
        return lambda arrays: raw_stream(index)

    def wrap(self, device: Device, address: Address, nbytes: int, tensor: Tensor) -> Any:
        if device.target.is_cpu:
            memory = torch.from_numpy(device.as_bytes(address, nbytes))
        else:
            interface = {
                "shape": (nbytes,),
                "typestr": "|u1",
                "data": (address, False),
                "version": 2,
            }
            holder = types.SimpleNamespace(__cuda_array_interface__=interface)
            memory = torch.as_tensor(holder, device=_place_of(device))
        return memory.view(getattr(torch, tensor.dtype)).as_strided(tensor.shape, tensor.strides)

    def on_own_stream(self, device: Device) -> contextlib.AbstractContextManager[object]:
        context: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if not device.target.is_cpu:
            context = torch.cuda.stream(torch.cuda.ExternalStream(device.stream, _place_of(device)))
        return context


def _place_of(device: Device) -> torch.device:
    return torch.device(device.name.replace("hip", "cuda"))


LIBRARY = Torch()
