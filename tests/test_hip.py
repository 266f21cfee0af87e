"""The HIP back end's logic, with the emulator behind HIP's calls. No AMD GPU has run it."""

import gc
import inspect
import re
import types

import numpy as np
import pytest
from fake_hip import FakeHip
from test_user_kernels import ORDINARY, assert_ordinary_kernels_are_right

import warpwave as ww
from warpwave.measure import first_use
from warpwave.runtime.libraries import get_library

bindings = pytest.importorskip("hip.hip")
backend = pytest.importorskip("warpwave.backends.hip")

X = np.random.default_rng(0).integers(-9, 9, (1000, 40)).astype(np.float32)


@pytest.fixture
def hip(monkeypatch):
    monkeypatch.setattr(backend, "hip", fake := FakeHip())
    monkeypatch.setattr(first_use, "_passed", set())
    fake.devices = backend.discover()
    return fake


def test_the_stand_in_has_the_signatures_of_the_bindings():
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
