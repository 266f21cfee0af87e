"""The gradient formulas. An operation without one refuses arguments that need a gradient."""

import math
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import torch

from warpwave.arrays.torch_internals import no_autocast
from warpwave.core import Options
from warpwave.ops.gemm.linear.baselines import activated_by_torch

# A call's arguments by name, with `device` and `variant`.
Arguments = dict[str, Any]


class Gradient(NamedTuple):
    # Takes the arguments, the result or None, its gradient and the names of the inputs that need
    # one. Returns their gradients, which autograd converts to the inputs' types.
    backward: Callable[[Arguments, Any, torch.Tensor, Set[str]], dict[str, torch.Tensor]]
    needs_result: Callable[..., bool]  # takes the options and then the inputs
    saved: tuple[str, ...]  # the inputs that `backward` reads


def _rms_norm(
    arguments: Arguments, result: Any, grad: torch.Tensor, needed: Set[str]
) -> dict[str, torch.Tensor]:
    wide = torch.promote_types(arguments["x"].dtype, torch.float32)
    x, weight, grad = (one.to(wide) for one in (arguments["x"], arguments["weight"], grad))
    shrink = (x.square().mean(-1, keepdim=True) + arguments["eps"]).rsqrt()
    unit, weighted = x * shrink, grad * weight
    return {
        "x": shrink * (weighted - unit * (weighted * unit).mean(-1, keepdim=True)),
        "weight": (grad * unit).sum_to_size(weight.shape),
    }


def _normalizing_linear(
    arguments: Arguments, result: Any, grad: torch.Tensor, needed: Set[str]
) -> dict[str, torch.Tensor]:
    x, weight, eps = (arguments[name] for name in ("x", "rms_weight", "rms_eps"))
    if weight is None:
        return _linear(arguments, result, grad, needed)
    normalized = torch.ops.warpwave.rms_norm(x, weight.to(x.dtype), eps, arguments["device"])
    normalized = normalized.to(weight.dtype)
    inner = {"x" if name == "rms_weight" else name for name in needed}
    grads = _linear(arguments | {"x": normalized}, result, grad, inner)
    if "x" in inner:
        outer = _rms_norm({"x": x, "weight": weight, "eps": eps}, None, grads["x"], needed)
        grads |= {"x": outer["x"], "rms_weight": outer["weight"]}
    return grads


def _linear(
    arguments: Arguments, result: Any, grad: torch.Tensor, needed: Set[str]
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
    grads = {"residual": grad}
    if needed == grads.keys():
        return grads
    if result is not None:
        grad = _through("relu", result, grad)
    elif activation or arguments["gated"]:
        # The forward pass never stores its accumulators, so recompute them.
        accumulators = linear(x, weight, bias, None, accumulator_type, *placement)
        if arguments["gated"]:
            gate, up = accumulators.chunk(2, -1)
            to_gate = _through(activation, gate, grad * up)
            grad = torch.cat([to_gate, grad * activated_by_torch(gate, activation)], -1)
        else:
            grad = _through(activation, accumulators, grad)
    grad = grad.reshape(m, n)

    def matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if working_type == x.dtype:
            return linear(left, right.t(), None, None, None, *placement)
        with no_autocast():
            return (left @ right.float()).to(x.dtype)

    rounded = grad.to(working_type)
    if "x" in needed:
        grads["x"] = matmul(rounded, weight.reshape(n, k)).reshape(x.shape)
    if "weight" in needed:
        grads["weight"] = matmul(rounded.t(), x.reshape(m, k)).reshape(weight.shape)
    if "bias" in needed:
        grads["bias"] = grad.sum(0, dtype=accumulator_type).sum_to_size(bias.shape).to(bias.dtype)
    return grads


def _through(activation: str | None, values: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    """The gradient of `values`, given that of their activations."""
    if activation == "relu":
        return grad.masked_fill(values <= 0, 0)
    if activation == "silu":  # spelt out, because aten.silu_backward has no derivative of its own
        sigmoid = values.sigmoid()
        return grad * sigmoid * (1 + values * (1 - sigmoid))
    if activation:
        form = {"gelu": "none", "gelu_tanh": "tanh"}[activation]
        return torch.ops.aten.gelu_backward(grad.to(values.dtype), values, approximate=form)
    return grad


def _ends_in_relu(options: Options, x: Any, weight: Any, bias: Any, residual: Any, _: Any) -> bool:
    return options.activation == "relu" and not options.gated and residual is None


GRADIENTS = {
    "linear": Gradient(_normalizing_linear, _ends_in_relu, ("x", "weight", "bias", "rms_weight")),
    "rms_norm": Gradient(_rms_norm, lambda *_: False, ("x", "weight")),
}
