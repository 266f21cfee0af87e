"""Casts operands as autocast does for `F.linear`."""

from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from warpwave.arrays.torch_internals import is_any_autocast_enabled
from warpwave.core import Arrays
from warpwave.ops import AnyOp


def autocast_type(tensor: torch.Tensor, device: torch.device | None = None) -> torch.dtype:
    dtype = tensor.dtype
    # fp8 values are codes, which mean nothing without their scales.
    if is_any_autocast_enabled() and dtype.is_floating_point and dtype.itemsize in (2, 4):
        kind = (tensor.device if device is None else device).type
        if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
            return torch.get_autocast_dtype(kind)
    return dtype


def cast_inputs(op: AnyOp, arrays: Arrays) -> Arrays:
    if not is_any_autocast_enabled():
        return arrays
    pairs = zip(op.signature.inputs, arrays, strict=True)
    return tuple([cast(a) if a is not None and one.follows_autocast else a for one, a in pairs])


def cast(tensor: torch.Tensor) -> Any:
    dtype = autocast_type(tensor)
    if dtype == tensor.dtype:
        return tensor
    if tensor.is_cuda and type(tensor) is torch.nn.Parameter and not is_dynamo_compiling():
        # Autocast keeps the cast of a weight until its region ends, but only for its own
        # operators. This one among them returns its operand.
        tensor = torch.einsum("...->...", tensor)
    return tensor.to(dtype)
