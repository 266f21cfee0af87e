"""Every family on seeded sizes, types, layouts, batches and factors, against extended precision."""

import itertools

import pytest

from tests.support.gemm import ALL_TYPES, C128, F64, Case, failures_of, variants_of
from tests.support.linear import BF16, F16
from warpwave.ops import GEMM
from warpwave.ops.gemm.sm80.mma_double import MmaDouble
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent

DRAWS = 8


@pytest.mark.parametrize("family", GEMM.families, ids=lambda family: family.family)
def test_seeded_calls(device, family):
    if not family.runs_on(device.target):
        pytest.skip(f"needs another device than {device}")
    dtypes = [dtype for dtype in ALL_TYPES if dtype.name in family.dtypes]
    failures, ran = {}, set()
    for draw in range(8 * DRAWS):
        case = Case.drawn(f"{family.family} {draw}", [dtypes[len(ran) % len(dtypes)]])

        def choose(problem, draw=draw):
            variants = variants_of(family, problem, device.target, draw)[draw % 2 - 1 :][:1]
            if variants and problem.M * problem.N:
                ran.add(draw)
            return variants

        if found := failures_of(case, device, choose):
            failures[case] = found
        if len(ran) == DRAWS:
            break
    assert len(ran) == DRAWS
    assert not failures


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((), (3,))], ids=str)
def test_wgmma_reads_every_layout_where_it_lies(cuda, trans, batches):
    if not WgmmaPersistent.runs_on(cuda.target):
        pytest.skip("needs sm_90a")
    variants = [
        WgmmaPersistent(128, 192, 2, 4, 16, 1, 2, 8),
        WgmmaPersistent(64, 64, 1, 1, 8, 1, 0, 4),
    ]

    def choose(problem):
        for variant in variants:
            assert not GEMM.plan(variant, problem, GEMM.operands(problem), cuda.target).scratch
        return variants

    case = Case(F16 if trans == "TT" else BF16, 296, 424, 200, trans=trans, batches=batches)
    assert not failures_of(case, cuda, choose)


@pytest.mark.parametrize("dtype", [F64, C128], ids=str)
def test_fp64_tensor_cores_in_every_layout(cuda, dtype):
    if not MmaDouble.runs_on(cuda.target):
        pytest.skip("needs sm_80 or newer")
    variant = MmaDouble(96, 64, 16, 1, 2, 4, 3)
    for trans, kind in zip(("NN", "NC", "CN", "TT"), itertools.cycle(("rows", "unaligned rows"))):
        case = Case(dtype, 102, 70, 54, (kind,) * 4, trans)
        assert not failures_of(case, cuda, lambda problem: [variant]), case
