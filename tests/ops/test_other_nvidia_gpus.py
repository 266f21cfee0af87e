"""Every operation's default compiles and fits on the NVIDIA GPUs that we have never run on."""

import itertools

import pytest

import warpwave as ww
from tests.support.drawn_problems import drawn
from tests.support.planning import plan_of
from warpwave.compile import nvcc
from warpwave.ops import all_ops
from warpwave.tools.isa.builds import build_plan
from warpwave.tools.isa.chips import typical_target

TARGETS = [typical_target(f"sm_{arch}") for arch in (80, 86, 89, 100, 120)]


@pytest.fixture(autouse=True)
def _disassembler():
    try:
        nvcc.require_disassembler()
    except ww.Error as error:
        pytest.skip(str(error))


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
