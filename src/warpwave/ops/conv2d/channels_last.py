"""What the families of `conv2d` for tensor cores share: operands with their channels last."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from warpwave.core import Cost, Plan, Target, Tensor, Tensors, Variant, round_up
from warpwave.ops.common.axes import Access, Operand
from warpwave.ops.conv2d import costs, pack
from warpwave.ops.conv2d.operands import Operands, channel_access
from warpwave.ops.conv2d.problem import CHANNELS_LAST, Conv2dProblem, in_layout
from warpwave.ops.gemm.layouts import VECTOR, as_matrix
from warpwave.ops.gemm.problem import NARROW_TYPES
from warpwave.ops.transpose.variants import strided_copy


class ChannelsLast(Variant[Conv2dProblem]):
    """Operands in another layout are copied to channels-last and back."""

    # Whether the kernel can write a dense NCHW result itself.
    stores_planes: ClassVar[bool] = False

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return problem.dtype in NARROW_TYPES and pack.fits(problem)

    @abstractmethod
    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        """Channels lie in whole vectors and filters are dense. `result` has a row for a pixel.

        Where the family `stores_planes`, its columns may lie a plane apart.
        """

    @abstractmethod
    def convolve_cost(self, problem: Conv2dProblem, target: Target) -> Cost: ...

    @abstractmethod
    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        """Whether the kernel can address an image with these strides."""

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        launches, is_last = [self.convolve_cost(problem, target)], problem.layout == "nhwc"
        if not is_last or problem.group_channels % VECTOR:
            launches.insert(0, pack.cost(problem, target))
        if not (is_last or self.stores_planes):
            traffic = costs.memory_us(4 * problem.M * problem.filters, target)
            launches.append(Cost("conv_to_planes", {"start": 2, "memory": traffic}))
        return launches

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        return self._with_copies(Operands.of(problem, tensors), target)

    def _with_copies(self, given: Operands, target: Target) -> Plan:
        problem, x, weight = given.problem, given.x.tensor, given.weight.tensor
        out, after = given.out, Plan(())
        is_whole = problem.group_channels % VECTOR == 0
        has_vectors = is_whole and channel_access(x, VECTOR) == Access.ALIGNED
        before, packed = pack.packed(
            given,
            target,
            copies_x=not (has_vectors and self.reaches(x, problem)),
            copies_weight=not (is_whole and weight == _dense(weight, True)),
        )
        result = as_matrix(out.tensor.permuted(CHANNELS_LAST))
        if result is None or result.strides[1] != 1:
            result = Tensor.dense((problem.M, problem.filters), problem.dtype)
            plane = math.prod(problem.out_sides)
            is_planar = plane > 1 and out.tensor.strides == _dense(out.tensor, False).strides
            if self.stores_planes and is_planar:
                result = replace(result, strides=(1, plane))
            else:
                out = Operand("packed_out", in_layout(out.tensor.shape, problem.dtype, True))
                after = out.as_scratch + strided_copy(out, given.out, target)
        out = Operand(out.name, replace(out.tensor, strides=(0, 1, 0, result.strides[0])))
        return before + self.convolve(replace(packed, out=out), result, target) + after


def _dense(like: Tensor, channels_last: bool) -> Tensor:
    return in_layout(like.shape, like.dtype, channels_last).broadcast_to(like.shape)


def padded_sides(problem: Conv2dProblem) -> tuple[int, ...]:
    return (
        problem.images,
        problem.height + 2 * problem.margin.y,
        problem.width + 2 * problem.margin.x,
    )


def padded_elements(problem: Conv2dProblem) -> int:
    channels = problem.groups * round_up(problem.group_channels, VECTOR)
    return channels * math.prod(padded_sides(problem))
