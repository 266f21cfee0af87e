"""Streams, graphs and overlapping launches, which only a real GPU can get wrong."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warpwave as ww
from tests.support.pytorch import assert_rounded, exact, operands
from warpwave.api import call_of
from warpwave.runtime import dispatch
from warpwave.runtime.launchers import plan_for
from warpwave.torch import autocast, swap_linears

SLEEP_CYCLES = 20_000_000  # 10 ms, for the host to queue what follows
ROWS = [8, 96, 1024]
WIDTH = 1024
REPEATS = 8


@pytest.fixture
def gpu(cuda):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that is built for CUDA")
    torch.manual_seed(0)
    return torch.device(cuda.name)


def one_of_each_family(x, weight, **options):
    """The most promising ones, compiled in parallel."""
    names = reversed(ww.variants(ww.linear, x, weight, **options))
    chosen = list({name.partition("-")[0]: name for name in names}.values())
    call = call_of(ww.linear, x, weight, **options)
    plans = [plan_for(call, dispatch.named_variant(call, name)) for name in chosen]
    assert not call.device.compile_all(kernel for plan in plans for kernel in plan.kernels)
    return chosen


def captured(work):
    graph = torch.cuda.CUDAGraph()
    gc.disable()  # PyTorch spoils a capture if it frees an earlier test's graph during it
    try:
        # Earlier tests leave threads of JAX and OpenCL, whose calls are not ours to answer for.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            return graph, work()
    finally:
        gc.enable()


def test_releasing_what_we_own_does_not_spoil_a_capture(gpu, cuda):
    x, weight, _ = operands(gpu, (8,), WIDTH, WIDTH)
    expected, buffer = ww.linear(x, weight), cuda.allocate(2**24)
    owned = [buffer, cuda.timer(functools.partial(cuda.fill, buffer.address, 0, 16))]
    del buffer

    def work():
        first = ww.linear(x, weight)
        owned.clear()
        return first, ww.linear(x, weight)

    graph, results = captured(work)
    graph.replay()
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.parametrize("k", [256, 250])  # the second needs scratch memory
def test_a_graph_captures_a_cold_call(gpu, cuda, monkeypatch, k):
    monkeypatch.setattr(cuda, "_kernels", {})
    x, weight, bias = operands(gpu, (16,), 512, k)
    graph, result = captured(lambda: ww.linear(x, weight, bias))
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_rounded(result, exact(x, weight, bias))


def test_a_graph_keeps_the_addresses_of_each_call(gpu):
    calls = [operands(gpu, (16,), 512, 256) for _ in range(3)]
    graph, results = captured(lambda: [ww.linear(*inputs) for inputs in calls[:2]])
    results.append(ww.linear(*calls[2]))
    graph.replay()
    for result, inputs in zip(results, calls, strict=True):
        assert_rounded(result, exact(*inputs))


def test_a_call_waits_for_its_own_stream(gpu):
    source, weight, bias = operands(gpu, (16,), 512, 256)
    x = torch.zeros_like(source)
    ww.linear(x, weight, bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)
        x.copy_(source)
        result = ww.linear(x, weight, bias)
    torch.cuda.synchronize()
    assert_rounded(result, exact(source, weight, bias))


def test_a_thread_that_has_not_used_cuda_yet(gpu):
    inputs = operands(gpu, (16,), 512, 256)
    expected = ww.linear(*inputs)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(ww.linear, *inputs).result(), expected)


def test_a_long_sum_gives_the_same_bits_on_two_streams_and_in_a_graph(gpu):
    x, weight, _ = operands(gpu, (32,), 512, 7168)
    names = ww.variants(ww.linear, x, weight)
    splitting = [name for name in names if "-split" in name and "-split1-" not in f"{name}-"]
    streams = [torch.cuda.Stream() for _ in range(2)]
    for name in dict.fromkeys(
        one_of_each_family(x, weight, out_dtype=torch.float32) + splitting[:2]
    ):
        call = functools.partial(ww.linear, x, weight, out_dtype=torch.float32, variant=name)
        expected = call()
        assert_rounded(expected, exact(x, weight))
        graph, replayed = captured(call)
        results = []
        for stream in streams:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(SLEEP_CYCLES)
        for stream in streams * REPEATS:
            with torch.cuda.stream(stream):
                results.append(call())
        for _ in range(REPEATS):
            replayed.zero_()
            graph.replay()
            results.append(replayed.clone())
        torch.cuda.synchronize()
        assert all(torch.equal(result, expected) for result in results), name


@pytest.mark.parametrize("m", ROWS)
@pytest.mark.parametrize("writer", ["torch", "ours"])
@pytest.mark.parametrize("written", ["x", "weight", "out"])
def test_a_launch_waits_for_the_kernel_that_writes_its_operand(gpu, m, writer, written):
    x, weight, _ = operands(gpu, (m,), WIDTH, WIDTH)
    out = x.new_empty(m, WIDTH)
    target = {"x": x, "weight": weight, "out": out}[written]
    # A long sum keeps our writer busy well after it has let the next kernel start.
    left, right, _ = operands(gpu, (len(target),), WIDTH, 16 * WIDTH)
    values = ww.linear(left, right, variant="own")
    # PyTorch's writer is a reduction: slow too, and a kernel where `copy_` would be a memcpy.
    stacked = values.expand(64, *values.shape)

    def rounds(name):
        results = []
        for _ in range(REPEATS):
            target.fill_(torch.nan)
            if writer == "ours":
                ww.linear(left, right, out=target, variant="own")
            else:
                torch.amax(stacked, 0, out=target)
            results.append(ww.linear(x, weight, out=out, variant=name).clone())
        return results

    for name in one_of_each_family(x, weight):
        target.copy_(values)
        torch.cuda.synchronize()
        expected = ww.linear(x, weight, variant=name)
        graph, replayed = captured(functools.partial(rounds, name))
        graph.replay()
        torch.cuda._sleep(SLEEP_CYCLES)
        queued = rounds(name)
        assert all(torch.equal(result, expected) for result in replayed + queued), name


@pytest.mark.parametrize("m", ROWS)
def test_a_weight_is_not_read_early_while_an_earlier_launch_may_write_it(gpu, m):
    x, weight, _ = operands(gpu, (m,), WIDTH, WIDTH)
    left, right, _ = operands(gpu, (WIDTH,), WIDTH, 16 * WIDTH)
    small = operands(gpu, (1,), 8, 64)
    values = ww.linear(left, right, variant="own")
    ww.linear(*small, variant="own")

    def work(name):
        weight.fill_(torch.nan)
        ww.linear(left, right, out=weight, variant="own")
        ww.linear(*small, variant="own")  # lets the next one start before the writer has ended
        return ww.linear(x, weight, variant=name)

    for name in one_of_each_family(x, weight):
        expected = ww.linear(x, values, variant=name)
        graph, result = captured(functools.partial(work, name))
        for _ in range(REPEATS):
            graph.replay()
            assert torch.equal(result, expected), name


@pytest.mark.parametrize("m", ROWS)
def test_a_chain_of_calls_that_read_their_weights_early(gpu, m):
    x = operands(gpu, (m,), k=WIDTH)[0]
    weights = [operands(gpu, n=WIDTH, k=WIDTH)[1] for _ in range(4)]
    for name in one_of_each_family(x, weights[0]):
        chain = functools.partial(
            functools.reduce, functools.partial(ww.linear, variant=name), weights, x
        )
        graph, result = captured(chain)
        weights[0].neg_()  # a replay reads the weights as they are then
        graph.replay()
        assert torch.equal(result, chain()), name


@pytest.mark.parametrize("m", ROWS)
def test_a_launch_waits_for_the_kernel_that_reads_what_it_writes(gpu, m):
    x, weight, _ = operands(gpu, (m,), 8 * WIDTH, WIDTH)
    source, other, _ = operands(gpu, (m,), WIDTH, 8 * WIDTH)
    expected, shared = ww.linear(source, other, variant="own"), torch.empty_like(source)
    for name in one_of_each_family(x, weight):
        ww.linear(x, weight, out=shared, variant=name)
        ww.linear(shared, other, variant="own")
        torch.cuda._sleep(SLEEP_CYCLES)
        results = []
        for _ in range(REPEATS):
            shared.copy_(source)
            results.append(ww.linear(shared, other, variant="own"))
            ww.linear(x, weight, out=shared, variant=name)
        assert all(torch.equal(result, expected) for result in results), name


def test_compiled_with_cuda_graphs(gpu, monkeypatch):
    ran = []
    monkeypatch.setattr(dispatch, "observers", [lambda problem, _: ran.append(problem)])
    torch.compiler.reset()
    layer = swap_linears(torch.nn.Linear(256, 512, device=gpu, dtype=torch.bfloat16))
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for _ in range(4):  # warms up, records, replays
            x = operands(gpu, (16,), k=256)[0]
            assert_rounded(compiled(x), exact(x, layer.weight, layer.bias))
    assert {problem.M for problem in ran} == {16}


def test_autocast_casts_a_weight_once(gpu):
    weight = torch.nn.Linear(32, 24, device=gpu).weight
    with torch.autocast("cuda", torch.bfloat16):
        first, second = autocast.cast(weight), autocast.cast(weight)
    assert first.data_ptr() == second.data_ptr()
    assert torch.equal(first, weight.bfloat16())


@pytest.mark.parametrize("grad", [False, True])
def test_tensors_on_two_devices_are_refused(gpu, grad):
    x, weight, _ = operands(gpu, grad=grad)
    ww.linear(x, weight)
    with pytest.raises(ValueError, match=f"x is on the device {gpu} but weight is on cpu"):
        ww.linear(x, weight.cpu())
