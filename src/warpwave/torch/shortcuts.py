"""Recognises a repeated call on tensors with one check in C++.

Reading their types, sizes, strides and devices from Python, and asking each part of PyTorch
whether it is active, takes as long as the launch. Dynamo's tensor guard compares all that at once.
"""

from collections.abc import Hashable
from typing import Any

from torch._C import _is_torch_function_mode_enabled, _len_torch_dispatch_stack, is_grad_enabled
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from warpwave.model.tensor import FULL_ALIGNMENT
from warpwave.runtime.dispatch import shortcuts
from warpwave.runtime.launchers import Launcher
from warpwave.runtime.libraries.torch_checks import bytes_spanned

# Calls of the same shapes that differ otherwise, as in strides or types, are tried in turn.
_MAX_ALIKE = 4


def find(x: Any, weight: Any, bias: Any, options: Hashable) -> Launcher | None:
    """The launcher of an earlier call that was like this one in every way."""
    if (  # what the guard does not see
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
    ):
        return None
    try:
        alike = shortcuts.get((x.shape, weight.shape, bias is None, is_grad_enabled(), options), ())
    except (AttributeError, TypeError, RuntimeError):  # no plain tensors, or unhashable options
        return None
    for guard, launcher, spans, itemsize in alike:
        tensors = (x, weight) if bias is None else (x, weight, bias)
        if guard(*tensors):
            # The guard sees neither addresses nor storage, which may be freed under a tensor.
            for tensor, span in zip(tensors, spans):  # noqa: B905, `strict` costs 0.1 µs
                if (
                    tensor.data_ptr() % FULL_ALIGNMENT
                    or tensor.untyped_storage().nbytes() < span + tensor.storage_offset() * itemsize
                ):
                    return None
            return launcher  # type: ignore[no-any-return]
    return None


def add(x: Any, weight: Any, bias: Any, options: Hashable, launcher: Launcher) -> None:
    """For tensors that have just passed the gate."""
    tensors = (x, weight) if bias is None else (x, weight, bias)
    if not any(tensor.data_ptr() % FULL_ALIGNMENT for tensor in tensors):
        guard = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        key = (x.shape, weight.shape, bias is None, is_grad_enabled(), options)
        entry = (guard.check, launcher, tuple(map(bytes_spanned, tensors)), x.itemsize)
        shortcuts[key] = (entry, *shortcuts.get(key, ()))[:_MAX_ALIKE]
