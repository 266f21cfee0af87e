"""What the families of `conv2d` for sm_90a share: TMA gathers their windows in im2col mode."""

import functools
from dataclasses import replace
from pathlib import Path

from warpwave.core import Im2colMap, Scalar, Target, Tensor, TensorMap, ceil_div, round_up
from warpwave.core.problem import MAX_SIZE, Pair
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d.channels_last import ChannelsLast, padded_elements
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands as GemmOperands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90.family import BLOCK_K, HopperFamily

# The limits of a TMA descriptor: on a stride of windows, on a corner, and on a stride in elements.
_MAX_STRIDE, _MAX_CORNER, _MAX_ELEMENTS = 8, 127, 2**39


class Im2col(ChannelsLast):
    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return HopperFamily.runs_on(target)

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return (
            super().serves(problem)
            and problem.groups == 1
            and max(Pair.of(problem.stride)) <= _MAX_STRIDE
            and max(*problem.margin, *problem.reach) < _MAX_CORNER
            and problem.height * problem.width > 0
            and padded_elements(problem) < _MAX_ELEMENTS
            and problem.taps * round_up(problem.channels, BLOCK_K) <= MAX_SIZE
        )

    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        axes = zip(x.shape, x.strides, strict=True)
        return all(size == 1 or 0 < stride < _MAX_ELEMENTS for size, stride in axes)


def gemm_operands(operands: Operands, result: Tensor) -> GemmOperands:
    gemm = padded_gemm(operands.problem)
    a, b = (Matrix(one.name, gemm.dtype, gemm.K, 1) for one in (operands.x, operands.weight))
    out = Matrix.of(operands.out.name, result)
    return GemmOperands(gemm, (), a, b, out, bias_stride=operands.bias_stride)


def im2col_params(problem: Conv2dProblem) -> Scalar:
    stride, dilation = Pair.of(problem.stride), Pair.of(problem.dilation)
    return packed_struct(
        Path(__file__).with_suffix(".h"),
        "Im2colParams",
        out_height=problem.out_sides.y,
        out_width=problem.out_sides.x,
        window_width=Pair.of(problem.window).x,
        tap_k_tiles=ceil_div(problem.channels, BLOCK_K),
        top=problem.margin.y,
        left=problem.margin.x,
        stride_y=stride.y,
        stride_x=stride.x,
        dilation_y=dilation.y,
        dilation_x=dilation.x,
    )


@functools.lru_cache(maxsize=16)
def padded_gemm(problem: Conv2dProblem) -> Gemm:
    return replace(problem.gemm, K=problem.taps * round_up(problem.channels, BLOCK_K))


def filter_map(operands: Operands, filters: int) -> TensorMap:
    """The taps have an axis of their own, so that zeros follow the last channel of each."""
    problem, channels = operands.problem, operands.weight.tensor.shape[1]
    return TensorMap(
        operands.weight.name,
        problem.dtype,
        shape=(problem.taps, problem.N, channels),
        strides=(channels, problem.taps * channels),
        box=(1, filters, BLOCK_K),
    )


def image_map(operands: Operands, pixels: int) -> Im2colMap:
    problem, x = operands.problem, operands.x.tensor
    (images, channels, height, width), (image, _, row, pixel) = x.shape, x.strides
    far_margin = problem.margin
    if problem.padding == "same":
        far_margin = Pair(*(reach // 2 for reach in problem.reach))
    return Im2colMap(
        operands.x.name,
        problem.dtype,
        shape=(images, height, width, channels),
        strides=(image or VECTOR, row or VECTOR, pixel or VECTOR),
        box=(pixels, BLOCK_K),
        first=(-problem.margin.y, -problem.margin.x),
        last=(far_margin.y + 1 - problem.reach.y, far_margin.x + 1 - problem.reach.x),
        steps=Pair.of(problem.stride),
    )
