"""What can be known about NVIDIA's grouped kernels with only their compiler."""

import pytest

from tests.support.linear import A100, H100
from tests.support.planning import assert_compile, each, plan_of
from warpwave.core import Target
from warpwave.ops import MOE
from warpwave.ops.gemm.grouped.problems import MoeProblem

L4 = Target("cuda", "sm_89", "NVIDIA L4", 58, 99 * 1024)


@pytest.mark.sweep
@each(H100, A100, L4)
@pytest.mark.parametrize("format", [None, "mxfp4"])
def test_the_default_is_a_tensor_core_kernel_that_compiles(target, format):
    kernels = []
    for tokens in (1, 3000):
        problem = MoeProblem(tokens, 2880, 1440, 32, 4, weight_format=format, down_bias=True)
        variant = MOE.default(problem, target)
        assert "grouped_tiled" not in variant.name
        plan = plan_of(variant, problem, target)
        assert all(launch.shared_bytes <= target.shared_bytes for launch in plan.launches)
        assert len(plan.launches) == (3 if tokens == 1 else 4)
        kernels += plan.kernels
    assert_compile(kernels, target)


@pytest.mark.parametrize("tokens", [1, 40, 3000])
def test_a_gate_of_any_width_stays_on_tensor_cores(tokens):
    assert "grouped_tiled" not in MOE.default(MoeProblem(tokens, 2048, 1001, 8, 2), H100).name


def test_the_second_gemm_reads_early_only_where_no_copy_comes_before_it():
    def early(intermediate):
        problem = MoeProblem(1, 512, intermediate, 8, 2)
        part = "grouped_direct-m8-n16-warps4-l2_prefetch0-pdl_trigger1"
        plan = plan_of(MOE.variant(f"{part}+{part}", problem, H100), problem, H100)
        gemms = (one for one in plan.launches if one.kernel.entry == "gemm_mma_direct")
        return [launch.arguments[7].value for launch in gemms]

    assert (early(64), early(67)) == ([0, 1], [0, 0])


def test_the_float64_reference_compiles():
    problem = MoeProblem(5, 96, 64, 3, 2, weight_format="int4", zero_points=True)
    assert_compile(MOE.reference_plan(problem, H100).kernels, H100)
