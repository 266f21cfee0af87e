"""The least time that a device could take: its memory or its arithmetic, whichever binds."""

from collections.abc import Iterable
from dataclasses import dataclass

from warpwave.core import Problem
from warpwave.ops import get_op


@dataclass(frozen=True)
class Ceilings:
    bytes_per_us: float
    flops_per_us: dict[str, float]  # by `Op.arithmetic`


# The best rates measured on each card, for reads and for products: not the data sheet's.
_KNOWN = {
    "NVIDIA H100 80GB HBM3": Ceilings(
        3.15e6, {"16-bit": 790e6, "float32": 51.7e6, "float64": 59.7e6}
    )
}


def ceilings(device_key: str) -> Ceilings | None:
    """For the `Target.key` of hardware whose limits were measured."""
    return next((known for name, known in _KNOWN.items() if name in device_key.split("/")), None)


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


def floor_us(problem: Problem, ceilings: Ceilings) -> float:
    op = get_op(problem.op)
    flops = op.flops(problem)
    # An operation that only moves data has no rate of arithmetic to divide by.
    arithmetic = flops / ceilings.flops_per_us[op.arithmetic(problem)] if flops else 0.0
    return max(op.bytes_moved(problem) / ceilings.bytes_per_us, arithmetic)
