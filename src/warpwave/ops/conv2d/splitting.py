"""What the families share that split K among blocks: the partial sums, and their reduction."""

from pathlib import Path

from warpwave.core import Cost, Plan, Target, ceil_div
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.streaming import launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.digits import radix
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem, in_layout

_SOURCE = Path(__file__).with_name("reduce.cl")
_THREADS = 256  # as in that file
_MAX_PARTIALS = 2**26


def has_room(split_k: int, problem: Conv2dProblem) -> bool:
    return split_k == 1 or split_k * problem.M * problem.filters <= _MAX_PARTIALS


def partials_of(split_k: int, problem: Conv2dProblem, channels_last: bool) -> Operand:
    shape = split_k * problem.images, problem.filters, *problem.out_sides
    return Operand("partials", in_layout(shape, "float32", channels_last))


def reduction(split_k: int, operands: Operands, channels_last: bool, target: Target) -> Plan:
    problem, size = operands.problem, operands.out.tensor.size
    parts = packed_struct(
        _SOURCE,
        "Parts",
        filters=radix(problem.filters),
        height=radix(problem.out_sides.y),
        width=radix(problem.out_sides.x),
        size=size,
        split_k=split_k,
    )
    kernel = operands.general_kernel(_SOURCE.name, CHANNELS_LAST=channels_last)
    partials = partials_of(split_k, problem, channels_last).pointer
    arguments = (partials, *operands.arguments[2:], parts)
    return launched(kernel, ceil_div(size, _THREADS), _THREADS, target, *arguments)


def reduction_cost(split_k: int, problem: Conv2dProblem, target: Target) -> Cost:
    serial = {
        "start": costs.start_us(target),
        "latency": 0.3 * ceil_div(split_k, 8),
        "partials": costs.l2_us(8 * split_k * problem.M * problem.filters, target),
    }
    return Cost("conv_reduce", serial)
