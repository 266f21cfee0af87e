"""RMSNorm of A in a kernel of its own, for the families that do not fuse it."""

from dataclasses import replace

from warpwave.core import Cost, Plan, Target, Tensor, Tensors
from warpwave.core.hardware import hardware_of
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.streaming import block_size
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.rms_norm.problem import RmsNormProblem
from warpwave.ops.rms_norm.variants import Rows

# The names of the call's array and number.
WEIGHT, EPS = "rms_weight", "rms_eps"


def normalized_first(problem: Gemm, tensors: Tensors, target: Target) -> tuple[Plan, Gemm, Tensors]:
    """That kernel, and the GEMM that is left to do on its result."""
    given = Operand(problem.a.name, tensors["a"])
    result = Operand("normalized", Tensor.dense(given.tensor.shape, problem.a.dtype))
    rest = replace(problem, a=replace(problem.a, name=result.name), normalizes_a=False)
    plan = result.as_scratch
    if problem.K:
        rows, norm = RmsNormProblem(problem.M, problem.K, problem.a.dtype), tensors[WEIGHT]
        variant = Rows(block_size(256, target))
        plan += variant.launch(rows, given, Operand(WEIGHT, norm), result, EPS, target)
    return plan, rest, {**tensors, "a": result.tensor}


def norm_cost(problem: Gemm, target: Target) -> Cost:
    hardware, nbytes = hardware_of(target), 2 * problem.a.nbytes(problem.M * problem.K)
    start = hardware.dependent_launch_us if target.is_cpu else hardware.pdl_launch_us
    return Cost.unfitted(start + nbytes / (hardware.memory_bytes * target.compute_units))
