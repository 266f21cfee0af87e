"""The gradient formulas. An operation without one refuses arguments that need a gradient."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch

from warpwave.arrays.torch_internals import no_autocast

# A call's arguments by name, with `device` and `variant`.
Arguments = dict[str, Any]


class Gradient(NamedTuple):
    # Takes the arguments, the result or None, its gradient and the names of the inputs that need
    # one. Returns their gradients.
    backward: Callable[[Arguments, Any, torch.Tensor, Collection[str]], dict[str, torch.Tensor]]
    needs_result: Callable[[Arguments], bool]


def _linear(
    arguments: Arguments, result: Any, grad: torch.Tensor, needed: Collection[str]
) -> dict[str, torch.Tensor]:
    x, weight, bias, activation = (arguments[n] for n in ("x", "weight", "bias", "activation"))
    m, n, k = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1]), x.shape[-1]
    # A variant of one problem need not fit the transposed ones.
    variant = arguments["variant"]
    placement = arguments["device"], variant if variant in (None, "vendor") else "own"
    linear = torch.ops.warpwave.linear.default
    # A gradient of another type would lose range or precision as the operands' type.
    accumulator_type = torch.promote_types(x.dtype, torch.float32)
    working_type = x.dtype if grad.dtype == x.dtype else accumulator_type
    if activation == "relu":
        grad = grad.masked_fill(result <= 0, 0)
    elif activation:
        # The forward pass never stores its accumulators, so recompute them.
        accumulators = linear(x, weight, bias, None, accumulator_type, *placement)
        grad = grad * _slope(activation, accumulators)
    grad = grad.reshape(m, n)

    def matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if working_type == x.dtype:
            return linear(left, right.t(), None, None, None, *placement)
        with no_autocast():
            return (left @ right.float()).to(x.dtype)

    grads, rounded = {}, grad.to(working_type)
    if "x" in needed:
        grads["x"] = matmul(rounded, weight.reshape(n, k)).reshape(x.shape)
    if "weight" in needed:
        grads["weight"] = matmul(rounded.t(), x.reshape(m, k)).reshape(weight.shape)
    if "bias" in needed:
        grads["bias"] = grad.sum(0, dtype=accumulator_type).sum_to_size(bias.shape).to(bias.dtype)
    return grads


def _slope(activation: str, values: torch.Tensor) -> torch.Tensor:
    if activation in ("gelu", "gelu_tanh"):
        form = "none" if activation == "gelu" else "tanh"
        return torch.ops.aten.gelu_backward(torch.ones_like(values), values, approximate=form)
    # Spelt out, because aten.silu_backward has no derivative of its own.
    sigmoid = values.sigmoid()
    return sigmoid * (1 + values * (1 - sigmoid))


GRADIENTS = {"linear": Gradient(_linear, lambda arguments: arguments["activation"] == "relu")}
