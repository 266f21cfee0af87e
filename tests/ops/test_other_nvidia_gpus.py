"""Every operation's default compiles and fits on the NVIDIA GPUs that we have never run on."""

import itertools
import random

import pytest

import warpwave as ww
from tests.support.planning import plan_of
from warpwave.compile import nvcc
from warpwave.ops import all_ops, parse_problem
from warpwave.tools.isa.builds import build_plan
from warpwave.tools.isa.chips import typical_target

TARGETS = [typical_target(f"sm_{arch}") for arch in (80, 86, 89, 100, 120)]
# Each is tried on the operations that have such a field.
SETTINGS = {
    "dtype": ["bfloat16", "float16", "float32", "float64", "complex64", "complex128", "int32"],
    "weight_format": [None, "fp8", "int8", "int4", "mxfp4"],
    "x_format": [None, "fp8", "int8"],
    "format": ["fp8", "int8", "int4", "mxfp4"],
    "trans_a": "NT",
    "trans_b": "NT",
    "layout": ["nchw", "nhwc"],
    "gated": [False, True],
    "head_size": [64, 96, 128, 256],
    "bins": [7, 256, 30_000],
    "window": ["1x1", "3x3", "5x5", "11x11", "3x3x3"],
}


@pytest.fixture(autouse=True)
def _disassembler():
    try:
        nvcc.require_disassembler()
    except ww.Error as error:
        pytest.skip(str(error))


def drawn(op):
    """Its typical problem, and then ever more with other sizes and settings."""
    rng, typical = random.Random(op.name), op.typical.fields()
    yield op.typical
    while True:
        fields = {name: typical[name] for name in ("op", *op.typical.size_names())}
        for name, size in fields.items():
            if isinstance(size, int) and rng.random() < 0.7:
                fields[name] = max(round(size * 2 ** rng.uniform(-6, 2) / 8) * 8, 1)
        fields |= {name: rng.choice(values) for name, values in SETTINGS.items() if name in typical}
        try:
            op.require_supported(problem := parse_problem(fields))
        except ValueError:
            continue
        yield problem


def assert_default_runs(op, problem, target):
    variant = op.default(problem, target)
    plan = plan_of(variant, problem, target)
    built = build_plan(variant.name, plan, target.arch).kernels
    for launch in plan.launches:
        assert target.has_pdl or not (launch.pdl or launch.cluster > 1), (problem, variant)
        assert launch.shared_bytes <= target.shared_bytes, (problem, variant)
    assert all(kernel.occupancy.blocks for kernel in built), (problem, variant)


@pytest.mark.parametrize(
    ("op", "target"), list(zip(all_ops(), itertools.cycle(TARGETS))), ids=lambda one: one.name
)
def test_the_typical_problem(op, target):
    assert_default_runs(op, op.typical, target)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.arch)
@pytest.mark.parametrize("op", all_ops(), ids=lambda op: op.name)
def test_seeded_problems(op, target):
    for problem in itertools.islice(drawn(op), 16 if "M" in op.typical.fields() else 8):
        assert_default_runs(op, problem, target)
