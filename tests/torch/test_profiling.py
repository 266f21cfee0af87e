"""Our calls in torch.profiler and in FlopCounterMode."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import warpwave as ww
from tests.support.calls import CALLS, converted
from tests.support.pytorch import events_of, operands
from tests.support.pytorch import place as place


def flops_of(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@pytest.mark.parametrize("name", CALLS)
def test_each_call_is_one_event_cold_or_warm(place, name):
    function, *arguments = converted(name, lambda one: torch.tensor(one, device=place))
    expected = [f"warpwave::{name.split()[0]}"]
    assert events_of(lambda: function(*arguments)) == expected
    function(*arguments)
    assert events_of(lambda: function(*arguments)) == expected


def test_so_are_the_operator_and_the_gemms_of_a_backward_pass(place):
    inputs = operands(place, grad=True)
    detached = [one.detach() for one in inputs]
    assert events_of(lambda: torch.ops.warpwave.linear(*detached)) == ["warpwave::linear"]
    assert events_of(lambda: ww.linear(*inputs)) == ["warpwave::linear"]
    result = ww.linear(*inputs)
    assert events_of(lambda: result.sum().backward()) == ["warpwave::linear"] * 2


def test_an_event_has_the_shapes(place):
    inputs = operands(place)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        ww.linear(*inputs)
    (event,) = (event for event in profile.events() if event.name == "warpwave::linear")
    assert event.input_shapes == [[5, 32], [24, 32], [24]]


@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        (ww.linear, F.linear, [(2, 5, 32), (24, 32), (24,)]),
        (
            lambda x, w: ww.linear(x, w, gated=True, activation="silu"),
            F.linear,
            [(5, 32), (24, 32)],
        ),
        (ww.matmul, torch.matmul, [(3, 1, 5, 8), (2, 8, 7)]),
        (lambda a, b: ww.gemm(a, b, trans_a="T"), lambda a, b: a.t() @ b, [(8, 5), (8, 7)]),
        (lambda a, b: ww.gemm(a, b, trans_b="T"), lambda a, b: a @ b.t(), [(5, 8), (7, 8)]),
        (
            lambda x, w: ww.conv2d(x, w, stride=2, padding=1, groups=2),
            lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=2),
            [(2, 8, 9, 7), (6, 4, 3, 3)],
        ),
    ],
)
def test_flops_are_those_of_pytorchs_own_call(place, ours, theirs, shapes):
    inputs = [torch.randn(shape, device=place) for shape in shapes]
    assert flops_of(lambda: ours(*inputs)) == flops_of(lambda: theirs(*inputs)) > 0


def test_experts_count_the_gemms_of_every_row(place):
    shapes = (5, 32), (4, 48, 32), (4, 32, 24), (5, 2)
    x, gate_up, down, weights = (torch.randn(shape, device=place) for shape in shapes)
    ids, offsets = torch.arange(2, device=place).repeat(5, 1), torch.arange(2, 6, device=place)
    assert flops_of(lambda: ww.moe(x, gate_up, down, ids, weights)) == 2 * 10 * (48 * 32 + 32 * 24)
    assert flops_of(lambda: ww.grouped_linear(x, gate_up, offsets, gated=True)) == 2 * 5 * 48 * 32


def test_a_backward_pass_counts_too(place):
    inputs = operands(place, grad=True)
    assert flops_of(lambda: ww.linear(*inputs).sum().backward()) == 3 * 2 * 5 * 24 * 32
    vector, matrix = inputs[0][0], inputs[1].T
    assert flops_of(lambda: ww.gemm(vector, matrix, trans_a="T").sum().backward()) == 6 * 24 * 32


FIRST_CALL = """
import torch, warpwave as ww
from torch.utils.flop_counter import FlopCounterMode

with FlopCounterMode(display=False) as counter:
    ww.matmul(torch.ones(2, 3), torch.ones(3, 4))
print(counter.get_total_flops())
"""


def test_the_first_call_ever_counts(cpu):
    done = subprocess.run([sys.executable, "-c", FIRST_CALL], capture_output=True, text=True)
    assert done.stdout.split() == ["48"], done.stderr
