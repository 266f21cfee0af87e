"""The family of `conv2d` for the tensor cores of NVIDIA's sm_80 and newer."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.model import Int32, Plan, Target, Tensor, Tensors, Variant, choice, round_up
from warpwave.model.problem import Pair
from warpwave.ops.axes import Access, Operand, access
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import CHANNELS_LAST, Conv2dProblem, in_layout
from warpwave.ops.gemm.problem import GemmProblem
from warpwave.ops.product.mma import MmaTiled
from warpwave.ops.product.problem import NARROW_TYPES, VECTOR, as_matrix
from warpwave.ops.repack import repack
from warpwave.ops.streaming import launched, passes_us
from warpwave.ops.transpose.variants import strided_copy

# What an `Origin` of mma.cu holds.
_MAX_WINDOW, _MAX_ELEMENTS = 15, 2**31 * VECTOR


class _WideWarps(MmaTiled):
    """With warps of up to 64×64, two blocks of 128×128 have registers on one multiprocessor."""

    @property
    def _warps_across(self) -> int:
        return max(self.n // 64, 2)


@dataclass(frozen=True)
class MmaImplicit(Variant[Conv2dProblem]):
    """The tiles of `MmaTiled`. Operands in another layout are copied to channels-last and back."""

    family: ClassVar[str] = "mma_implicit"

    m: int = choice(64, 128)
    n: int = choice(64, 128, 256)
    stages: int = choice(2, 3, 4)
    cached: int = choice(0, 1)  # whether the image passes through L1

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return MmaTiled.runs_on(target)

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return problem.dtype in NARROW_TYPES

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        for m, n, stages, cached in itertools.product(*cls.space().values()):
            if n < 2 * max(problem.N, 64) and (problem.taps > 1 or not cached):
                yield cls(m, n, stages, cached)

    @property
    def _tiles(self) -> MmaTiled:
        return _WideWarps(self.m, self.n, self.stages)

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        is_small = max(Pair.of(problem.window)) <= _MAX_WINDOW
        is_near = _padded_elements(problem) < _MAX_ELEMENTS
        return is_small and is_near and self._tiles.fits(_padded_product(problem), target)

    def estimate(self, problem: Conv2dProblem, target: Target) -> float:
        time = self._tiles.product_time(_padded_product(problem), target) * (1 - self.cached / 100)
        if problem.layout != "nhwc" or problem.group_channels % VECTOR:
            time += passes_us(2, 2 * _padded_elements(problem), 256, target)
        if problem.layout != "nhwc":
            time += passes_us(2, 2 * problem.M * problem.filters, 256, target)
        return time

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        given, before, after = Operands.of(problem, tensors), Plan(()), Plan(())
        x, weight, out = given.x, given.weight, given.out
        is_whole = problem.group_channels % VECTOR == 0
        if not (is_whole and _has_vectors(x.tensor, problem)):
            before, x = _in_vectors(x, problem.groups, target)
        rows = in_layout(weight.tensor.shape, problem.dtype, True).broadcast_to(weight.tensor.shape)
        if not is_whole or weight.tensor != rows:
            copy, weight = _in_vectors(weight, 1, target)
            before += copy
        matrix = as_matrix(out.tensor.permuted(CHANNELS_LAST))
        if matrix is None or matrix.strides[1] != 1:
            out = Operand("packed_out", in_layout(out.tensor.shape, problem.dtype, True))
            after = out.as_scratch + strided_copy(out, given.out, target)
            matrix = Tensor.dense((problem.M, problem.filters), problem.dtype)
        pitch = matrix.strides[0]
        has_pairs = (
            access(matrix, 2, 1, (pitch, problem.N * (problem.groups > 1))) == Access.ALIGNED
        )
        out = Operand(out.name, replace(out.tensor, strides=(0, 1, 0, pitch)))
        operands, tiles = replace(given, x=x, weight=weight, out=out), self._tiles
        kernel = operands.kernel("mma.cu", THROUGH_L1=self.cached, **tiles.macros)
        geometry = (tiles.blocks(problem), tiles.threads)
        arguments = (*operands.arguments, Int32(has_pairs))
        return (
            before
            + launched(kernel, *geometry, target, *arguments, shared=tiles.shared_bytes)
            + after
        )


def _padded_product(problem: Conv2dProblem) -> GemmProblem:
    terms = problem.taps * round_up(problem.group_channels, VECTOR)
    return GemmProblem(problem.M, problem.N, terms, problem.dtype, batch=problem.groups)


def _padded_sides(problem: Conv2dProblem) -> tuple[int, ...]:
    return (
        problem.images,
        problem.height + 2 * problem.margin.y,
        problem.width + 2 * problem.margin.x,
    )


def _padded_elements(problem: Conv2dProblem) -> int:
    channels = problem.groups * round_up(problem.group_channels, VECTOR)
    return channels * math.prod(_padded_sides(problem))


def _has_vectors(x: Tensor, problem: Conv2dProblem) -> bool:
    image, channel, *pixel = x.strides
    axes = zip(_padded_sides(problem), (image, *pixel), strict=True)
    is_near = sum(side * abs(stride) for side, stride in axes) < _MAX_ELEMENTS
    return is_near and access(x, VECTOR, channel, (image, *pixel)) == Access.ALIGNED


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
