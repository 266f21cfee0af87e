"""Sends a call on tensors straight to its kernel, unless a part of PyTorch has to see it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from warpwave.arrays.torch_checks import PLAIN_TYPES, has_tangent
from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.core.arguments import requested_dtype
from warpwave.ops import LINEAR, AnyOp
from warpwave.runtime import dispatch
from warpwave.runtime.call import describe_call
from warpwave.torch import shortcuts
from warpwave.torch.operator import EagerLinear, linear_operator

_PLAIN_OR_NONE = frozenset((*PLAIN_TYPES, type(None)))


def linear(
    x: torch.Tensor,
    weight: Any,
    bias: Any = None,
    activation: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
    shortcut_name: str | None = None,
) -> torch.Tensor:
    """`shortcut_name` is for a caller with rules of its own about which calls come here."""
    arrays, options = (x, weight, bias), shortcut_name or (activation, out_dtype, device, variant)
    if out is None and (launcher := shortcuts.find(x, weight, bias, options)):
        return launcher(arrays, None)
    if not _is_plain(x, weight, bias, out) or _needs_gradient(x, weight, bias, out):
        return _observed(x, weight, bias, activation, out_dtype, out, device, variant)
    launcher = dispatch.launcher_for(LINEAR, arrays, (activation, out_dtype), out, device, variant)
    if out is None:
        shortcuts.add(x, weight, bias, options, launcher)
    return launcher(arrays, out)


def without_gradient(
    op: AnyOp,
    arrays: Sequence[Any],
    options: tuple[Any, ...],
    out: Any = None,
    device: object = None,
    variant: str | None = None,
    numbers: Numbers = NO_NUMBERS,
) -> Any:
    """For an operation that PyTorch does not know: it computes in the operands' own type."""
    if is_dynamo_compiling():
        eagerly = torch.compiler.disable(without_gradient)
        return eagerly(op, arrays, options, out, device, variant, numbers)
    with torch._C._DisableAutocast():  # in case PyTorch's own routine serves
        return dispatch.run(op, arrays, options, out, device, variant, numbers)


def autocast_type(tensor: torch.Tensor) -> torch.dtype:
    """The type in which F.linear would take this operand."""
    dtype = tensor.dtype
    if _is_any_autocast_enabled() and dtype.is_floating_point and dtype != torch.float64:
        kind = tensor.device.type
        if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
            return torch.get_autocast_dtype(kind)
    return dtype


def in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def _is_plain(x: torch.Tensor, weight: Any, bias: Any, out: Any) -> bool:
    """Whether the dispatcher, which costs more than our launch, would add nothing but autograd."""
    return (
        not is_dynamo_compiling()
        and type(x) in _PLAIN_OR_NONE
        and type(weight) in _PLAIN_OR_NONE
        and type(bias) in _PLAIN_OR_NONE
        and type(out) in _PLAIN_OR_NONE
        and not (
            _is_torch_function_mode_enabled()
            or _len_torch_dispatch_stack()
            or _is_any_autocast_enabled()
            or _are_functorch_transforms_active()
            or _is_tracing()
            or forward_ad._current_level >= 0
            or x.is_meta
        )
    )


def _needs_gradient(x: Any, weight: Any, bias: Any, out: Any) -> Any:
    return is_grad_enabled() and (
        x.requires_grad
        or (weight is not None and weight.requires_grad)
        or (bias is not None and bias.requires_grad)
        or (out is not None and out.requires_grad)
    )


def _observed(
    x: torch.Tensor,
    weight: Any,
    bias: Any,
    activation: Any,
    out_dtype: Any,
    out: Any,
    device: object,
    variant: str | None,
) -> torch.Tensor:
    if weight is None:
        raise TypeError("weight=None: expected an array")
    if not all(array is None or isinstance(array, torch.Tensor) for array in (weight, bias, out)):
        describe_call(LINEAR, (x, weight, bias), (activation, out_dtype), out, device)  # raises
    if out is not None and _needs_gradient(x, weight, bias, out):
        raise ValueError("out= has no gradient, but an argument requires one: use torch.no_grad()")
    x, weight, bias = _autocast(x), _autocast(weight), None if bias is None else _autocast(bias)
    if in_forward_mode() and any(t is not None and has_tangent(t) for t in (x, weight, bias)):
        raise ValueError("an argument has a forward-mode tangent: linear has only reverse mode")
    options = _text(activation), _torch_type(out_dtype)
    placement = _text(device), _text(variant)
    if not is_dynamo_compiling():
        with torch._C._DisableAutocast():
            if _is_plain(x, weight, bias, out):
                if _needs_gradient(x, weight, bias, out):
                    return EagerLinear.apply(x, weight, bias, *options, *placement)
                return dispatch.run(LINEAR, (x, weight, bias), options, out, *placement)
    result = linear_operator(x, weight, bias, *options, *placement)
    return result if out is None else _copy(result, out)


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    dtype = autocast_type(tensor)
    if dtype == tensor.dtype:
        return tensor
    if tensor.is_cuda and type(tensor) is torch.nn.Parameter and not is_dynamo_compiling():
        # Autocast keeps the cast of a weight until its region ends, but only for its own
        # operators. This one among them returns its operand.
        tensor = torch.einsum("...->...", tensor)
    return tensor.to(dtype)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _torch_type(out_dtype: Any) -> torch.dtype | None:
    if out_dtype is None or isinstance(out_dtype, torch.dtype):
        return out_dtype
    try:
        return getattr(torch, requested_dtype(out_dtype))
    except (ValueError, AttributeError):
        raise TypeError(f"out_dtype={out_dtype!r}: expected a type such as torch.float32") from None


def _copy(result: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """`copy_` alone would broadcast, convert and move."""
    if out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}: expected {tuple(result.shape)}")
    if out.dtype != result.dtype:
        raise TypeError(f"out has dtype {out.dtype}: expected {result.dtype}, or pass out_dtype")
    if out.device != result.device:
        raise ValueError(f"x is on the device {result.device} but out is on {out.device}")
    return out.copy_(result)
