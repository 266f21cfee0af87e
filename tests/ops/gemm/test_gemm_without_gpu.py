"""What can be known about the GPU kernels of `gemm` with only their compilers."""

import re
from dataclasses import replace

import pytest

from tests import sweeps
from tests.support.gemm import variants_of
from tests.support.linear import A100, H100
from tests.support.machine_code import needs_compilers
from tests.support.planning import MI300, assert_compile, each, plan_of
from warpwave.compile.nvrtc import compile_cubin
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import GEMM
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.ops.gemm.problem import ALL_TYPES
from warpwave.ops.gemm.sm80.mma_double import MmaDouble
from warpwave.results.lookup import Lookup
from warpwave.tools.isa import builds

PROBLEMS = [
    GemmProblem(304, 296, 237, "bfloat16", "T", "N", 3, "beta"),
    GemmProblem(300, 293, 237, "float32", "N", "T"),
    GemmProblem(300, 294, 238, "float64", "T", "N", 1, "alpha"),
    GemmProblem(300, 293, 237, "complex128", "R", "C", 2, "beta"),
]
SIZES = [(1, 1, 1, 1), (1, 16, 12, 7_200_000), (8, 8, 2**24, 1), (40_960, 128_256, 64, 1)]


@pytest.mark.sweep
@each(A100, H100, MI300)
@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.dtype)
def test_each_family_compiles(target, problem):
    variants = [v for family in GEMM.families for v in variants_of(family, problem, target)[-1:]]
    assert len(variants) >= 5
    assert_compile([k for v in variants for k in plan_of(v, problem, target).kernels], target)


@needs_compilers
@pytest.mark.parametrize(
    "problem", [PROBLEMS[0], *map(sweeps.slow, PROBLEMS[1:])], ids=lambda problem: problem.dtype
)
def test_no_family_reaches_global_memory_through_generic_addresses(problem):
    variants = [v for family in GEMM.families for v in variants_of(family, problem, H100)[-1:]]
    for kernel in {k for v in variants for k in plan_of(v, problem, H100).kernels}:
        (code,) = builds._disassembled(compile_cubin(kernel, H100.arch))
        opcodes = set(
            re.findall(r"\b(?:LD|ST)G?(?=\.E)", " ".join(line.text for line in code.lines))
        )
        assert "STG" in opcodes, kernel.entry
        assert opcodes <= {"LDG", "STG"}, kernel.entry


@each(H100, MI300)
def test_the_reference_compiles_for_every_type(target):
    plans = [GEMM.reference_plan(replace(PROBLEMS[0], dtype=dtype), target) for dtype in ALL_TYPES]
    assert_compile([kernel for plan in plans for kernel in plan.kernels], target)


@each(*TYPICAL_TARGETS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "complex128"])
def test_extreme_sizes_get_launches_that_a_device_accepts(target, dtype):
    for m, n, k, batch in SIZES:
        problem = GemmProblem(m, n, k, dtype, batch=batch)
        for launch in plan_of(GEMM.default(problem, target), problem, target).launches:
            assert 0 < launch.blocks < 2**31, problem
            assert launch.threads <= target.max_threads, problem
            assert launch.shared_bytes <= target.shared_bytes, problem


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_the_default_splits_a_thin_problem_and_not_a_large_one(dtype):
    large, thin = (GemmProblem(*size, dtype) for size in ((4096,) * 3, (64, 64, 2**16)))
    family = "mma_double" if dtype in ("float64", "complex128") else "wgmma_bf16x3"
    assert (GEMM.default(large, H100).family, GEMM.default(large, H100).split_k) == (family, 1)
    assert GEMM.default(thin, H100).split_k >= 16


@each(*TYPICAL_TARGETS)
def test_the_ladder_has_six_portable_rungs_and_then_the_tensor_cores(target):
    families = [variant.family for _, variant in GEMM.ladder(GEMM.typical, target)]
    above = ["mma_bf16x3"] * (target.capability >= 80) + ["wgmma_bf16x3"] * (target == H100)
    assert families[5:] == ["pipelined", *above]


@each(H100, A100)
@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize(
    "size", [(8, 10792, 7048), (16, 4096, 4096), (4, 546, 8996), (34, 3511, 4169)], ids=str
)
def test_few_rows_never_cost_a_copy_of_the_weight(target, trans, size):
    problem = GemmProblem(*size, "bfloat16", *trans)
    plan = plan_of(GEMM.default(problem, target), problem, target)
    assert "packed_b" not in dict(plan.scratch)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("size", [(1, 8192, 8192), (8192, 1, 8192)], ids=str)
def test_a_gemv_gets_a_kernel_that_fills_the_gpu(dtype, trans, size):
    problem = GemmProblem(*size, dtype, *trans)
    variant = GEMM.default(problem, H100)
    assert min(variant.m, variant.n) <= 16
    assert plan_of(variant, problem, H100).launches[0].blocks >= 0.9 * H100.compute_units


@pytest.mark.parametrize(("dtype", "warps_m"), [("float64", 1), ("complex128", 2)])
def test_no_warp_has_a_single_fp64_accumulator(dtype, warps_m):
    problem, single = GemmProblem(512, 512, 512, dtype), MmaDouble(16, 32, 32, 1, warps_m, 4, 4)
    assert not GEMM.fits(single, problem, H100)
    assert GEMM.fits(replace(single, n=64), problem, H100)


@pytest.mark.parametrize("per_sm", [1, 2])
def test_an_sm_has_room_only_for_its_share_of_a_small_grid(per_sm):
    problem = GemmProblem(32 * 130 * per_sm, 32, 4096, "float64")
    variant = MmaDouble(32, 32, 16, 1, 2, 2, 3)
    (launch,) = plan_of(variant, problem, H100).launches
    assert H100.blocks_with(launch.shared_bytes) == per_sm
    (without_pdl,) = plan_of(variant, problem, A100).launches
    assert A100.blocks_with(without_pdl.shared_bytes) > 3


def test_opencl_splits_k_only_where_that_pays_for_a_second_launch():
    target = replace(H100, api="opencl", arch="gpu-4318", shared_bytes=48 * 1024)
    assert GEMM.default(GemmProblem(1024, 1024, 1024), target).split_k == 1
    assert GEMM.default(GemmProblem(64, 64, 2**18), target).split_k > 1


def test_a_shipped_tile_of_other_sizes_is_not_used_where_its_last_wave_is_nearly_empty():
    problem, target = GemmProblem(3485, 2384, 1640, "float64", "N", "T"), TYPICAL_TARGETS[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("WARPWAVE_SHIPPED")
        lookup = Lookup(problem, target)
        assert lookup.nearest(problem) and lookup.choose(problem).source == "default"
