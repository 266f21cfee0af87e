"""The CPU's families at every vector width, whichever width this CPU has."""

import pytest

import warpwave as ww
from tests.support.cpu import between_forbidden_pages, cpu_target, with_lanes
from tests.support.linear import BF16, F16, assert_right, operands
from tests.support.planning import plan_of
from warpwave.ops import LINEAR
from warpwave.ops.gemm.cpu.unpacked import GemvDot, PackedA
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.verify import routines
from warpwave.verify.harness import Harness


@pytest.mark.parametrize(
    ("lanes", "variant", "dtype"),
    [
        (4, GemvDot(4), "bfloat16"),
        (4, PackedA(2, 256), "float16"),
        (8, GemvDot(2), "float16"),
        (8, PackedA(1, 512), "bfloat16"),
        (16, GemvDot(4), "float16"),
        (16, PackedA(4, 256), "bfloat16"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_ragged_blocks_at_each_width(cpu, lanes, variant, dtype):
    device = with_lanes(cpu, lanes)
    rows = 7 if isinstance(variant, GemvDot) else 135
    for layout in ("unaligned", "columns"):
        problem = LinearProblem(rows, 391, 555, dtype, "", True, "silu", layout, layout)
        bench = Harness(problem, device, rotation=1)
        assert routines.own(bench, variant).check().failure is None


@pytest.mark.parametrize("variant", ["gemv_dot-m4", "packed_a-vectors2-k512"])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_nothing_is_read_outside_an_operand(cpu, variant, dtype):
    for m, n, k in [(1, 1, 1), (5, 7, 64), (19, 13, 47), (3, 200, 521)]:
        values = operands(m, n, k, dtype)
        for at_end in (False, True):
            placed = [between_forbidden_pages(array, at_end) for array in values]
            assert_right(ww.linear(*placed, variant=variant), *values)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_the_default_streams_few_rows_and_packs_many(lanes):
    for m, family in [(1, GemvDot), (2, GemvDot), (32, PackedA), (256, PackedA), (5000, PackedA)]:
        for n, k in [(1024, 2048), (4096, 14336)]:
            candidates = LINEAR.candidates(LinearProblem(m, n, k), cpu_target(lanes))
            assert isinstance(candidates[0], family)
            assert sum(isinstance(variant, GemvDot | PackedA) for variant in candidates) <= 6


@pytest.mark.parametrize("units", [1, 2, 7, 96])
def test_a_block_never_outgrows_the_kernels_arrays(units):
    for lanes, v in [(4, 1), (8, 2), (16, 1), (16, 4)]:
        for m, n in [(1, 1), (127, 191), (128, 192), (129, 193), (1000, 385), (4097, 128256)]:
            problem = LinearProblem(m, n, 64)
            plan = plan_of(PackedA(v, 512), problem, cpu_target(lanes, units))
            block_m, block_n = (scalar.value for scalar in plan.launches[-1].arguments[:2])
            assert 0 < block_m <= PackedA.max_block_m
            assert 0 < block_n <= PackedA.max_block_n
