"""A candidate is timed between other kernels, whose own time does not count."""

import collections
import gc
import itertools
import weakref

import pytest

from warpwave.backends import Buffer, Device
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.errors import DeviceError
from warpwave.ops import LINEAR, get_op
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.verify.harness import ROTATION_BYTES, Harness
from warpwave.verify.neighbours import CYCLE_CALLS, has_neighbours, model_timer
from warpwave.verify.routines import Routine, own

PROBLEM = LinearProblem(16, 4096, 4096)
Call = collections.namedtuple("Call", "kind buffers pdl")


class Scripted(Device):
    """An H100 that runs nothing. A graph takes the sum of `us(previous call, call)`."""

    stream = memory_bytes = 0
    fill = upload = download = wait_for = load_file = _load_kernel = lambda *_: None

    def __init__(self):
        super().__init__("scripted", TYPICAL_TARGETS[0])
        self.free, self.allocations, self.queue, self.graph = 2**36, [], [], []
        self.us = lambda previous, call: 7

    def require_room(self, sizes):
        if sum(sizes) > self.free:
            raise DeviceError("too large")

    def allocate(self, nbytes):
        buffer = Buffer((len(self.allocations) + 1) << 40)
        self.allocations.append(
            (weakref.ref(buffer), range(buffer.address, buffer.address + nbytes))
        )
        return buffer

    def load(self, plan, names):
        def run(addresses, stream, numbers=None):
            buffers = dict(zip(names, addresses, strict=True))
            self.queue.append(Call(plan, buffers, plan.launches[0].pdl))

        return run

    def timer(self, enqueue, graph=True):
        self.queue = []
        enqueue()
        self.graph, self.queue = (calls := self.queue), []
        return lambda: sum(map(self.us, calls[-1:] + calls, calls))

    def routine(self, harness):
        return Routine(harness, lambda copy: self.queue.append(Call("ours", {"copy": copy}, True)))


@pytest.fixture
def gpu():
    return Scripted()


def test_calls_follow_a_plain_kernel_themselves_and_two_other_gemms_with_cold_weights(gpu):
    harness = Harness(PROBLEM, gpu)
    model_timer(gpu.routine(harness), 8 * CYCLE_CALLS)
    before = [one for one, call in itertools.pairwise(gpu.graph) if call.kind == "ours"]
    shares = collections.Counter((one.kind, one.pdl) for one in before)
    assert sorted((pdl, n) for (_, pdl), n in shares.items()) == [
        *((False, 16), (True, 8), (True, 8), (True, 16))
    ]
    copies = [call.buffers["copy"] for call in gpu.graph if call.kind == "ours"]
    assert copies == [call % harness.copies for call in range(48)]
    weights = sorted(call.buffers["weight"] for call in gpu.graph if "weight" in call.buffers)
    assert {b - a for a, b in itertools.pairwise(weights)} == {ROTATION_BYTES // len(weights)}
    _, memory = gpu.allocations[-1]
    for call in gpu.graph:
        others = [at for name, at in call.buffers.items() if at and name not in ("weight", "copy")]
        assert all(at in memory and at >= weights[0] + ROTATION_BYTES for at in others)


@pytest.mark.parametrize("calls", [1, 7, 128])
def test_the_time_is_the_mean_over_the_predecessors_without_their_own(gpu, calls):
    gpu.us = lambda previous, call: 7 if call.kind != "ours" else 2 if previous.pdl else 5
    assert model_timer(gpu.routine(Harness(PROBLEM, gpu)), calls)() == pytest.approx(3)


def test_times_stay_positive_and_in_order_if_the_neighbours_were_timed_too_slow(gpu):
    gpu.us = lambda previous, call: 100
    timer = model_timer(gpu.routine(Harness(PROBLEM, gpu)), 24)
    times = []
    for us in (1, 2):
        gpu.us = lambda previous, call, us=us: us if call.kind == "ours" else 7
        times.append(timer())
    assert 0 < times[0] < times[1]


def test_long_calls_and_calls_that_no_graph_can_hold_are_timed_behind_themselves(gpu):
    long = gpu.routine(Harness(LinearProblem(8192, 8192, 8192), gpu))
    eager = Routine(Harness(PROBLEM, gpu), long.enqueue, graphs=False)
    for routine in (long, eager):
        assert model_timer(routine, 2)() == 7
        assert [call.kind for call in gpu.graph] == ["ours"] * 2


def test_an_operation_that_is_no_layer_has_no_neighbours(gpu):
    assert not has_neighbours(Harness(get_op("matmul").typical, gpu))


def test_neighbours_give_way_to_a_lack_of_memory_and_go_with_their_harness(gpu):
    harness = Harness(PROBLEM, gpu)
    assert has_neighbours(harness)
    gpu.free = 2 * ROTATION_BYTES
    harness = Harness(PROBLEM, gpu)
    assert model_timer(gpu.routine(harness), 24)() == 7
    assert not has_neighbours(harness)
    del harness
    gc.collect()
    assert not any(buffer() for buffer, _ in gpu.allocations)


def test_only_cuda_has_neighbours_and_they_leave_its_operands_alone(device):
    harness = Harness(LinearProblem(16, 512, 512), device, rotation=0)
    routine = own(harness, LINEAR.default(harness.problem, device.target))
    assert has_neighbours(harness) == (device.target.api == "cuda")
    assert routine.check().failure is None
    assert model_timer(routine, 12)() > 0
    assert harness.check_output().failure is None
