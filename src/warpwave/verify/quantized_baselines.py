"""Times a library's GEMM on copies of quantised operands that were converted beforehand."""

import itertools
from dataclasses import replace

from warpwave.core import ceil_div
from warpwave.ops.gemm.quantized.baselines import QuantizedBaseline
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.verify.harness import ROTATION_BYTES, Harness
from warpwave.verify.routines import Routine, strict_baseline


def prepared_baseline(harness: Harness, vendor: QuantizedBaseline) -> Routine:
    """Dequantised weights are larger, so fewer copies keep them out of the caches."""
    problem, routine = harness.problem, strict_baseline(harness, type(vendor)(shares_x=True))
    assert routine and isinstance(problem, QuantizedLinearProblem)
    itemsize = vendor.weight_itemsize(problem, harness.device.target)
    wanted = ceil_div(ROTATION_BYTES, max(problem.weight_rows * problem.K * itemsize, 1))
    copies = range(min(wanted, harness.copies))
    with routine.context():
        for copy in copies:  # converts it now, and not inside a graph or a timing
            routine.enqueue(copy)
    turns = itertools.cycle(copies)
    return replace(routine, enqueue=lambda _: routine.enqueue(next(turns)))
