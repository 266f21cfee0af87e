"""What the families of `conv2d` for tensor cores share: operands with their channels last."""

import math
from abc import abstractmethod
from dataclasses import replace

from warpwave.core import Plan, Target, Tensor, Tensors, Variant, round_up
from warpwave.ops.common.axes import Access, Operand, access
from warpwave.ops.common.repack import repack
from warpwave.ops.common.streaming import passes_us
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import CHANNELS_LAST, Conv2dProblem, in_layout
from warpwave.ops.gemm.layouts import VECTOR, as_matrix
from warpwave.ops.gemm.problem import NARROW_TYPES
from warpwave.ops.transpose.variants import strided_copy


class ChannelsLast(Variant[Conv2dProblem]):
    """Operands in another layout are copied to channels-last and back."""

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return problem.dtype in NARROW_TYPES

    @abstractmethod
    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        """Channels lie in whole vectors and filters are dense. `result` has a row for a pixel."""

    @abstractmethod
    def convolve_time(self, problem: Conv2dProblem, target: Target) -> float: ...

    @abstractmethod
    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        """Whether the kernel can address an image with these strides."""

    def estimate(self, problem: Conv2dProblem, target: Target) -> float:
        time = self.convolve_time(problem, target)
        if problem.layout != "nhwc" or problem.group_channels % VECTOR:
            time += passes_us(2, 2 * padded_elements(problem), 256, target)
        if problem.layout != "nhwc":
            time += passes_us(2, 2 * problem.M * problem.filters, 256, target)
        return time

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        given, before, after = Operands.of(problem, tensors), Plan(()), Plan(())
        x, weight, out = given.x, given.weight, given.out
        is_whole = problem.group_channels % VECTOR == 0
        if not (is_whole and _has_vectors(x.tensor) and self.reaches(x.tensor, problem)):
            before, x = _in_vectors(x, problem.groups, target)
        rows = in_layout(weight.tensor.shape, problem.dtype, True).broadcast_to(weight.tensor.shape)
        if not is_whole or weight.tensor != rows:
            copy, weight = _in_vectors(weight, 1, target)
            before += copy
        result = as_matrix(out.tensor.permuted(CHANNELS_LAST))
        if result is None or result.strides[1] != 1:
            out = Operand("packed_out", in_layout(out.tensor.shape, problem.dtype, True))
            after = out.as_scratch + strided_copy(out, given.out, target)
            result = Tensor.dense((problem.M, problem.filters), problem.dtype)
        out = Operand(out.name, replace(out.tensor, strides=(0, 1, 0, result.strides[0])))
        operands = replace(given, x=x, weight=weight, out=out)
        return before + self.convolve(operands, result, target) + after


def padded_sides(problem: Conv2dProblem) -> tuple[int, ...]:
    return (
        problem.images,
        problem.height + 2 * problem.margin.y,
        problem.width + 2 * problem.margin.x,
    )


def padded_elements(problem: Conv2dProblem) -> int:
    channels = problem.groups * round_up(problem.group_channels, VECTOR)
    return channels * math.prod(padded_sides(problem))


def _has_vectors(x: Tensor) -> bool:
    image, channel, *pixel = x.strides
    return access(x, VECTOR, channel, (image, *pixel)) == Access.ALIGNED


def _in_vectors(operand: Operand, groups: int, target: Target) -> tuple[Plan, Operand]:
    """A channels-last copy, in which zeros fill each group's channels up to whole vectors."""
    (items, channels, height, width), (item, step, *pixel) = (
        operand.tensor.shape,
        operand.tensor.strides,
    )
    own, padded = channels // groups, round_up(channels // groups, VECTOR)
    stored = in_layout((items, groups * padded, height, width), operand.tensor.dtype, True)
    copy = Operand(f"packed_{operand.name}", stored)
    if own == padded:
        return copy.as_scratch + strided_copy(operand, copy, target), copy
    outer = (items, height, width, groups)
    source = replace(operand.tensor, shape=(*outer, own), strides=(item, *pixel, own * step, step))
    destination = Tensor.dense((*outer, padded), stored.dtype)
    return copy.as_scratch + repack((operand.name, source), (copy.name, destination), target), copy
