"""`nn.Linear` layers that run through `ww.linear`."""

import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

from warpwave import api
from warpwave.arrays import get_library
from warpwave.arrays.torch_checks import PLAIN_TYPES
from warpwave.arrays.torch_internals import (
    constant_under_dynamo,
    in_forward_mode,
    in_func_transform,
)
from warpwave.backends import get_device
from warpwave.errors import DeviceError
from warpwave.ops import LINEAR
from warpwave.torch.autocast import autocast_type
from warpwave.torch.fast_path import find
from warpwave.torch.routing import route, traced_call

_M = TypeVar("_M", bound=nn.Module)
_INPUT_TYPES = (torch.bfloat16, torch.float16)
# The fast path keeps these calls apart from `ww.linear`'s, some of which a layer leaves to PyTorch.
_CALL_NAME = "layer"
_ARRAYS, _OPTIONS, _PER_CALL = LINEAR.signature.split(None, None)
_OPTIONS = LINEAR.signature.parse_options(_OPTIONS)
_AFTER_BIAS = _ARRAYS[3:]


class Linear(nn.Linear):  # type: ignore[misc]
    """Decides on each call, so that it may be moved, cast or given other weights later on."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            arrays, is_traced = (input, weight, bias, *_AFTER_BIAS), is_dynamo_compiling()
            launcher = None if is_traced else find(_CALL_NAME, arrays, None)
            if launcher is not None:
                return launcher(arrays, None)
            if _can_serve(input, weight, bias):
                if is_traced:
                    return traced_call(LINEAR, arrays, _OPTIONS, _PER_CALL, None, None, None)
                return route(LINEAR, arrays, _OPTIONS, _PER_CALL, None, None, None, _CALL_NAME)
        return nn.functional.linear(input, weight, bias)


def swap_linears(model: _M, max_m: int | None = None) -> _M:
    """Makes the model's `nn.Linear` layers run through `ww.linear`, in place, and returns it.

    With `max_m`, compiles now what they need, as they stand, for up to that many rows.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}: expected a torch.nn.Module")
    api.require_max_m(max_m)
    for layer in model.modules():
        if _is_ordinary(layer):
            # The same object keeps its parameters, its hooks and every reference to it.
            original: type = type(layer)
            layer.__class__ = _swapped_class(original)
    if max_m is not None:
        _prepare([layer for layer in model.modules() if isinstance(layer, Linear)], max_m)
    return model


def _is_ordinary(layer: nn.Module) -> bool:
    return (
        type(layer).forward is nn.Linear.forward
        and isinstance(layer, nn.Linear)
        and "forward" not in vars(layer)
        # These two change their own class later on.
        and not isinstance(layer, LazyModuleMixin)
        and not is_parametrized(layer)
    )


@functools.cache
def _swapped_class(original: type) -> type:
    if original is nn.Linear:
        return Linear

    def reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank_layer, (original,), layer.__getstate__()

    # Pickle cannot find a class that is made here by its name.
    return type(original.__name__, (original, Linear), {"__reduce_ex__": reduce})


def _blank_layer(original: type) -> object:
    return object.__new__(_swapped_class(original))


def _can_serve(x: Any, weight: Any, bias: Any) -> bool:
    if not _is_dense(x) or not _is_dense(weight):
        return False
    dtype, device, shape = autocast_type(x), x.device, weight.shape
    return (
        dtype in _INPUT_TYPES
        and (autocast_type(weight), weight.device) == (dtype, device)
        and len(shape) == 2
        and x.ndim > 0
        and x.shape[-1] == shape[1]
        and (
            bias is None
            or (
                _is_dense(bias)
                and (autocast_type(bias), bias.device, bias.shape) == (dtype, device, shape[:1])
            )
        )
        and not in_forward_mode()
        and not in_func_transform()
        and _has_backend(device)
    )


def _is_dense(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout == torch.strided and not tensor.is_nested


@functools.cache
def _find_backend(device: torch.device) -> bool:
    name = get_library("torch").device_name(device)
    try:
        return device.type in ("cpu", "cuda") and get_device(name) is not None
    except DeviceError:
        return False


@constant_under_dynamo
def _has_backend(device: torch.device) -> bool:
    return _find_backend(device)


def _prepare(layers: list[Linear], max_m: int) -> None:
    prepared = set()
    for layer in layers:
        weight, bias = layer.weight, layer.bias
        if not _is_dense(weight):
            continue
        x, dtype = weight.new_empty(1, weight.shape[-1]), autocast_type(weight)
        kind = (weight.shape, weight.stride(), weight.device, dtype, bias is None)
        if kind not in prepared and _can_serve(x, weight, bias):
            prepared.add(kind)
            operands = (None if t is None else t.detach().to(dtype) for t in (x, weight, bias))
            api.prepare(api.linear, *operands, max_m=max_m)
