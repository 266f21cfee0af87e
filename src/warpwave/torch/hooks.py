"""Layers under accelerate's hooks (`device_map=`), which we recognise without importing it.

A hook replaces the layer's `forward` by a wrapper, which calls the bound method that it saved.
Removing the hook leaves that method behind as the layer's own `forward`.
"""

import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

_SAVED = "_old_forward"


def runs_its_class(layer: nn.Module) -> bool:
    """Whether a call of the layer ends in the `forward` of its class."""
    own = vars(layer)
    forward = own.get(_SAVED if "_hf_hook" in own and _SAVED in own else "forward")
    return forward is None or _is_method(forward, layer)


def change_class(layer: nn.Module, kind: Any) -> None:
    """The same object keeps its parameters, its hooks and every reference to it."""
    own = vars(layer)
    for name in ("forward", _SAVED):
        if _is_method(own.get(name), layer):
            own[name] = types.MethodType(kind.forward, layer)
    layer.__class__ = kind


def execution_devices(model: nn.Module) -> dict[nn.Module, torch.device]:
    """For each offloaded module, the device that its weights are loaded to for a call."""
    devices: dict[nn.Module, torch.device] = {}
    for module in model.modules():
        for hook in _flattened(vars(module).get("_hf_hook")):
            if getattr(hook, "offload", False) and hook.execution_device is not None:
                device = torch.empty(0, device=hook.execution_device).device  # with its index
                devices |= dict.fromkeys(
                    module.modules() if hook.place_submodules else [module], device
                )
    return devices


def _flattened(hook: Any) -> Iterator[Any]:
    yield hook
    for inner in getattr(hook, "hooks", ()):
        yield from _flattened(inner)


def _is_method(forward: Any, layer: nn.Module) -> bool:
    is_bound = isinstance(forward, types.MethodType) and forward.__self__ is layer
    return is_bound and forward.__func__ is type(layer).forward
