"""Many time steps of a simulation as one plan."""

import functools
from collections.abc import Callable, Sequence

from warpwave.core import Plan, UnsupportedError
from warpwave.core.problem import MAX_SIZE
from warpwave.ops.common.axes import Operand

# The steps of one plan. A longer call runs several plans.
MAX_STEPS = 1024


def ping_pong(
    x: Operand,
    out: Operand,
    steps: int,
    steps_per_pass: int,
    advance: Callable[[Operand, Operand, int], Plan],
) -> Plan:
    """Passes of up to `steps_per_pass` steps, which alternate between `out` and a scratch grid."""
    pong = out.dense("pong")
    passes = [min(steps_per_pass, steps - done) for done in range(0, steps, steps_per_pass)]
    advance = functools.cache(advance)
    plans = []
    for done, time_steps in enumerate(passes):
        destination = out if (len(passes) - done) % 2 else pong
        plans.append(advance(x, destination, time_steps))
        x = destination
    launches = tuple(launch for plan in plans for launch in plan.launches)
    return Plan(launches, pong.as_scratch.scratch if len(passes) > 1 else ())


def require_one_plan(sides: Sequence[int], steps: int) -> None:
    if max(sides) > MAX_SIZE:
        raise UnsupportedError(f"too large for 32-bit indices: at most {MAX_SIZE:,} a side")
    if steps > MAX_STEPS:
        raise UnsupportedError(f"steps={steps}: a call runs at most {MAX_STEPS} at a time")
