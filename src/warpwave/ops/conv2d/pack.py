"""Copies 16-bit operands to channels-last, with each group's channels in whole vectors."""

from dataclasses import replace
from pathlib import Path

from warpwave.core import NULL, Argument, Cost, Int32, Plan, Target, ceil_div, round_up
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.streaming import MAX_BLOCKS, launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.digits import radix
from warpwave.ops.conv2d.operands import Operands, named_strides
from warpwave.ops.conv2d.problem import Conv2dProblem, in_layout
from warpwave.ops.gemm.layouts import VECTOR

_SOURCE = Path(__file__).with_suffix(".cl")
_THREADS = 128  # as in pack.cl
# From planes, a warp reads runs of 16 pixels and writes whole sectors of two vectors.
_PLANAR_LANES = 2


def fits(problem: Conv2dProblem) -> bool:
    image, filter_ = _threads(problem)
    blocks = problem.images * (image // _THREADS + 1) + problem.filters * (filter_ // _THREADS + 1)
    return max(image, filter_) < 2**31 - _THREADS and blocks <= MAX_BLOCKS


def cost(problem: Conv2dProblem, target: Target) -> Cost:
    image, filter_ = _threads(problem)
    serial = {
        "start": 2,
        "image": costs.memory_us(32 * problem.images * image, target),
        "filters": costs.memory_us(32 * problem.filters * filter_, target),
    }
    return Cost("conv_pack", serial)


def packed(
    operands: Operands, target: Target, *, copies_x: bool, copies_weight: bool
) -> tuple[Plan, Operands]:
    """The one launch that copies them, and the operands after it."""
    plan, blocks, used = Plan(()), [], []
    arguments: list[Argument] = []
    jobs = ((operands.x, operands.problem.groups, copies_x), (operands.weight, 1, copies_weight))
    for operand, groups, is_copied in jobs:
        source = operand.tensor
        (items, _, height, width), own = source.shape, source.shape[1] // groups
        vectors = groups * ceil_div(own, VECTOR)
        stored = in_layout((items, vectors * VECTOR, height, width), source.dtype, True)
        copy = Operand(f"packed_{operand.name}", stored)
        lanes = (vectors if source.strides[1] == 1 else min(vectors, _PLANAR_LANES)) or 1
        item_blocks = ceil_div(round_up(vectors, lanes) * height * width, _THREADS)
        sizes = {"item_blocks": item_blocks, "lanes": lanes, "width": width, "height": height}
        described = packed_struct(
            _SOURCE,
            "Source",
            strides=named_strides(source),
            **{name: radix(size or 1) for name, size in sizes.items()},
            group_vectors=radix(vectors // groups or 1),
            channels=own,
            vectors=vectors,
        )
        arguments += [operand.pointer, copy.pointer if is_copied else NULL, described]
        blocks.append(items * item_blocks * is_copied)
        used.append(copy if is_copied else operand)
        plan += copy.as_scratch if is_copied else Plan(())
    kernel = operands.general_kernel(_SOURCE.name, HAS_BIAS=False)
    plan += launched(kernel, sum(blocks), _THREADS, target, *arguments, Int32(blocks[0]))
    return plan, replace(operands, x=used[0], weight=used[1])


def _threads(problem: Conv2dProblem) -> tuple[int, int]:
    """The most that an image and a filter need."""
    vectors = ceil_div(problem.group_channels, VECTOR)
    pixel = round_up(problem.groups * vectors, _PLANAR_LANES)
    return problem.height * problem.width * pixel, problem.taps * round_up(vectors, _PLANAR_LANES)
