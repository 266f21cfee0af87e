"""The tensors that a kernel cannot use by their address, and the states in which it must not."""

import operator

import torch
from torch import is_grad_enabled
from torch.autograd import forward_ad

from warpwave.arrays.torch_internals import (
    active_dispatch_mode,
    dispatch_mode_count,
    has_function_mode,
    in_forward_mode,
    is_batched,
    is_func_wrapper,
    is_jit_tracing,
)

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def admit(tensor: torch.Tensor, name: str, operation: str) -> None:
    # Each call pays for this, so the conditions come first and the functions that explain later.
    kind = type(tensor)
    if kind not in PLAIN_TYPES and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"{name} is a {kind.__name__}, a tensor subclass whose values a kernel cannot read"
            " from its storage: pass the plain tensor that it stands for"
        )
    try:
        storage, needed = tensor.untyped_storage(), bytes_spanned(tensor)
        held = storage.data_ptr() and storage.nbytes()
        if needed and (offset := tensor.storage_offset()):
            needed += offset * tensor.itemsize
    except RuntimeError:  # it has no storage object, or no strides
        held, needed = 0, 1
    if held < needed:
        _refuse_storage(tensor, name, held, needed)
    if dispatch_mode_count() or has_function_mode() or is_jit_tracing():
        _require_untraced(operation)
    if tensor.requires_grad and is_grad_enabled():
        raise ValueError(gradient_refusal(name, operation))
    if has_tangent(tensor):
        raise ValueError(tangent_refusal(name, operation))


def _require_untraced(operation: str) -> None:
    """A tracer would not see the kernel, and would record its result as a constant."""
    if is_jit_tracing():
        watcher = "torch.jit.trace"
    elif mode := active_dispatch_mode():
        watcher = f"the dispatch mode {type(mode).__name__}"
    else:
        return
    raise TypeError(
        f"{operation} cannot run under {watcher}, which would not see its kernels: call it outside"
        " make_fx, torch.export and other tracers, or use torch.compile"
    )


def gradient_refusal(name: str, operation: str, gap: str = "it") -> str:
    return (
        f"{name} requires a gradient, but {operation} has none for {gap}:"
        " use torch.no_grad() or .detach()"
    )


def tangent_refusal(name: str, operation: str) -> str:
    return f"{name} has a forward-mode tangent, but {operation} has no forward mode: use .detach()"


def has_tangent(tensor: torch.Tensor) -> bool:
    if not in_forward_mode() or is_batched(tensor):  # `vmap` cannot say, but its items will
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


def _refuse_storage(tensor: torch.Tensor, name: str, held: int, needed: int) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return  # describing it will say more exactly what it is
    if is_func_wrapper(tensor):
        raise TypeError(
            f"{name} is being transformed by torch.func (vmap, grad or functionalize),"
            " so it has no storage: call warpwave outside the transform"
        )
    raise ValueError(
        f"{name} has {held:,} bytes of storage, and its shape needs {needed:,}:"
        " was the storage freed or resized, as FSDP and offloading do?"
    )


def bytes_spanned(tensor: torch.Tensor) -> int:
    """From the first element to the end of the last."""
    if tensor.is_contiguous():  # as every empty tensor is
        return tensor.nbytes  # type: ignore[no-any-return]
    strides = tensor.stride()
    return int(sum(map(operator.mul, tensor.shape, strides), 1 - sum(strides)) * tensor.itemsize)
