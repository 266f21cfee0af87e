"""The HIP back end's logic, with the emulator behind HIP's calls. No AMD GPU has run it."""

import gc
import inspect
import math
import re
import types

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import warpwave
from tests.support.fake_hip import FakeHip
from tests.support.small_cases import check_in_exact_buffers, problem_of
from tests.support.user_kernels import ORDINARY, assert_ordinary_kernels_are_right
from warpwave.arrays import get_library
from warpwave.core import Kernel, Launch, Plan, Pointer
from warpwave.ops import get_op
from warpwave.verify import first_use

bindings = pytest.importorskip("hip.hip")
backend = pytest.importorskip("warpwave.backends.hip")

X = np.random.default_rng(0).integers(-9, 9, (1000, 40)).astype(np.float32)


@pytest.fixture
def hip(monkeypatch):
    monkeypatch.setattr(backend, "hip", fake := FakeHip())
    monkeypatch.setattr(first_use, "_passed", set())
    fake.devices = backend.discover()
    return fake


def test_the_fake_runtime_has_the_signatures_of_the_bindings():
    for name, function in inspect.getmembers(FakeHip(), inspect.ismethod):
        if name.startswith("hip"):
            declared = re.match(r"\w+\((.*)\)", getattr(bindings, name).__doc__)[1]
            assert re.findall(r"(\w+)(?:,|$)", declared) == list(
                inspect.signature(function).parameters
            )
    card = bindings.hipDeviceProp_t()
    FakeHip().hipGetDeviceProperties(fields := types.SimpleNamespace(), 0)
    assert all(isinstance(getattr(card, name), type(value)) for name, value in vars(fields).items())


def test_each_device_runs_its_own_code_and_the_callers_device_stays_current(hip):
    assert [(str(d), d.target.arch) for d in hip.devices] == [
        ("hip:0", "gfx942"),
        ("hip:1", "gfx1100"),
    ]
    for device in hip.devices:
        assert (ww.matmul(X[:50], X[:30].T, device=device) == X[:50] @ X[:30].T).all()
        assert hip.current == 0
        assert hip.launches[-1][2] == device.stream


def test_a_users_kernels_run_and_their_buffers_are_freed(hip):
    assert_ordinary_kernels_are_right(ww.load(ORDINARY, hip.devices[1]))
    gc.collect()
    assert not hip.buffers


def test_a_kernel_is_checked_once_and_on_a_small_problem(hip):
    assert (ww.transpose(X, device=hip.devices[0]) == X.T).all()
    (small, large) = (blocks for name, blocks, _ in hip.launches if name.startswith("transpose"))
    assert small < large
    assert "compare" in [name for name, *_ in hip.launches]
    hip.launches.clear()
    ww.transpose(X[:936], device=hip.devices[0])
    assert len(hip.launches) == 1


def test_a_kernel_that_fails_its_check_never_serves(hip):
    def spoil():
        if hip.launches[-1][0].startswith("transpose"):
            for region in hip.buffers.values():  # the result's first element, behind its guard
                region.contents[4096:4100] += np.uint8(region.start >> 24 & 255)

    hip.after_launch = spoil
    with pytest.raises(ww.DeviceError, match="failed its first check on hip:0"):
        ww.transpose(X, device=hip.devices[0])


def test_the_timer_and_an_error(hip):
    device = hip.devices[0]
    assert device.timer(lambda: hip.launches.extend("ab"))() == 2000
    with pytest.raises(ww.DeviceError, match="HIP failed: out of memory"):
        device.allocate(2**31)


@pytest.mark.parametrize("blocks", [2**24 + 2, 2**31 - 1])
def test_a_launch_with_too_many_threads_for_one_dimension(hip, tmp_path, blocks):
    (path := tmp_path / "k.cl").write_text(
        '#include "portable/portable.h"\nWW_KERNEL(256) void last(WW_ARRAY(int, out))'
        " { if (ww_block() == ww_blocks() - 1) *out = ww_block(); }"
    )
    device, out = hip.devices[0], np.zeros(1, np.int32)
    plan = Plan((Launch(Kernel(path, "last"), blocks, 256, (Pointer("out"),)),))
    buffer = device.allocate(4)
    device.load(plan, ["out"])([buffer.address], device.stream)
    device.download(out, buffer.address)
    assert sum(map(math.prod, hip.grids)) == blocks
    assert out == blocks - 1  # the last grid is small enough for the fake runtime to run


def test_a_real_plan_with_that_many_threads_runs_and_is_exported_alike(hip):
    fields, variant = "M=65537,N=65539,K=1", "naive-coalesced1"
    problem, device = problem_of(f"op=gemm,{fields}"), hip.devices[0]
    op, target = get_op("gemm"), device.target
    plan = op.plan(op.variant(variant, problem, target), problem, op.operands(problem), target)
    (launch,) = plan.launches
    assert launch.blocks * launch.threads > 2**32
    hip.most_blocks_run, names = 0, [*op.inputs, "out"]
    device.load(plan, names)([0] * len(names), device.stream, op.sample_numbers(problem))
    assert sum(map(math.prod, hip.grids)) == launch.blocks
    text = warpwave("source", "gemm", "--language=hip", "--problem", fields, "--variant", variant)
    assert re.findall(r"(\d+) blocks of", text.stdout) == [str(x) for x, _, _ in hip.grids]
    assert "#define ww_block() ww_folded_block()" in text.stdout


@pytest.mark.parametrize(
    ("index", "fields"), [(0, "op=transpose,shape=3x68x76,axes=0x2x1"), (1, "op=scan,length=50011")]
)
def test_results_are_right_where_the_limit_is_low(hip, monkeypatch, index, fields):
    hip.max_threads = 1300
    monkeypatch.setattr("warpwave.compile.folded_grid.MAX_THREADS", hip.max_threads)
    check_in_exact_buffers(problem_of(fields), hip.devices[index])
    assert max(rows for _, rows, _ in hip.grids) > 1


def test_a_users_grid_with_that_many_threads_is_refused_on_the_emulator_too(tmp_path):
    (path := tmp_path / "k.cu").write_text("__global__ void k() {}")
    with pytest.raises(ww.DeviceError, match="at most 4,294,967,295 threads"):
        ww.load(path, "emu:gfx942")["k"].launch(2**24, 256)


def test_pytorchs_tensors_for_rocm_run_on_the_callers_stream(hip, monkeypatch):
    torch = pytest.importorskip("torch")
    library = get_library("torch")
    monkeypatch.setattr(torch.version, "hip", "7.2")
    monkeypatch.setattr(
        torch._C, "_cuda_getCurrentRawStream", lambda index: 70 + index, raising=False
    )
    monkeypatch.setattr(
        inspect.getmodule(library), "get_device", {str(d): d for d in hip.devices}.get
    )
    device = library.device(types.SimpleNamespace(is_cuda=True, device=torch.device("cuda:1")))
    assert device is hip.devices[1]
    assert library.stream_getter(device)([]) == 71
