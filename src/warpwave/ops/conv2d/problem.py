"""The problem of `conv2d`, which is also a GEMM for each group."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import FieldError, Tensor, Tensors
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import Pair, field, parse_choice, parse_flag, parse_pair, parse_size
from warpwave.ops.gemm.epilogue import Epilogue
from warpwave.ops.gemm.layouts import one_stride
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm, GemmBased, Operand

CONV_TYPES = (*NARROW_TYPES, "float32")
# "strided" is for planes whose rows leave gaps.
LAYOUTS = ("nchw", "nhwc", "strided")
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)  # each undoes the other


def _parse_padding(value: object) -> str:
    text = str(value).strip().lower()
    return text if text == "same" else parse_pair(0 if text == "valid" else value)


@dataclass(frozen=True)
class Conv2dProblem(GemmBased):
    """A row of the GEMM is a pixel of the result, and a column is a filter.

    A 1×1 convolution of planes is a GEMM for each image, with the filters as its rows.
    """

    op: ClassVar[str] = "conv2d"

    images: int = field(parse_size)
    channels: int = field(parse_size)
    height: int = field(parse_size)
    width: int = field(parse_size)
    filters: int = field(parse_size)
    window: str = field(parse_pair, "1x1")
    stride: str = field(parse_pair, "1x1")
    padding: str = field(_parse_padding, "0x0")  # "same" only where it is more at the far end
    dilation: str = field(parse_pair, "1x1")
    groups: int = field(parse_size, 1)
    dtype: str = field(dtype_name, "float32")
    layout: str = field(parse_choice(*LAYOUTS), "nchw")
    bias: bool = field(parse_flag, False)

    def __post_init__(self) -> None:
        for name in ("window", "stride", "dilation"):
            if not min(Pair.of(getattr(self, name))):
                raise FieldError(name, getattr(self, name), "expected 1 or more along each axis")
        if self.channels % self.groups or self.filters % self.groups:
            reason = f"it must divide the {self.channels} channels and the {self.filters} filters"
            raise FieldError("groups", self.groups, reason)
        if self.padding == "same" and self.stride != "1x1":
            raise FieldError("padding", "same", "it needs a stride of 1")
        if self.padding == "same" and all(reach % 2 for reach in self.reach):
            object.__setattr__(self, "padding", str(self.margin))
        if min(self.out_sides) < 1:
            reason = f"it spans {self.reach}, and the image is {self.height}x{self.width}"
            raise FieldError("window", self.window, f"{reason} with a padding of {self.padding}")

    @property
    def reach(self) -> Pair:
        """The pixels that a dilated window spans."""
        pairs = zip(Pair.of(self.window), Pair.of(self.dilation), strict=True)
        return Pair(*((side - 1) * dilation + 1 for side, dilation in pairs))

    @property
    def margin(self) -> Pair:
        """The zeros above and left of the image."""
        if self.padding == "same":
            return Pair(*((reach - 1) // 2 for reach in self.reach))
        return Pair.of(self.padding)

    @property
    def out_sides(self) -> Pair:
        sides = Pair(self.height, self.width)
        if self.padding == "same":
            return sides
        axes = zip(sides, self.margin, self.reach, Pair.of(self.stride), strict=True)
        return Pair(*((side + 2 * pad - reach) // stride + 1 for side, pad, reach, stride in axes))

    @property
    def taps(self) -> int:
        window = Pair.of(self.window)
        return window.y * window.x

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def is_pointwise(self) -> bool:
        """Whether the kernels of `gemm` can read it as it lies."""
        settings = (self.window, self.stride, self.padding, self.groups)
        return settings == ("1x1", "1x1", "0x0", 1) and self.layout != "strided"

    @property
    def _is_by_image(self) -> bool:
        return self.is_pointwise and self.layout == "nchw"

    @property
    def _has_rows_of_filters(self) -> bool:
        # The 16-bit kernels add a bias only along a row.
        return self._is_by_image and not (self.bias and self.dtype in NARROW_TYPES)

    @property
    def _pixels(self) -> int:
        return (1 if self._is_by_image else self.images) * self.out_sides.y * self.out_sides.x

    @property
    def M(self) -> int:
        return self.filters if self._has_rows_of_filters else self._pixels

    @property
    def N(self) -> int:
        return self._pixels if self._has_rows_of_filters else self.filters // self.groups

    @property
    def K(self) -> int:
        return self.group_channels * self.taps

    @property
    def batch(self) -> int:
        return self.images if self._is_by_image else self.groups

    @functools.cached_property
    def gemm(self) -> Gemm:
        """Unless it `is_pointwise`, this is an implicit GEMM, whose A is never in memory."""
        x = Operand("x", self.dtype, "columns" if self._is_by_image else "rows")
        weight = Operand("weight", self.dtype)
        a, b = (weight, x) if self._has_rows_of_filters else (x, weight)
        epilogue = Epilogue(bias="bias", bias_per_row=a is weight) if self.bias else Epilogue()
        return Gemm(self.M, self.N, self.K, a, b, self.dtype, epilogue, self.batch)

    def views(self, tensors: Tensors) -> Tensors:
        """Unless it `is_pointwise`, its own families take the images and filters as they are."""
        if not self.is_pointwise:
            return tensors
        x, out = (tensors[name].permuted(CHANNELS_LAST) for name in ("x", "out"))
        weight = tensors["weight"].permuted((2, 3, 0, 1)).trailing(2)
        bias = {"bias": tensors["bias"]} if self.bias else {}
        if self._is_by_image:
            x, out = (_by_pixels(one).trailing(2 + (self.batch > 1)) for one in (x, out))
            weight = weight.broadcast_to((*x.shape[:-2], *weight.shape))
        if self._has_rows_of_filters:
            return {"a": weight, "b": x, "out": out.transposed(), **bias}
        return {"a": x, "b": weight, "out": out, **bias}


def pixel_stride(planes: Tensor) -> int | None:
    """The one that steps through a whole plane of (N, C, H, W), if one does."""
    return one_stride(planes.shape[2:], planes.strides[2:], 1)


def in_layout(shape: tuple[int, ...], dtype: str, channels_last: bool) -> Tensor:
    """A dense (N, C, H, W)."""
    if not channels_last:
        return Tensor.dense(shape, dtype)
    stored = Tensor.dense(tuple(shape[axis] for axis in CHANNELS_LAST), dtype)
    return stored.permuted(CHANNELS_FIRST)


def _by_pixels(tensor: Tensor) -> Tensor:
    """(N, H, W, C) as (N, H × W, C)."""
    (images, height, width, channels), strides = tensor.shape, tensor.strides
    step = pixel_stride(tensor.permuted(CHANNELS_FIRST))
    assert step is not None
    shape = (images, height * width, channels)
    return replace(tensor, shape=shape, strides=(strides[0], step, strides[3]))
