"""What the families for CPUs know of one: its vector registers and its rates."""

import math

from warpwave.core import Target, ceil_div
from warpwave.core.dtypes import itemsize, real_dtype
from warpwave.core.hardware import hardware_of
from warpwave.ops.gemm.problem import Gemm

# The vector instructions that these kernels retire on a Zen 3 core in a microsecond.
_INSTRUCTION_RATE = 5_000


def lanes(problem: Gemm, target: Target) -> int:
    """The real numbers of an accumulator's type that a vector holds."""
    return vector_lanes(real_dtype(problem.accum_dtype), target)


def vector_lanes(dtype: str, target: Target) -> int:
    return min(max(target.vector_floats, 4), 16) * 4 // itemsize(dtype)


def registers(target: Target) -> int:
    """AVX-512 has 32 vector registers, and the others at least 16."""
    return 32 if target.vector_floats >= 16 else 16


def microseconds(instructions: float, nbytes: int, blocks: int, target: Target) -> float:
    hardware = hardware_of(target)
    # Memory and arithmetic overlap, though not entirely.
    one_core = math.hypot(instructions / _INSTRUCTION_RATE, nbytes / hardware.memory_bytes)
    return hardware.launch_us + one_core * ceil_div(blocks, target.compute_units) / max(blocks, 1)
