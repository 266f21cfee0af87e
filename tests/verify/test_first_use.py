"""On a GPU that the kernels have never run on, each is checked before it serves a call."""

import types

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS, converted, first_result
from warpwave.runtime import dispatch
from warpwave.verify import first_use

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def make_unproven(cuda, monkeypatch):
    """Returns the set of the kernels that have passed since."""

    def make():
        monkeypatch.setattr(cuda, "is_proven", False)
        monkeypatch.setattr(first_use, "_passed", set())
        dispatch.forget()
        return first_use._passed

    return make


@pytest.fixture(params=["with room", "full"])
def memory(request, cuda, monkeypatch):
    """Really filling the GPU would fail the tests that run beside this one."""
    from cuda.bindings import driver

    if request.param == "full":
        refusal = (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
        monkeypatch.setattr(cuda, "_free_bytes", lambda: 0)
        monkeypatch.setattr(driver, "cuMemAlloc", lambda nbytes: refusal)


def replayed(torch, call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = first_result(call())
    result.zero_()
    graph.replay()
    return result


@pytest.mark.parametrize("name", CALLS)
def test_a_first_use_can_be_captured(torch, make_unproven, memory, name):
    function, *arguments = converted(name, lambda one: torch.tensor(one).cuda())
    expected = first_result(function(*arguments))
    passed = make_unproven()
    assert torch.equal(replayed(torch, lambda: function(*arguments)), expected)
    assert passed


@pytest.mark.parametrize("m", [1, 16, 512])
def test_a_models_gemm_is_checked_in_the_middle_of_a_capture(torch, make_unproven, memory, m):
    x, weight = (torch.ones(n, 4096, device="cuda", dtype=torch.bfloat16) for n in (m, 2048))
    passed = make_unproven()
    assert (replayed(torch, lambda: ww.linear(x + x, weight) + 8192) == 16384).all()
    assert passed


def test_a_wrong_kernel_is_refused(torch, cuda, make_unproven, memory, monkeypatch):
    from warpwave.compile import nvrtc

    make_unproven()
    original = nvrtc.source_text

    def wrong(kernel):
        stops = " return;" if kernel.path.parent.name == "transpose" else ""
        return original(kernel).replace("#define WW_OPEN(name)", f"#define WW_OPEN(name){stops}")

    monkeypatch.setattr(nvrtc, "source_text", wrong)
    monkeypatch.setattr(cuda, "_kernels", {})
    with pytest.raises(ww.DeviceError, match="failed its first check on cuda"):
        ww.transpose(torch.ones(20, 40, device="cuda"))


def test_only_the_check_spills_to_the_host(cuda, make_unproven, monkeypatch):
    make_unproven()
    monkeypatch.setattr(cuda, "_free_bytes", lambda: 0)
    with pytest.raises(ww.DeviceError, match="too large for the memory"):
        ww.transpose(np.ones((20, 40), np.float32), device=cuda)
    assert first_use._passed


@pytest.mark.parametrize(
    ("model", "compiler", "is_proven"),
    [
        (H100, "NVRTC 13.0", True),
        (H100, "NVRTC 12.6", False),
        ("NVIDIA H100 PCIe", "NVRTC 13.0", False),
        ("NVIDIA L4", "NVRTC 13.0", False),
    ],
)
def test_which_cuda_devices_are_proven(monkeypatch, model, compiler, is_proven):
    device = pytest.importorskip("warpwave.backends.cuda.device")
    properties = types.SimpleNamespace(
        multiprocessor_count=1, max_shared_memory_per_block_optin=1, max_threads_per_block=1
    )
    card = types.SimpleNamespace(name=model, arch="90", properties=properties)
    monkeypatch.setattr(device, "Card", lambda index: card)
    monkeypatch.setattr(device.driver, "cuDeviceGet", lambda index: (0, index))
    monkeypatch.setattr(device.nvrtc, "version", lambda: compiler)
    assert device.CudaDevice(0).is_proven == is_proven


@pytest.mark.parametrize(
    ("platform", "model", "is_proven"),
    [
        ("NVIDIA CUDA", H100, True),
        ("NVIDIA CUDA", "NVIDIA GeForce RTX 4090", False),
        ("AMD Accelerated Parallel Processing", "gfx1100", False),
        ("Intel(R) OpenCL", "Intel(R) HD Graphics", False),
    ],
)
def test_which_opencl_gpus_are_proven(platform, model, is_proven):
    opencl = pytest.importorskip("warpwave.backends.opencl")
    handle = types.SimpleNamespace(
        name=model, platform=types.SimpleNamespace(name=platform), type=opencl.cl.device_type.GPU
    )
    assert opencl._is_proven(handle) == is_proven
