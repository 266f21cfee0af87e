"""What can be known about NVIDIA's kernels for quantised operands with only their compiler."""

import pytest

from tests.support.linear import A100, H100
from tests.support.planning import assert_compile, plan_of
from warpwave.core import Target
from warpwave.ops import QUANTIZED_LINEAR
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.results.lookup import Lookup

L4 = Target("cuda", "sm_89", "NVIDIA L4", 58, 99 * 1024)
SCHEMES = {
    "fp8 blocks": {"x_format": "fp8", "x_block": "1x128", "weight_block": "128x128"},
    "int8": {"x_format": "int8", "weight_format": "int8", "gated": True},
    "int4": {"weight_format": "int4", "zero_points": True, "dtype": "float16"},
    "fp8 weights": {"residual": True, "out_dtype": "float32"},
}
TENSOR_CORES = {
    H100: {"quantized_direct", "quantized_splitk", "quantized_persistent", "mixed_input"},
    A100: {"quantized_direct", "quantized_mma", "mma_mixed_input"},
    L4: {"quantized_direct", "quantized_mma", "mma_mixed_input"},
}


@pytest.mark.sweep
@pytest.mark.parametrize("target", TENSOR_CORES, ids=lambda target: target.arch)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_choice_is_a_tensor_core_kernel_that_compiles(target, scheme):
    kernels = []
    for m in (1, 40, 3000):
        problem = QuantizedLinearProblem(m, 4160, 2176, **SCHEMES[scheme])
        variant = Lookup(problem, target).choose(problem).variant
        assert variant.family in {*TENSOR_CORES[target], "dequantized"}
        plan = plan_of(variant, problem, target)
        assert all(launch.shared_bytes <= target.shared_bytes for launch in plan.launches)
        kernels += plan.kernels
    assert_compile(kernels, target)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_gate_of_any_width_stays_on_tensor_cores(scheme):
    problem = QuantizedLinearProblem(300, 1001, 2048, **SCHEMES[scheme] | {"gated": True})
    assert QUANTIZED_LINEAR.default(problem, H100).family != "quantized_tiled"


def test_the_float64_reference_compiles():
    problem = QuantizedLinearProblem(5, 70, 300, x_format="fp8", rms_norm=True)
    assert_compile(QUANTIZED_LINEAR.reference_plan(problem, H100).kernels, H100)
