"""Devices by name, their memory, and what is said when a part is not installed."""

import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpwave as ww
from warpwave.backends import default_device, get_device
from warpwave.backends.base import made_once

HEAVY_MODULES = "torch cupy jax cuda pyopencl dask distributed matplotlib typer rich"


def printed_by(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_import_loads_no_runtime():
    assert "numpy" not in printed_by("import sys, warpwave; print(*sys.modules)").split()
    loaded = printed_by("import sys; from warpwave import *; print(*sys.modules)").split()
    assert "warpwave.api" in loaded
    assert not set(loaded) & set(HEAVY_MODULES.split())


def test_a_device_is_found_by_its_name(device):
    assert device in ww.devices()
    assert get_device(str(device)) is get_device(device) is device
    assert [str(other) for other in ww.devices()].count(str(device)) == 1


def test_the_first_gpu_is_the_default_and_needs_no_number(cuda):
    assert get_device("cuda") is default_device() is get_device("cuda:0")


def test_cpu_is_also_an_opencl_device(cpu):
    count = sum(device.target.api == "opencl" for device in ww.devices())
    assert cpu in [get_device(f"opencl:{index}") for index in range(count)]
    assert cpu.target.is_cpu


@pytest.mark.parametrize("name", ["", "gpu", "cuda:", "cuda:-1", "cuda:0 ", "cpu:x"], ids=repr)
def test_a_malformed_name_is_a_value_error(name):
    expected = "expected cpu, cuda:N, hip:N, opencl:N or emu:gfx942"
    with pytest.raises(ValueError, match=f"device={name!r}: {expected}"):
        get_device(name)


@pytest.mark.parametrize("name", ["cuda:99", "opencl:99", "hip:99"])
def test_an_absent_device_is_a_device_error(name):
    with pytest.raises(ww.DeviceError, match=f"device {name}: "):
        get_device(name)


def test_a_missing_extra_gives_one_line_that_names_it():
    lines = printed_by("""
import sys
for package in ("cuda", "pyopencl", "ziglang", "hip"):
    sys.modules[package] = None  # as if it were not installed
import numpy as np
import warpwave as ww
x = np.ones((2, 2), np.float16)
print(ww.devices())
for device in (None, "opencl:0", "cuda:0", "emu:gfx942"):
    try:
        ww.linear(x, x, device=device)
    except ww.DeviceError as error:
        print(error)
""").splitlines()
    assert lines[0] == "[]"
    for line, extra in zip(lines[1:], ("cpu", "cpu", "cuda1[23]", "amd"), strict=True):
        assert re.search(rf'needs the "({extra})" extra: .*pip install .*\[\1\]', line)


def test_memory_is_filled_and_copied_at_any_offset(device):
    buffer = device.allocate(16)
    device.fill(buffer.address, 1, 16)
    device.fill(buffer.address + 3, 2, 2)
    device.upload(buffer.address + 7, np.array([3, 4, 5], np.uint8))
    part = np.empty(9, np.uint8)
    device.download(part, buffer.address + 2)
    assert part.tolist() == [1, 2, 2, 1, 1, 3, 4, 5, 1]


def test_more_memory_than_there_is_is_a_device_error(device):
    device.require_room([1024, 1024])
    with pytest.raises(ww.DeviceError, match=f"too large for the memory of {device}"):
        device.require_room([device.memory_bytes // 8] * 9)
    with pytest.raises(ww.DeviceError):
        device.allocate(2**50)


def test_threads_that_ask_at_once_share_one_context():
    class Slow:
        @made_once
        def context(self):
            time.sleep(0.05)
            return object()

    owner, start = Slow(), threading.Barrier(4, timeout=60)

    def ask(_):
        start.wait()
        return owner.context

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(ask, range(4)))) == 1


def test_without_an_opencl_runtime_the_message_serves_gpus_too(monkeypatch):
    opencl = pytest.importorskip("warpwave.backends.opencl")
    from warpwave.backends import opencl_loader

    def no_platforms():
        raise opencl.cl.LogicError("PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(opencl.cl, "get_platforms", no_platforms)
    monkeypatch.setattr(opencl_loader, "_bundled_runtimes", list)
    with pytest.raises(ww.DeviceError, match=r"GPU's comes with its driver.*\[cpu\]"):
        opencl.discover.__wrapped__()  # past its cache
