"""The check that every winner passes fails on a single element."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import mismatch, reference, sample
from warpwave.ops import LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.verify.harness import Harness

PROBLEM = LinearProblem(37, 75, 1032, bias=True)
ELEMENTS = PROBLEM.M * PROBLEM.N
ROTATION = 2**20


def run(harness, variant, copy=0):
    device = harness.device
    plan = LINEAR.plan(variant, harness.problem, harness.tensors, device.target)
    addresses = {name: harness.address(name, copy) for name in (*LINEAR.inputs, "out")}
    addresses |= {name: harness.scratch(name, nbytes) for name, nbytes in plan.scratch}
    harness.poison()
    device.load(plan, list(addresses))(list(addresses.values()), device.stream)


def passed_bench(device, problem=PROBLEM):
    harness = Harness(problem, device, ROTATION)
    run(harness, LINEAR.variant("gemv-m4", problem, device.target))
    assert harness.check_output().failure is None
    return harness


def overwrite(harness, index, values):
    harness.device.upload(harness.address("out") + index * values.itemsize, values)


@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        LinearProblem(5, 9, 13, "bfloat16", "float32", True, "gelu", "columns", "unaligned"),
        LinearProblem(70, 33, 64, "bfloat16", "bfloat16", False, "silu", "strided", "columns"),
    ],
    ids=str,
)
def test_what_passes_is_right_by_an_independent_reference(device, problem):
    harness = passed_bench(device, problem)
    inputs = [harness.download(name) for name in LINEAR.inputs if name in harness.tensors]
    exact, slack = reference(*inputs, activation=problem.activation)
    assert 0.3 < exact.std() < 3  # zeros would pass any check
    assert mismatch(harness.download("out"), exact, slack) is None


def test_every_family_passes_with_poisoned_scratch(device):
    harness = Harness(LinearProblem(37, 75, 203, bias=True, x_layout="unaligned"), device, ROTATION)
    failures = {}
    for variant in sample(harness.problem, device.target, best=0):
        run(harness, variant)
        failures[variant.name] = harness.check_output().failure
    assert set(failures.values()) == {None}, failures


@pytest.mark.parametrize("index", [0, ELEMENTS // 2, ELEMENTS - 1])
def test_one_unwritten_element_fails(device, index):
    harness = passed_bench(device)
    right = harness.download("out").ravel()
    harness.poison()
    overwrite(harness, 0, right[:index])
    overwrite(harness, index + 1, right[index + 1 :])
    assert harness.check_output().failure == "wrong result: 1 of 2,775 elements"


def test_one_element_that_is_two_steps_off_fails(device):
    harness = passed_bench(device)
    right = harness.download("out").ravel()
    index = int(np.argmax(right))
    overwrite(harness, index, right[index : index + 1].view(np.uint16) + 2)
    verdict = harness.check_output()
    assert verdict.failure == "wrong result: 1 of 2,775 elements"
    assert verdict.error > 1


def test_a_candidate_that_writes_nothing_does_not_inherit_the_last_result(device):
    harness = passed_bench(device)
    harness.poison()
    assert harness.check_output().failure == "wrong result: 2,775 of 2,775 elements"


@pytest.mark.parametrize("index", [-1, ELEMENTS, ELEMENTS + 1000])
def test_one_element_out_of_bounds_fails(device, index):
    harness = passed_bench(device)
    overwrite(harness, index, np.zeros(1, np.uint16))
    assert harness.check_output().failure == "wrote outside its result"


def test_the_copies_of_a_cold_operand_differ(device):
    harness = passed_bench(device)
    assert harness.copies * PROBLEM.N * PROBLEM.K * 2 >= ROTATION
    run(harness, LINEAR.variant("gemv-m4", PROBLEM, device.target), copy=harness.copies - 1)
    assert harness.check_output().failure.startswith("wrong result")


def test_a_problem_too_large_is_refused_before_anything_is_allocated(device, monkeypatch):
    monkeypatch.setattr(device, "allocate", lambda nbytes: pytest.fail("allocated"))
    with pytest.raises(ww.DeviceError, match=f"too large for the memory of {device}: it needs"):
        Harness(LinearProblem(2**20, 2**20, 64), device)
