"""How the arguments of a call become a problem of `conv2d`."""

import operator
from typing import Any

from warpwave.core import Tensor, Tensors
from warpwave.core.arguments import is_whole
from warpwave.core.problem import Pair
from warpwave.core.tensor import require_dtype_of
from warpwave.ops.conv2d.problem import CONV_TYPES, Conv2dProblem, in_layout, pixel_stride


def pair_text(name: str, value: Any) -> str:
    """One whole number or two, as PyTorch takes them."""
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    if len(numbers) not in (1, 2) or not all(map(is_whole, numbers)):
        raise TypeError(f"{name}={value!r}: expected a whole number or a pair of them")
    if min(numbers) < 0:
        raise ValueError(f"{name}={value!r}: expected no negative number")
    return str(Pair(operator.index(numbers[0]), operator.index(numbers[-1])))


def padding_text(padding: Any) -> str:
    if not isinstance(padding, str):
        return pair_text("padding", padding)
    if padding not in ("same", "valid"):
        raise ValueError(f"padding={padding!r}: expected 'same', 'valid', a number or a pair")
    return "0x0" if padding == "valid" else padding


def batched(tensor: Tensor) -> Tensor:
    return tensor.with_axis(-4) if len(tensor.shape) == 3 else tensor


def describe(
    tensors: Tensors, stride: str, padding: str, dilation: str, groups: int
) -> tuple[Conv2dProblem, Tensor]:
    _require_operands(tensors, groups)
    x, (filters, _, *window) = batched(tensors["x"]), tensors["weight"].shape
    channels_last = _has_channels_last(x)
    layout = "nhwc" if channels_last else "nchw"
    planes = (batched(tensors[name]) for name in ("x", "out") if name in tensors)
    if not channels_last and any(pixel_stride(one) is None for one in planes):
        layout = "strided"
    settings = (str(Pair(*window)), stride, padding, dilation, groups)
    problem = Conv2dProblem(*x.shape, filters, *settings, x.dtype, layout, "bias" in tensors)  # type: ignore[call-arg,arg-type]
    result = in_layout((problem.images, filters, *problem.out_sides), x.dtype, channels_last)
    return problem, result.trailing(len(tensors["x"].shape))


def _has_channels_last(x: Tensor) -> bool:
    steps = [
        abs(stride) for side, stride in zip(x.shape[2:], x.strides[2:], strict=True) if side > 1
    ]
    if x.shape[1] == 1:  # only PyTorch keeps the stride of such an axis
        return bool(steps) and x.strides[1] == 1
    return abs(x.strides[1]) < min(steps) if steps else True


def _require_operands(tensors: Tensors, groups: int) -> None:
    if "weight" not in tensors:
        raise TypeError("weight=None: expected an array")
    x, weight, bias = tensors["x"], tensors["weight"], tensors.get("bias")
    if x.dtype not in CONV_TYPES:
        raise TypeError(f"x has dtype {x.dtype}: conv2d takes {', '.join(CONV_TYPES)}")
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
