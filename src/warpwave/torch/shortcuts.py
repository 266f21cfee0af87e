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

from warpwave.arrays.torch_checks import bytes_spanned
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.runtime.dispatch import shortcuts
from warpwave.runtime.launchers import Launcher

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
    try:  # with the shape of x, the weight's count of elements says as much as its shape, sooner
        alike = shortcuts.get(
            (x.shape, weight.numel(), bias is None, is_grad_enabled(), options), ()
        )
    except (AttributeError, TypeError, RuntimeError):  # no plain tensors, or unhashable options
        return None
    for guard, launcher, size, x_span, weight_span, bias_span in alike:
        # The guard sees neither addresses nor storage, which may be freed under a tensor.
        if (
            (guard(x, weight) if bias is None else guard(x, weight, bias))
            and not (x.data_ptr() | weight.data_ptr()) % FULL_ALIGNMENT
            and x.untyped_storage().nbytes() >= x.storage_offset() * size + x_span
            and weight.untyped_storage().nbytes() >= weight.storage_offset() * size + weight_span
            and (
                bias is None
                or (
                    not bias.data_ptr() % FULL_ALIGNMENT
                    and bias.untyped_storage().nbytes() >= bias.storage_offset() * size + bias_span
                )
            )
        ):
            return launcher  # type: ignore[no-any-return]
    return None


def add(x: Any, weight: Any, bias: Any, options: Hashable, launcher: Launcher) -> None:
    """For tensors that have just passed the gate."""
    tensors = (x, weight) if bias is None else (x, weight, bias)
    if not any(tensor.data_ptr() % FULL_ALIGNMENT for tensor in tensors):
        guard = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        key = (x.shape, weight.numel(), bias is None, is_grad_enabled(), options)
        spans = map(bytes_spanned, (x, weight, tensors[-1]))
        entry = (guard.check, launcher, x.itemsize, *spans)
        shortcuts[key] = (entry, *shortcuts.get(key, ()))[:_MAX_ALIKE]
