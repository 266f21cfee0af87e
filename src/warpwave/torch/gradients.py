"""Binds the gradient formulas to autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwave.arrays.torch_checks import gradient_refusal
from warpwave.arrays.torch_internals import reinterpreted
from warpwave.gradients import GRADIENTS, Arguments, Framework, Geometry, Margins
from warpwave.ops.gemm.linear.baselines import activated_by_torch
from warpwave.torch.schema import torch_dtype

_TF32_BITS = -(2**13)  # of a float32: the sign, the exponent and ten bits of the mantissa


class _Unsaved(NamedTuple):
    """What a backward pass knows of a tensor whose values it does not need."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


def refusal(operation: str, name: str, arguments: Arguments) -> str | None:
    """Why this argument has no gradient, if it has none. Dynamo traces this."""
    if operation not in GRADIENTS:
        return gradient_refusal(name, operation)
    gap, wanted = GRADIENTS[operation].gap(name, arguments), arguments.get("dtype")
    if wanted is not None and (dtype := torch_dtype(wanted)) and not dtype.is_floating_point:
        gap = "a result of integers"
    return gap and gradient_refusal(name, operation, gap)


def save(ctx: Any, operation: str, names: Sequence[str], call: Arguments) -> None:
    """`names` are those of the autograd function's arguments. `call` has `device` and `variant`."""
    needed = {name for name, is_so in zip(names, ctx.needs_input_grad, strict=False) if is_so}
    read = GRADIENTS[operation].reads(call, needed)
    saved = [name for name in call if name in read]
    ctx.save_for_backward(*[call[name] for name in saved])
    described = {
        name: _Unsaved(value.shape, value.dtype, value.device)
        for name, value in call.items()
        if isinstance(value, Tensor)
    }
    ctx.call = operation, names, needed, saved, call | described


def differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    operation, names, needed, saved, call = ctx.call
    # A variant of one problem need not fit those of its backward pass.
    device, variant = call["device"], call["variant"]
    fw = _Torch(device and str(device), variant if variant in (None, "vendor") else "own")
    tensors = dict(zip(saved, ctx.saved_tensors, strict=True))
    grads = GRADIENTS[operation].backward(fw, call | tensors, grad, needed)
    # The dispatcher leaves out the last arguments if they are defaults.
    given = names[: len(ctx.needs_input_grad)]
    # A filter's weights may lie on the host.
    return tuple([grads[name].to(call[name].device) if name in needed else None for name in given])


class _Torch(Framework):
    xp, conjugates = torch, True

    def __init__(self, device: str | None, variant: str | None) -> None:
        self._placement = {"device": device, "variant": variant}

    def run(self, operation: str, **arguments: Any) -> Tensor:
        return getattr(torch.ops.warpwave, operation).default(**arguments, **self._placement)

    def cast(self, array: Tensor, dtype: torch.dtype) -> Tensor:
        return array.to(dtype)

    # `jacobian(vectorize=True)` does not take PyTorch's aliases that have NumPy's names.
    def permuted(self, array: Tensor, order: Sequence[int]) -> Tensor:
        return array.permute(order)

    def broadcast(self, array: Tensor, shape: Sequence[int]) -> Tensor:
        return array.expand(shape)

    def joined(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(arrays, axis)

    def zeros(self, like: Any, beside: Tensor) -> Tensor:
        return beside.new_zeros(like.shape, dtype=like.dtype)

    def pad(self, array: Tensor, margins: Margins, value: float = 0) -> Tensor:
        return F.pad(array, (*margins[1], *margins[0]), value=value)

    def add_at(self, array: Tensor, index: tuple[Any, ...], values: Tensor) -> Tensor:
        array[index].add_(values)
        return array

    def activated(self, activation: str | None, values: Tensor) -> Tensor:
        return activated_by_torch(values, activation)

    def through(self, activation: str | None, values: Tensor, grad: Tensor) -> Tensor:
        if activation == "relu":
            return grad.masked_fill(values <= 0, 0)
        if activation == "silu":  # spelt out, because aten.silu_backward has no derivative
            sigmoid = values.sigmoid()
            return grad * sigmoid * (1 + values * (1 - sigmoid))
        if activation:
            form = {"gelu": "none", "gelu_tanh": "tanh"}[activation]
            return torch.ops.aten.gelu_backward(grad, values, approximate=form)
        return grad

    def conv2d_input(self, shape: Any, weight: Tensor, grad: Tensor, geometry: Geometry) -> Tensor:
        routine = torch.nn.grad.conv2d_input
        return _in_float32(lambda *pair: routine(shape, *pair, *geometry), weight, grad)

    def conv2d_weight(self, x: Tensor, shape: Any, grad: Tensor, geometry: Geometry) -> Tensor:
        routine = torch.nn.grad.conv2d_weight
        return _in_float32(lambda x, grad: routine(x, shape, grad, *geometry), x, grad)

    def correlate_weights(self, padded: Tensor, shape: Sequence[int], grad: Tensor) -> Tensor:
        # Row by row, since PyTorch's convolution may copy the image for every tap, or use TF32.
        (rows, columns), height = shape, grad.shape[0]
        windows = (padded[row : row + height].unfold(1, columns, 1) for row in range(rows))
        return torch.stack([(one * grad[..., None]).sum((0, 1)) for one in windows])


def _in_float32(routine: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Gives a bilinear routine of PyTorch's the accuracy of our own convolution."""
    if a.dtype == torch.float32 and _may_use_tf32(a):
        # PyTorch allows cuDNN that by default, and only a switch of the whole process forbids it.
        # Three products of TF32 parts are nearly exact.
        a_high, b_high = _tf32_part(a), _tf32_part(b)
        return routine(a_high, b_high) + (routine(a - a_high, b_high) + routine(a, b - b_high))
    if a.is_cuda:
        return routine(a, b)
    return routine(a.float(), b.float()).to(a.dtype)  # or it may add up a batch in 16 bits


def _tf32_part(tensor: Tensor) -> Tensor:
    return reinterpreted(reinterpreted(tensor, torch.int32) & _TF32_BITS, torch.float32)


def _may_use_tf32(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[no-any-return]
