"""`linear` as an operator, for autograd, the compiler and tensor subclasses."""

import math
from typing import Any

import torch

from warpwave.core import Tensor
from warpwave.core.dtypes import dtype_name
from warpwave.ops import LINEAR
from warpwave.runtime import dispatch
from warpwave.torch import shortcuts

_NAME = "warpwave::linear"

torch.library.define(
    _NAME,
    "(Tensor x, Tensor weight, Tensor? bias=None, str? activation=None,"
    " ScalarType? out_dtype=None, str? device=None, str? variant=None) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
linear_operator = torch.ops.warpwave.linear.default


def _run(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> torch.Tensor:
    # Where PyTorch's own routine serves, autocast would round its float32 steps.
    with torch._C._DisableAutocast():
        options = (activation, out_dtype)
        return dispatch.run(LINEAR, (x, weight, bias), options, None, device, variant)


def _infer(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    *_: str | None,
) -> torch.Tensor:
    given = {n: t for n, t in zip(LINEAR.inputs, (x, weight, bias), strict=True) if t is not None}
    for name, tensor in given.items():
        if tensor.device != x.device:
            raise ValueError(f"x is on the device {x.device} but {name} is on {tensor.device}")
    LINEAR.describe({name: _example(t) for name, t in given.items()}, (activation, out_dtype))
    return x.new_empty((*x.shape[:-1], *weight.shape[:-1]), dtype=out_dtype)


def _example(tensor: torch.Tensor) -> Tensor:
    """With the sizes that are being traced. Comparing the symbols would tie the graph to them."""
    sizes = (size if isinstance(size, int) else size.node.hint for size in tensor.shape)
    return Tensor.dense(tuple(1 if s is None else s for s in sizes), dtype_name(tensor.dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, weight, bias, ctx.activation, _, device, variant = inputs
    # A variant of one problem need not fit the transposed ones.
    ctx.placement = device, variant if variant in (None, "vendor") else "own"
    ctx.save_for_backward(x, weight, bias, output if ctx.activation == "relu" else None)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    x, weight, bias, output = ctx.saved_tensors
    m, n, k = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1]), x.shape[-1]
    # A gradient of another type would lose range or precision as the operands' type.
    sum_type = torch.promote_types(x.dtype, torch.float32)
    working_type = x.dtype if grad.dtype == x.dtype else sum_type
    if ctx.activation == "relu":
        grad = grad.masked_fill(output <= 0, 0)
    elif ctx.activation:
        # The forward pass never stores the sums, so make them again.
        sums = linear_operator(x, weight, bias, None, sum_type, *ctx.placement)
        grad = grad * _slope(ctx.activation, sums)
    grad = grad.reshape(m, n)

    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if working_type == x.dtype:
            return linear_operator(left, right.t(), None, None, None, *ctx.placement)
        with torch._C._DisableAutocast():
            return (left @ right.float()).to(x.dtype)

    needed, rounded = (*ctx.needs_input_grad, False), grad.to(working_type)
    grads: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
    if needed[0]:
        grads[0] = product(rounded, weight.reshape(n, k)).reshape(x.shape)
    if needed[1]:
        grads[1] = product(rounded.t(), x.reshape(m, k)).reshape(weight.shape)
    if needed[2]:
        grads[2] = grad.sum(0, dtype=sum_type).sum_to_size(bias.shape).to(bias.dtype)
    return tuple(grads)


def _slope(activation: str, sums: torch.Tensor) -> torch.Tensor:
    if activation == "gelu":
        return torch.ops.aten.gelu_backward(torch.ones_like(sums), sums)
    # Spelt out, because aten.silu_backward has no derivative of its own.
    sigmoid = sums.sigmoid()
    return sigmoid * (1 + sums * (1 - sigmoid))


class EagerLinear(torch.autograd.Function):  # type: ignore[misc]
    """The operator for plain tensors, at a fraction of its cost to the host."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> torch.Tensor:
        # Here gradients and autocast are off, so the call is like any other on plain tensors.
        x, weight, bias = arrays = inputs[:3]
        options = inputs[3:]
        if not (launcher := shortcuts.find(x, weight, bias, options)):
            launcher = dispatch.launcher_for(LINEAR, arrays, options[:2], None, *options[2:])
            shortcuts.add(x, weight, bias, options, launcher)
        output = launcher(arrays, None)
        _save(ctx, inputs, output)
        return output

    backward = staticmethod(_backward)


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _infer)
torch.library.register_autograd(_NAME, _backward, setup_context=_save)
