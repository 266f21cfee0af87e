"""What can be known about the GPU kernels of `linear` with only their compilers."""

import csv
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT
from tests.support.linear import A100, H100, sample
from tests.support.planning import MI300, assert_compile, each, plan_of
from warpwave.core import Target
from warpwave.core.problem import Pair
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import LINEAR, get_op, parse_problem
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.portable import simple
from warpwave.ops.gemm.sm80.mma import MmaDirect
from warpwave.ops.gemm.sm90 import family as sm90_family
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK
from warpwave.ops.gemm.sm90.wgmma_swapped import WgmmaSwapped
from warpwave.ops.quantization.scheme import Scheme
from warpwave.results import shipped
from warpwave.results.lookup import Lookup

L4 = Target("cuda", "sm_89", "NVIDIA L4", 58, 99 * 1024)
SHIPPED_TABLES = Path(shipped.__file__).with_name("data")
SHAPES = ROOT / "benchmarks" / "llm_shapes.csv"
PROBLEMS = [
    LinearProblem(16, 4096, 4096),
    LinearProblem(300, 293, 237, "float16", "float32", True, "gelu", "columns"),
    LinearProblem(40, 136, 264, bias=True, activation="gelu_tanh", gated=True, residual=True),
]
WEIGHTS = [(4096, 4096), (128, 2048), (128256, 4096), (2880, 2880), (7168, 256)]


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def assert_launchable(variant, problem, target):
    assert get_op(problem.op).variant(variant.name, problem, target) == variant, problem
    for launch in plan_of(variant, problem, target).launches:
        assert 0 < launch.blocks < 2**31, (variant, problem)
        assert launch.blocks % launch.cluster == 0, (variant, problem)
        assert launch.threads <= target.max_threads, (variant, problem)
        assert launch.shared_bytes <= target.shared_bytes, (variant, problem)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "family"),
    [
        pytest.param(target, family, id=f"{target.arch}-{family.family}")
        for target in (A100, H100, MI300)
        for family in LINEAR.families
        if family in simple.FAMILIES or (family.runs_on(target) and family.serves(PROBLEMS[0].gemm))
    ],
)
def test_a_family_compiles(target, family):
    assert family.runs_on(target)
    plans = [
        plan_of(variant, problem, target)
        for problem, best in zip(PROBLEMS, (1, 0, 0), strict=True)
        for variant in sample(problem, target, best, families=[family])
    ]
    assert_compile([kernel for plan in plans for kernel in plan.kernels], target)


def test_the_float64_reference_compiles():
    plans = [LINEAR.reference_plan(problem, H100) for problem in PROBLEMS]
    assert_compile([kernel for plan in plans for kernel in plan.kernels], H100)


@pytest.mark.parametrize(
    "change", [{"dtype": "float16"}, {"scheme": Scheme("fp8", Pair(1, 128))}], ids=str
)
def test_no_family_takes_operands_that_it_would_misread(change):
    gemm = PROBLEMS[0].gemm
    assert any(family.serves(gemm) for family in LINEAR.families)
    other = replace(gemm, b=replace(gemm.b, **change))
    assert not any(family.serves(other) for family in LINEAR.families)


@each(H100, A100, L4)
def test_every_language_model_shape_has_a_legal_default(target):
    problems = [parse_problem(row) for row in rows_of(SHAPES)]
    assert len(problems) == 458
    for problem in problems:
        choice = Lookup(problem, target).choose(problem)
        assert choice.source == "default"
        assert_launchable(choice.variant, problem, target)


@each(H100, A100, L4)
@pytest.mark.parametrize(
    "size",
    [(1, 1, 1), (5, 24, 0), (7_200_000, 16, 12), (40_960, 128_256, 64), (3, 2**31 - 2**16, 8)],
    ids=str,
)
def test_extreme_sizes_get_launches_that_a_gpu_accepts(target, size):
    problem = LinearProblem(*size, x_layout="unaligned")
    default = Lookup(problem, target).choose(problem).variant
    for variant in (default, *sample(problem, target, seeded=5)):
        assert_launchable(variant, problem, target)


@pytest.mark.parametrize(
    ("m", "n", "variant", "is_hinted"),
    [
        (8, 8192, MmaDirect(8, 16, 8, 0, 2), True),
        (8, 1024, MmaDirect(8, 16, 8, 0, 2), False),
        (16, 8192, MmaDirect(8, 16, 8, 0, 2), False),
        (64, 8192, WgmmaSplitK(64, 128, 2, 1, 8, 8), True),
        (65, 8192, WgmmaSplitK(64, 128, 2, 1, 8, 8), False),
        (128, 8192, WgmmaPersistent(128, 128, 1, 2, 16, 1, 8, 8), True),
        (1024, 8192, WgmmaPersistent(128, 128, 2, 1, 16, 1, 8, 8), False),
        (160, 8192, WgmmaSwapped(160, 1, 2), True),
        (320, 8192, WgmmaSwapped(160, 1, 2), False),
    ],
)
def test_only_a_large_weight_that_is_read_once_gets_a_cache_hint(m, n, variant, is_hinted):
    with mock.patch.object(sm90_family, "packed_struct", wraps=packed_struct) as packed:
        (launch,) = plan_of(variant, LinearProblem(m, n, 4096), H100).launches
    if isinstance(variant, MmaDirect):
        assert dict(launch.kernel.macros)["STREAMS_B"] == is_hinted
    else:
        assert packed.call_args.kwargs["streams_weights"] == is_hinted


@pytest.mark.sweep
@pytest.mark.parametrize("use_shipped", ["0", "1"], ids=["untuned", "shipped"])
@pytest.mark.parametrize(("n", "k"), WEIGHTS)
def test_a_few_kernels_serve_every_m_of_a_weight(monkeypatch, use_shipped, n, k):
    monkeypatch.setenv("WARPWAVE_SHIPPED", use_shipped)
    first = LinearProblem(1, n, k)
    lookup = Lookup(first, H100)
    known = {problem.M for problem in lookup.known_problems}
    by_bucket, kernels = {}, set()
    for problem in (replace(first, M=m) for m in range(1, 4097)):
        # Look-up goes by the bucket, but for an exact result. Asking once for each saves time.
        key = LINEAR.bucket(problem), problem.M in known and problem.M
        if key not in by_bucket:
            by_bucket[key] = lookup.choose(problem).variant
        assert LINEAR.fits(by_bucket[key], problem, H100), problem
        kernels.update(plan_of(by_bucket[key], problem, H100).kernels)
    assert len(kernels) <= 16


@pytest.mark.parametrize("path", sorted(SHIPPED_TABLES.glob("*.csv")), ids=lambda path: path.name)
def test_every_shipped_row_is_legal_and_served(monkeypatch, path):
    monkeypatch.delenv("WARPWAVE_SHIPPED")
    rows = rows_of(path)
    assert rows
    for row in rows:
        api, arch, name, units = row["hardware"].split("/")
        target = replace(
            {card.kind: card for card in TYPICAL_TARGETS}[f"{api}/{arch}"],
            name=name,
            compute_units=int(units),
        )
        names = ["op", *get_op(row["op"]).typical.field_names()]
        problem = parse_problem({name: row.get(name) for name in names})
        choice = Lookup(problem, target).choose(problem)
        assert (choice.source, choice.variant.name) == ("shipped", row["variant"]), problem
        assert_launchable(choice.variant, problem, target)
