"""The roofline bound: the least time that a device's bandwidth and peak rate allow."""

from collections.abc import Iterable

from warpwave.core import Problem
from warpwave.core.hardware import Ceilings
from warpwave.ops import get_op


def observed_ceilings(samples: Iterable[tuple[Problem, float]]) -> Ceilings:
    """The best rates among problems and their microseconds, of which there must be at least one.

    They only bound the hardware's limits from below, so a report must say where they came from.
    """
    bandwidth, rates = 0.0, dict[str, float]()
    for problem, us in samples:
        op = get_op(problem.op)
        bandwidth, kind = max(bandwidth, op.bytes_moved(problem) / us), op.arithmetic(problem)
        rates[kind] = max(rates.get(kind, 0), op.flops(problem) / us)
    return Ceilings(bandwidth, rates)


def roofline_us(problem: Problem, ceilings: Ceilings) -> float:
    op = get_op(problem.op)
    flops = op.flops(problem)
    # An operation that only moves data has no rate of arithmetic to divide by.
    arithmetic = flops / ceilings.flops_per_us[op.arithmetic(problem)] if flops else 0.0
    return max(op.bytes_moved(problem) / ceilings.bytes_per_us, arithmetic)
