"""Sends a call on tensors down the fast path, or to its operator if PyTorch has to see it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import is_grad_enabled

from warpwave.arrays.torch_checks import PLAIN_TYPES, has_tangent, tangent_refusal
from warpwave.arrays.torch_internals import (
    break_graph,
    has_function_mode,
    is_any_autocast_enabled,
    is_observed,
    is_profiling,
    no_autocast,
    no_function_modes,
    profiler_event,
)
from warpwave.core import Arrays
from warpwave.gradients import GRADIENTS
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch, gate
from warpwave.runtime.call import common_library
from warpwave.runtime.drivers import execute
from warpwave.torch import fast_path, flops, gradients
from warpwave.torch.autocast import cast_inputs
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
        if isinstance(value, torch.Tensor):
            needs_gradient = needs_gradient or value.requires_grad
            is_plain = is_plain and type(value) in PLAIN_TYPES and not value.is_meta
    needs_gradient = needs_gradient and is_grad_enabled()
    # The operator keeps a copy of values on the host, which may change before the backward pass.
    if not is_plain or (per_call and needs_gradient and op.name in GRADIENTS):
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
    if needs_gradient and op.name in GRADIENTS:  # the gate refuses the others, and any tangent
        options = op.signature.parse_options(options)
        if reason := _gradient_refusal(op, op.signature.named(arrays, options, ()), out):
            raise ValueError(reason)
        return FastPathFunction.apply((op, options, device, variant), *arrays)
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
            return _into(out, OPERATORS[op.name].overload(*encoded), op)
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
    return _into(out, OPERATORS[op.name].overload(*encoded), op)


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
            if has_tangent(value):
                return tangent_refusal(name, op.name)
            if value.requires_grad and is_grad_enabled():
                if out is not None and op.name in GRADIENTS:
                    return "out= has no gradient, but an argument requires one: use torch.no_grad()"
                if reason := gradients.refusal(op.name, name, arguments):
                    return reason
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


def _into(out: Any, result: Any, op: AnyOp) -> Any:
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
