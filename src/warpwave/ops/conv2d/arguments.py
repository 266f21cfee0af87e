"""How the arguments of a call become a problem of `conv2d`."""

import operator
from typing import Any

from warpwave.core import (
    Options,
    Tensor,
    Tensors,
)
from warpwave.core.arguments import is_whole
from warpwave.core.kinds import Kind
from warpwave.core.problem import Pair
from warpwave.core.tensor import require_dtype_in, require_dtype_of
from warpwave.ops.conv2d.problem import CONV_TYPES, Conv2dProblem, in_layout, pixel_stride


def _pair(name: str, value: Any) -> tuple[int, int]:
    """One whole number or two, as PyTorch takes them."""
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    if len(numbers) not in (1, 2) or not all(map(is_whole, numbers)):
        raise TypeError(f"{name}={value!r}: expected a whole number or a pair of them")
    if min(numbers) < 0:
        raise ValueError(f"{name}={value!r}: expected no negative number")
    return operator.index(numbers[0]), operator.index(numbers[-1])


def _padding(name: str, value: Any) -> tuple[int, int] | str:
    if not isinstance(value, str):
        return _pair(name, value)
    if value not in ("same", "valid"):
        raise ValueError(f"{name}={value!r}: expected 'same', 'valid', a number or a pair")
    return (0, 0) if value == "valid" else value


PAIR = Kind(_pair, ("int[2]",))
PADDING = Kind(_padding, ("int[2]", "str"))


def batched(tensor: Tensor) -> Tensor:
    return tensor.with_axis(-4) if len(tensor.shape) == 3 else tensor


def result(tensors: Tensors, options: Options) -> Tensor:
    x, (filters, _, *window) = batched(tensors["x"]), tensors["weight"].shape
    sides = list(x.shape[2:])
    for axis in () if options.padding == "same" else (0, 1):
        reach = (window[axis] - 1) * options.dilation[axis] + 1
        sides[axis] = (sides[axis] + 2 * options.padding[axis] - reach) // options.stride[axis] + 1
    images = in_layout((x.shape[0], filters, *sides), x.dtype, _has_channels_last(x))
    return images.trailing(len(tensors["x"].shape))


def describe(tensors: Tensors, options: Options) -> Conv2dProblem:
    _require_operands(tensors, options.groups)
    x, (filters, _, *window) = batched(tensors["x"]), tensors["weight"].shape
    channels_last = _has_channels_last(x)
    layout = "nhwc" if channels_last else "nchw"
    planes = (batched(tensors[name]) for name in ("x", "out") if name in tensors)
    if not channels_last and any(pixel_stride(one) is None for one in planes):
        layout = "strided"
    pairs = (window, options.stride, options.padding, options.dilation)
    settings = (*(p if p == "same" else str(Pair(*p)) for p in pairs), options.groups)
    return Conv2dProblem(*x.shape, filters, *settings, x.dtype, layout, "bias" in tensors)  # type: ignore[call-arg,arg-type]


def _has_channels_last(x: Tensor) -> bool:
    steps = [
        abs(stride) for side, stride in zip(x.shape[2:], x.strides[2:], strict=True) if side > 1
    ]
    if x.shape[1] == 1:  # only PyTorch keeps the stride of such an axis
        return bool(steps) and x.strides[1] == 1
    # Innermost first: symbolic strides then compare without a guard on the sizes.
    return all(abs(x.strides[1]) < step for step in reversed(steps))


def _require_operands(tensors: Tensors, groups: int) -> None:
    x, weight, bias = tensors["x"], tensors["weight"], tensors.get("bias")
    require_dtype_in("x", x, CONV_TYPES)
    require_dtype_of("x", tensors, "weight", "bias")
    if len(x.shape) not in (3, 4):
        raise ValueError(f"x has shape {x.shape}: expected (N, C, H, W) or (C, H, W)")
    if len(weight.shape) != 4:
        raise ValueError(f"weight has shape {weight.shape}: expected (filters, C / groups, H, W)")
    if x.shape[-3] != weight.shape[1] * groups:
        raise ValueError(
            f"x has shape {x.shape}, but weight of shape {weight.shape} with groups={groups}"
            f" needs {weight.shape[1] * groups} channels"
        )
    if bias and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {bias.shape}: expected {weight.shape[:1]}")
