"""Sends a call on tensors down the fast path, or to its operator if PyTorch has to see it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import is_grad_enabled

from warpwave.arrays.torch_checks import PLAIN_TYPES, gradient_refusal, has_tangent
from warpwave.arrays.torch_internals import (
    break_graph,
    has_function_mode,
    in_forward_mode,
    is_any_autocast_enabled,
    is_observed,
    is_profiling,
    no_autocast,
    no_function_modes,
    profiler_event,
)
from warpwave.core import Arrays
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch, gate
from warpwave.runtime.call import common_library
from warpwave.runtime.drivers import execute
from warpwave.torch import fast_path, flops
from warpwave.torch.autocast import cast_inputs
from warpwave.torch.gradients import GRADIENTS
from warpwave.torch.operators import OPERATORS, FastPathFunction


def route(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
    name: Hashable = None,
) -> Any:
    """For a call that `fast_path.find` did not know. A caller may ask that under its own `name`."""
    is_plain, needs_gradient = not (is_observed() or arrays[0].is_meta), False
    for array in (*arrays, out):
        if type(array) in PLAIN_TYPES:
            needs_gradient = needs_gradient or array.requires_grad
        elif array is not None:
            is_plain = False
    for value in per_call:
        if isinstance(value, torch.Tensor) and (type(value) not in PLAIN_TYPES or value.is_meta):
            is_plain = False
    if not is_plain:
        return _observed_call(op, arrays, options, per_call, out, device, variant)
    if is_any_autocast_enabled() or has_function_mode():
        arrays = cast_inputs(op, arrays)
        # PyTorch's own routine may serve, and must compute in the operands' type.
        with no_autocast(), no_function_modes():
            return route(op, arrays, options, per_call, out, device, variant, name)
    call = op, arrays, options, per_call, out, device, variant, name, needs_gradient
    if is_profiling():  # under the operator's name, but without its cost
        with profiler_event(f"warpwave::{op.name}", [one for one in arrays if one is not None]):
            return _plain_call(*call)
    return _plain_call(*call)


def _plain_call(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
    name: Hashable,
    needs_gradient: bool,
) -> Any:
    if op.name in GRADIENTS and (needs_gradient or in_forward_mode()):  # the gate refuses others
        if (out is not None or in_forward_mode()) and (
            reason := _gradient_refusal(op, op.signature.named(arrays, options, per_call), out)
        ):
            raise ValueError(reason)
        if needs_gradient and is_grad_enabled():
            options = op.signature.parse_options(options)
            return FastPathFunction.apply((op, options, per_call, device, variant), *arrays)
    return fast_path.call(op, arrays, options, per_call, out, device, variant, name)


def traced_call(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
) -> Any:
    """For every call under Dynamo. One that the operator cannot take runs or raises eagerly."""
    reason = _array_refusal(op, arrays, out)
    if reason is None:
        arguments = op.signature.named(cast_inputs(op, arrays), options, per_call)
        encoded, unfit = _encode(op, arguments, device, variant)
        reason = _gradient_refusal(op, arguments, out) or unfit
        if reason is None:
            return _call_operator(op, encoded, out)
    break_graph(reason)
    return torch.compiler.disable(_untraced)(op, arrays, options, per_call, out, device, variant)


def _untraced(op: AnyOp, arrays: Arrays, *rest: Any) -> Any:
    if isinstance(arrays[0], torch.Tensor):
        return route(op, arrays, *rest)
    return execute(dispatch.run, op, arrays, *rest)


def _observed_call(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
) -> Any:
    signature = op.signature
    signature.require_inputs(arrays)
    named = zip((*op.inputs[: len(arrays)], "out"), (*arrays, out), strict=True)
    common_library({name: array for name, array in named if array is not None})
    on_host = [None if isinstance(value, torch.Tensor) else value for value in per_call]
    gate.admit(op.name, signature.per_call_names, on_host)
    per_call = tuple(map(_as_python, per_call))
    arguments = signature.named(cast_inputs(op, arrays), signature.parse_options(options), per_call)
    if reason := _gradient_refusal(op, arguments, out):
        raise ValueError(reason)
    encoded, unfit = _encode(op, arguments, device, variant)
    if unfit:
        raise TypeError(unfit)
    flops.count_in_active_modes()
    return _call_operator(op, encoded, out)


def _as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _array_refusal(op: AnyOp, arrays: Arrays, out: Any) -> str | None:
    for declared, array in zip(op.signature.inputs, arrays, strict=True):
        if not isinstance(array, torch.Tensor) and not (array is None and declared.optional):
            return f"{declared.name} is not a tensor, as torch.ops.warpwave.{op.name} needs"
    return None if out is None or isinstance(out, torch.Tensor) else "out is not a tensor"


def _gradient_refusal(op: AnyOp, arguments: dict[str, Any], out: Any) -> str | None:
    for name, value in (*arguments.items(), ("out", out)):
        if isinstance(value, torch.Tensor):
            is_reverse, is_forward = value.requires_grad and is_grad_enabled(), has_tangent(value)
            if op.name not in GRADIENTS and (is_reverse or is_forward):
                return gradient_refusal(name, op.name)
            if is_forward:
                return f"{name} has a forward-mode tangent: {op.name} has only reverse mode"
            if is_reverse and out is not None:
                return "out= has no gradient, but an argument requires one: use torch.no_grad()"
    return None


def _encode(
    op: AnyOp, arguments: dict[str, Any], device: object, variant: str | None
) -> tuple[list[Any], str | None]:
    """The operator's arguments, and why it cannot take this call, if it cannot."""
    schema = OPERATORS[op.name].schema
    placement = {"device": None if device is None else str(device), "variant": variant}
    encoded, unfit = schema.encode(arguments | placement)
    if unfit is None:
        return encoded, None
    types = " or ".join([slot.type for slot in schema.slots if slot.parameter == unfit])
    return encoded, (
        f"{unfit} does not fit torch.ops.warpwave.{op.name}, which PyTorch needs here:"
        f" expected {types}, written with Python's own numbers"
    )


def _call_operator(op: AnyOp, encoded: list[Any], out: Any) -> Any:
    result = OPERATORS[op.name].overload(*encoded)
    if out is None:
        return result
    # `copy_` alone would broadcast, convert and move.
    if out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}: expected {tuple(result.shape)}")
    if out.dtype != result.dtype:
        remedy = ", or pass out_dtype" if op.signature.has_out_dtype else ""
        raise TypeError(f"out has dtype {out.dtype}: expected {result.dtype}{remedy}")
    if out.device != result.device:
        first = op.signature.inputs[0].name
        raise ValueError(f"{first} is on the device {result.device} but out is on {out.device}")
    return out.copy_(result)
