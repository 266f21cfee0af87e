"""The caller's CUDA context, stream and graphs, and GPUs that NVRTC cannot compile for."""

import collections
import contextlib
import functools
import gc
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpwave as ww
from tests.support import ROOT
from tests.support.calls import CALLS, converted, first_result, leading_array, with_leading_array
from tests.support.cli import warpwave
from warpwave import backends
from warpwave.core import Target

SAXPY = ROOT / "examples" / "saxpy.cu"
SLEEP_CYCLES = 100_000_000  # 50 ms, for the host to queue what follows


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture(params=["default stream", "own stream"])
def green(request, torch):
    """Makes a green context of 8 SMs the caller's."""
    from torch.cuda.green_contexts import GreenContext

    torch.zeros(1, device="cuda")
    context = GreenContext.create(num_sms=8, device_id=0)

    @contextlib.contextmanager
    def entered():
        torch.cuda.synchronize()
        with contextlib.ExitStack() as stack:
            if request.param == "own stream":
                stack.enter_context(torch.cuda.stream(context.Stream()))
            else:
                context.set_context()
                stack.callback(context.pop_context)
            yield
            torch.cuda.current_stream().synchronize()

    return entered


def filled_late(torch, values):
    late = torch.zeros_like(values)
    torch.cuda._sleep(SLEEP_CYCLES)
    return torch.maximum(values, values, out=late) if not values.is_complex() else late.add_(values)


def test_each_operation_is_ordered_in_a_green_context(torch, green):
    for name in CALLS:
        function, x, *rest = converted(name, lambda one: torch.tensor(one).cuda())
        expected = first_result(function(x, *rest))
        with green():
            for _ in range(2):  # the first round loads kernels, which waits for the device
                late = with_leading_array(x, filled_late(torch, leading_array(x)))
                found = first_result(function(late, *rest)).cpu()
                assert torch.equal(found, expected.cpu()), name


@pytest.mark.parametrize("m", [8, 96, 2048])
def test_clusters_and_large_grids_run_in_a_green_context(torch, green, m):
    x, weight = (torch.randn(n, 4096, device="cuda").bfloat16() for n in (m, 2048))
    with green():
        for _ in range(2):  # cold and warm
            found = ww.linear(filled_late(torch, x), weight)
        sums = ww.scan(torch.ones(1 << 24, dtype=torch.int32, device="cuda"))
    assert torch.equal(found, ww.linear(x, weight))
    assert torch.equal(sums, torch.arange(1, 1 + (1 << 24), device="cuda"))


def test_a_users_kernel_and_host_arrays_in_a_green_context(torch, green):
    saxpy, ones = ww.load(SAXPY, "cuda:0")["saxpy"], torch.ones(256, device="cuda")
    with green():
        for _ in range(2):
            y, on_host = torch.zeros_like(ones), np.zeros(256, np.float32)
            saxpy.launch(1, 256, np.float32(2), filled_late(torch, ones), y, np.int32(256))
            saxpy.launch(1, 256, np.float32(3), filled_late(torch, ones), on_host, np.int32(256))
            assert (y == 2).all() and (on_host == 3).all()
            assert ww.reduce(on_host, device="cuda:0") == 768


def test_a_launch_waits_for_the_stream_of_each_library(torch, cupy):
    saxpy, ones = ww.load(SAXPY, "cuda:0")["saxpy"], torch.ones(256, device="cuda")
    torch.cuda.synchronize()
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            x, y = cupy.ones(256, np.float32), filled_late(torch, ones)
            saxpy.launch(1, 256, np.float32(2), x, y, np.int32(256))
            assert (y == 3).all()


def captured(cupy, work):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        work()
        stream.synchronize()
        stream.begin_capture()
        result = work()
        return stream, stream.end_capture(), result


def awkward_gemm(cupy):
    x, weight = (cupy.ones((rows, 1001), np.float16) for rows in (200, 264))
    return functools.partial(ww.linear, x, weight), 1001


def dropped_result(cupy):
    x = cupy.ones((64, 64), np.float32)
    return lambda: ww.reduce(ww.matmul(x, x), "max"), 64


def long_simulation(cupy):
    grid, keeps = cupy.ones((64, 64), np.float32), [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    return functools.partial(ww.stencil, grid, keeps, 1100), 1


def dropped_edges(cupy):
    x = cupy.arange(64, dtype=np.float32)
    return lambda: ww.histogram(x, 8, (0, 64))[0], 8


@pytest.mark.parametrize("case", [awkward_gemm, dropped_result, long_simulation, dropped_edges])
def test_a_replay_leaves_new_cupy_arrays_alone(cupy, case):
    work, expected = case(cupy)
    cupy.cuda.Device().synchronize()
    stream, graph, result = captured(cupy, work)
    with stream:
        sizes = [512 << shift for shift in range(11) for _ in range(8)]
        others = [cupy.full(size, 7, np.uint8) for size in reversed(sizes)]
        result.fill(0)
        graph.launch(stream)
        assert all((other == 7).all() for other in others)
        assert (result == expected).all()


def test_a_cupy_graph_reuses_its_scratch_and_gives_it_back(cupy, monkeypatch):
    # The graphs of earlier tests would give theirs back in the middle of this one.
    monkeypatch.setattr("warpwave.arrays.cupy_graphs._pools", collections.OrderedDict())
    (call, _), pool = awkward_gemm(cupy), cupy.get_default_memory_pool()
    out, held = call(), []
    for calls in (1, 50):
        gc.collect()
        call(out=out)
        before = pool.used_bytes()
        _, graph, _ = captured(cupy, lambda calls=calls: [call(out=out) for _ in range(calls)])
        held.append(pool.used_bytes() - before)
        del graph
        for _ in range(500):  # the driver tells of its end on another thread
            call(out=out)
            if pool.used_bytes() <= before:
                break
            time.sleep(0.01)
        assert pool.used_bytes() <= before
    assert held[0] == held[1] > 0


def test_threads_that_first_use_a_gpu_at_once_share_one_stream(cuda):
    fresh, start = type(cuda)(cuda.index), threading.Barrier(8, timeout=60)

    def stream(_):
        start.wait()
        return fresh.stream

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(stream, range(8)))) == 1


@pytest.fixture
def old_and_new_gpu(monkeypatch):
    """A machine with a P100, an A100 and a GPU from the future."""
    device = pytest.importorskip("warpwave.backends.cuda.device")

    class StandIn(device.CudaDevice):
        memory_bytes = 1 << 30

        def __init__(self, index):
            name, arch = [("Tesla P100", "sm_60"), ("A100", "sm_80"), ("Z100", "sm_990")][index]
            backends.Device.__init__(self, f"cuda:{index}", Target("cuda", arch, name))

    driver = types.SimpleNamespace(
        cuInit=lambda flags: (0,),
        cuDriverGetVersion=lambda: (0, 13000),
        cuDeviceGetCount=lambda: (0, 3),
    )
    monkeypatch.setattr(device, "driver", driver)
    monkeypatch.setattr(device, "CudaDevice", StandIn)
    discovered = backends._discover_once
    anew = functools.cache(
        lambda api: (discovered.__wrapped__ if api == "cuda" else discovered)(api)
    )
    monkeypatch.setattr(backends, "_discover_once", anew)
    monkeypatch.setattr(backends, "_by_name", backends._by_name.__wrapped__)


@pytest.mark.usefixtures("old_and_new_gpu")
def test_a_gpu_that_nothing_compiles_for_is_listed_with_the_reason_and_not_used():
    assert str(backends.default_device()) == str(backends.get_device("cuda:1")) == "cuda:1"
    reason = "Tesla P100 is sm_60, and warpwave needs sm_70 or newer"
    for name in ("cuda", "cuda:0"):
        with pytest.raises(ww.DeviceError, match=reason):
            backends.get_device(name)
    listing = " ".join(warpwave("devices").stdout.split())
    assert "cuda:0 is unsupported: Tesla P100 is sm_60" in listing
    assert "cuda:2 is unsupported: Z100 is sm_990" in listing
