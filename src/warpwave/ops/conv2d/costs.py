"""What the cost models of the convolutions share: first guesses, in microseconds."""

from warpwave.core import Target, Variant
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.problem import Pair
from warpwave.ops.conv2d.problem import Conv2dProblem

# Of an SM in a microsecond. Each cycle issues four warp instructions, and serves 128 bytes of L1.
CYCLES = 1750
WARP_INSTRUCTIONS = 4 * CYCLES
# Where a model was never timed, a family must promise this much to displace the simpler ones.
_UNTIMED_MARGIN = 1.5
# A CPU is slow at the barriers, and its own family beats all of these.
_CPU_HANDICAP = 1e9


class FittedOnNvidia(Variant[Conv2dProblem]):
    """A portable family whose speed is known only for NVIDIA's GPUs."""

    def estimate(self, problem: Conv2dProblem, target: Target) -> float:
        margin = _CPU_HANDICAP if target.is_cpu else 1 if target.api == "cuda" else _UNTIMED_MARGIN
        return margin * super().estimate(problem, target)


def start_us(target: Target) -> float:
    hardware = hardware_of(target)
    return hardware.pdl_launch_us if target.has_pdl else hardware.launch_us


def memory_us(nbytes: float, target: Target) -> float:
    return nbytes / (hardware_of(target).memory_bytes * target.compute_units)


def l2_us(nbytes: float, target: Target) -> float:
    return nbytes / (hardware_of(target).l2_bytes * target.compute_units)


def least_bytes(problem: Conv2dProblem) -> float:
    """That the convolution moves to and from memory."""
    p, (height, width), window = problem, problem.out_sides, Pair.of(problem.window)
    columns = min(p.width, width * window.x) if p.layout == "nhwc" else p.width
    read = p.channels * min(p.height, height * window.y) * columns
    return itemsize(p.dtype) * (p.images * (read + p.filters * height * width) + p.filters * p.K)
