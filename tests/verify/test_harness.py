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


def run(bench, variant, copy=0):
    device = bench.device
    plan = LINEAR.plan(variant, bench.problem, bench.tensors, device.target)
    addresses = {name: bench.address(name, copy) for name in (*LINEAR.inputs, "out")}
    addresses |= {name: bench.scratch(name, nbytes) for name, nbytes in plan.scratch}
    bench.poison()
    device.load(plan, list(addresses))(list(addresses.values()), device.stream)


def passed_bench(device, problem=PROBLEM):
    bench = Harness(problem, device, ROTATION)
    run(bench, LINEAR.variant("gemv-m4", problem, device.target))
    assert bench.judge().failure is None
    return bench


def overwrite(bench, index, values):
    bench.device.upload(bench.address("out") + index * values.itemsize, values)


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
    bench = passed_bench(device, problem)
    inputs = [bench.download(name) for name in LINEAR.inputs if name in bench.tensors]
    exact, slack = reference(*inputs, activation=problem.activation)
    assert 0.3 < exact.std() < 3  # zeros would pass any check
    assert mismatch(bench.download("out"), exact, slack) is None


def test_every_family_passes_with_poisoned_scratch(device):
    bench = Harness(LinearProblem(37, 75, 203, bias=True, x_layout="unaligned"), device, ROTATION)
    failures = {}
    for variant in sample(bench.problem, device.target, best=0):
        run(bench, variant)
        failures[variant.name] = bench.judge().failure
    assert set(failures.values()) == {None}, failures


@pytest.mark.parametrize("index", [0, ELEMENTS // 2, ELEMENTS - 1])
def test_one_unwritten_element_fails(device, index):
    bench = passed_bench(device)
    right = bench.download("out").ravel()
    bench.poison()
    overwrite(bench, 0, right[:index])
    overwrite(bench, index + 1, right[index + 1 :])
    assert bench.judge().failure == "wrong result: 1 of 2,775 elements"


def test_one_element_that_is_two_steps_off_fails(device):
    bench = passed_bench(device)
    right = bench.download("out").ravel()
    index = int(np.argmax(right))
    overwrite(bench, index, right[index : index + 1].view(np.uint16) + 2)
    verdict = bench.judge()
    assert verdict.failure == "wrong result: 1 of 2,775 elements"
    assert verdict.error > 1


def test_a_candidate_that_writes_nothing_does_not_inherit_the_last_result(device):
    bench = passed_bench(device)
    bench.poison()
    assert bench.judge().failure == "wrong result: 2,775 of 2,775 elements"


@pytest.mark.parametrize("index", [-1, ELEMENTS, ELEMENTS + 1000])
def test_one_element_out_of_bounds_fails(device, index):
    bench = passed_bench(device)
    overwrite(bench, index, np.zeros(1, np.uint16))
    assert bench.judge().failure == "wrote outside its result"


def test_the_copies_of_a_cold_operand_differ(device):
    bench = passed_bench(device)
    assert bench.copies * PROBLEM.N * PROBLEM.K * 2 >= ROTATION
    run(bench, LINEAR.variant("gemv-m4", PROBLEM, device.target), copy=bench.copies - 1)
    assert bench.judge().failure.startswith("wrong result")


def test_a_problem_too_large_is_refused_before_anything_is_allocated(device, monkeypatch):
    monkeypatch.setattr(device, "allocate", lambda nbytes: pytest.fail("allocated"))
    with pytest.raises(ww.DeviceError, match=f"too large for the memory of {device}: it needs"):
        Harness(LinearProblem(2**20, 2**20, 64), device)
