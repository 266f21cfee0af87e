"""Every family on seeded sizes, types, layouts, batches and factors, against extended precision."""

import itertools
from dataclasses import replace

import pytest

from tests import sweeps
from tests.support.gemm import ALL_TYPES, C128, F64, Case, failures_of, variants_of
from tests.support.linear import BF16, F16, F32
from warpwave.ops import GEMM
from warpwave.ops.gemm.bf16x3.tiles import LEAST_K, Tiles
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.ops.gemm.portable.skinny import Skinny
from warpwave.ops.gemm.sm80.mma_double import MmaDouble
from warpwave.ops.gemm.sm80.mma_tiled import MmaSplitK, MmaTiled
from warpwave.ops.gemm.sm80.mma_unaligned import MmaUnaligned
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_persistent_splitk import WgmmaPersistentSplitK
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK
from warpwave.verify import routines
from warpwave.verify.harness import Harness

DRAWS = 8


@pytest.mark.parametrize("family", GEMM.families, ids=lambda family: family.family)
def test_seeded_calls(device, family):
    if not family.runs_on(device.target):
        pytest.skip(f"needs another device than {device}")
    dtypes = [dtype for dtype in ALL_TYPES if dtype.name in family.dtypes]
    failures, ran, wanted = {}, set(), max(sweeps.draws(DRAWS), len(dtypes))
    for draw in range(32 * DRAWS):
        case = Case.drawn(f"{family.family} {draw}", [dtypes[len(ran) % len(dtypes)]])
        case = replace(case, k=case.k + LEAST_K * issubclass(family, Tiles))

        def choose(problem, draw=draw):
            variants = variants_of(family, problem, device.target, draw)[draw % 2 - 1 :][:1]
            if variants and problem.M * problem.N:
                ran.add(draw)
            return variants

        if found := failures_of(case, device, choose):
            failures[case] = found
        if len(ran) == wanted:
            break
    assert len(ran) == wanted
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


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("batches", [((), ()), ((), (3,))], ids=str)
def test_mma_sync_reads_every_layout_where_it_lies(cuda, trans, batches):
    if not MmaTiled.runs_on(cuda.target):
        pytest.skip("needs sm_80")
    variants = [MmaTiled(128, 256, 2), MmaTiled(64, 64, 4), MmaTiled(128, 128, 3)]
    variants += [MmaSplitK(64, 128, 3, 3)] * (batches == ((), ()))

    def choose(problem):
        for variant in variants:
            plan = GEMM.plan(variant, problem, GEMM.operands(problem), cuda.target)
            assert dict(plan.scratch).keys() <= {"partials"}
        return variants

    case = Case(F16 if trans == "TT" else BF16, 296, 424, 328, trans=trans, batches=batches)
    assert not failures_of(case, cuda, choose)


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
def test_wgmma_splits_k_without_copying_b(cuda, trans):
    if not WgmmaSplitK.runs_on(cuda.target):
        pytest.skip("needs sm_90a")
    variants = [
        WgmmaSplitK(16, 64, 1, 2, 4, 8),
        WgmmaSplitK(96, 128, 5, 1, 16, 64),
        WgmmaPersistentSplitK(192, 3, 2, 1),
    ]

    def choose(problem):
        for variant in variants:
            plan = GEMM.plan(variant, problem, GEMM.operands(problem), cuda.target)
            assert "packed_b" not in dict(plan.scratch)
        return variants

    assert not failures_of(Case(BF16, 168, 328, 600, trans=trans, beta=1), cuda, choose)


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("kind", ["rows", "unaligned rows"])
def test_unaligned_operands_are_read_where_they_lie(cuda, trans, kind):
    """NaN lies all around them, so nothing that is copied beside a line may be multiplied."""
    if not MmaUnaligned.runs_on(cuda.target):
        pytest.skip("needs sm_80 or newer")
    variants = [MmaUnaligned(8, 32, 128, 1), MmaUnaligned(64, 64, 64, 3)]
    for m, n, k in ((3, 75, 701), (70, 130, 262)):
        case = Case(F16 if trans == "TT" else BF16, m, n, k, (kind,) * 4, trans)
        assert not failures_of(case, cuda, lambda problem: variants), case


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
def test_few_rows_or_columns_in_every_layout(device, trans):
    variants = [Skinny(4, 16, 512, 1), Skinny(4, 128, 64, 3)]
    for kind, sizes in (("rows", (3, 132, 1100)), ("unaligned rows", (131, 6, 599))):
        case = Case(F32, *sizes, (kind,) * 4, trans, beta=2)
        assert not failures_of(case, device, lambda problem: variants), case


@pytest.mark.parametrize("dtype", [F64, C128], ids=str)
def test_fp64_tensor_cores_in_every_layout(cuda, dtype):
    if not MmaDouble.runs_on(cuda.target):
        pytest.skip("needs sm_80 or newer")
    variant = MmaDouble(96, 64, 8 if dtype == C128 else 16, 1, 2, 4, 3)  # fits in 99 KB
    for trans, kind in zip(("NN", "NC", "CN", "TT"), itertools.cycle(("rows", "unaligned rows"))):
        case = Case(dtype, 102, 70, 54, (kind,) * 4, trans)
        assert not failures_of(case, cuda, lambda problem: [variant]), case


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_smallest_fp64_tiles_are_right_every_time(cuda, dtype):
    """Their MMAs depend on each other most closely, and a missing wait spoils only a rare warp."""
    problem = GemmProblem(3822, 1472, 520, dtype, "T", "T")
    tiles = [v for v in GEMM.candidates(problem, cuda.target) if isinstance(v, MmaDouble)]
    if not tiles:
        pytest.skip("needs sm_80 or newer")
    harness = Harness(problem, cuda, rotation=0)
    for variant in sorted(tiles, key=lambda tile: tile.m * tile.n // tile.threads)[:4]:
        routine = routines.own(harness, variant)
        assert not any(routine.check().failure for _ in range(10)), variant
