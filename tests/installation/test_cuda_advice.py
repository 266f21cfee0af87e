"""What `warpwave devices` says about drivers and libraries that do not fit."""

import json
import re
from dataclasses import replace

import pytest

from tests.support.cli import warpwave
from warpwave.core import Target
from warpwave.installation import cuda_advice, cuda_stack
from warpwave.installation.cuda_stack import Stack, Torch

CU126, CU128, CU130 = (Torch((2, 11), cuda) for cuda in ((12, 6), (12, 8), (13, 0)))
ON_12 = Stack((12, 2), (12, 9), (12, 6), CU126, capabilities=(80,))
ON_13 = Stack((13, 0), (13, 3), (13, 0), CU130, has_nvrtc_13=True, capabilities=(90,))
TO_TORCH_13 = "install --force-reinstall torch"
TO_CU126, TO_CU128 = (f"{TO_TORCH_13} --index-url cu{number}" for number in (126, 128))
DROP_NVRTC_13 = "uninstall nvidia-cuda-nvrtc"


@pytest.fixture(autouse=True)
def short_commands(monkeypatch):
    monkeypatch.setattr(cuda_advice, "install", lambda *words: " ".join(("install", *words)))
    monkeypatch.setattr(cuda_advice, "uninstall", lambda *words: " ".join(("uninstall", *words)))
    monkeypatch.setattr(cuda_advice, "install_extra", lambda extra: extra)
    monkeypatch.setattr(cuda_advice, "_TORCH_INDEX", "")


def steps_of(advice):
    return re.split(r"[Rr]un: ", advice)[1].split(" && ")


@pytest.mark.parametrize(
    "stack",
    [
        Stack(),
        ON_12,
        ON_13,
        replace(ON_12, driver=(13, 1)),
        replace(ON_13, nvrtc=(13, 2)),
        replace(ON_13, plugins={"JAX": (12,), "CuPy": (13,)}),
        replace(ON_12, driver=(13, 0), nvrtc=(13, 0), plugins={"JAX": (13,)}, has_nvrtc_13=True),
        Stack(None, (13, 3), (13, 0), Torch((2, 13), None)),
    ],
)
def test_a_stack_that_works_gets_no_advice(stack):
    assert not cuda_advice.obstacle(stack) and not list(cuda_advice.warnings(stack))


@pytest.mark.parametrize(
    ("stack", "reason", "steps"),
    [
        (
            replace(ON_13, driver=(12, 4)),
            "it runs CUDA 12.4, and cuda-bindings is 13.3. Install driver 580",
            [TO_CU126, DROP_NVRTC_13, "cuda12"],
        ),
        (
            replace(ON_13, driver=(12, 8), capabilities=(120,)),
            "it runs CUDA 12.8",
            [TO_CU128, DROP_NVRTC_13, "cuda12"],
        ),
        (
            replace(ON_12, nvrtc=(13, 0), has_nvrtc_13=True),
            "it runs CUDA 12.2, and NVRTC is 13.0",
            [DROP_NVRTC_13, "cuda12"],
        ),
        (replace(ON_12, nvrtc=(12, 1), torch=None), "NVRTC 12.1 is too old", ["cuda12"]),
    ],
)
def test_what_keeps_the_kernels_from_running(stack, reason, steps):
    assert reason in cuda_advice.obstacle(stack)
    assert steps_of(cuda_advice.obstacle(stack)) == steps


def test_no_package_mends_a_driver_from_before_cuda_12():
    advice = cuda_advice.obstacle(replace(ON_12, driver=(11, 8)))
    assert "Install driver 580" in advice and "un:" not in advice


@pytest.mark.parametrize(
    ("stack", "reason", "steps"),
    [
        (replace(ON_12, torch=CU130), "too old for this build of PyTorch", [TO_CU126, "cuda12"]),
        (
            replace(ON_12, plugins={"JAX": (13,), "CuPy": (13,)}),
            "too old for this build of JAX and CuPy",
            [
                *("uninstall jax-cuda13-plugin jax-cuda13-pjrt", "install jax[cuda12]"),
                *("uninstall cupy-cuda13x", "install cupy-cuda12x", "cuda12"),
            ],
        ),
        (replace(ON_13, torch=CU128), "PyTorch is for CUDA 12", [DROP_NVRTC_13, "cuda12"]),
        (replace(ON_12, driver=(13, 0), torch=CU130), "PyTorch is for CUDA 13", ["cuda13"]),
        (replace(ON_13, nvrtc=(12, 9), torch=None), "loads NVRTC 12.9", ["cuda13"]),
        (replace(ON_13, torch=Torch((2, 13), None)), "cannot use an NVIDIA GPU", [TO_TORCH_13]),
        (replace(ON_12, torch=Torch((2, 8), (12, 8))), "PyTorch 2.8 is too old", [TO_CU126]),
    ],
)
def test_what_only_earns_a_warning(stack, reason, steps):
    (warning,) = cuda_advice.warnings(stack)
    assert reason in warning and steps_of(warning) == steps
    assert not cuda_advice.obstacle(stack)


@pytest.mark.parametrize(
    ("stack", "capability", "steps"),
    [
        (ON_13, 70, [TO_CU126, DROP_NVRTC_13, "cuda12"]),
        (ON_13, 140, ["install --upgrade nvidia-cuda-nvrtc"]),
        (replace(ON_12, driver=(12, 8)), 120, [TO_CU128, "cuda12"]),
        (replace(ON_12, driver=(13, 0)), 120, [TO_TORCH_13, "cuda13"]),
        (Stack((12, 8), (12, 9), (12, 6)), 100, ["install --upgrade nvidia-cuda-nvrtc-cu12"]),
    ],
)
def test_a_gpu_that_this_nvrtc_does_not_know(monkeypatch, stack, capability, steps):
    pytest.importorskip("cuda.bindings")
    from warpwave.compile import nvrtc

    monkeypatch.setattr(nvrtc._bindings(), "nvrtcGetSupportedArchs", lambda: (0, [75, 80, 90]))
    monkeypatch.setattr(nvrtc, "read_stack", lambda: stack)
    assert steps_of(nvrtc.unsupported_reason(Target("cuda", f"sm_{capability}"))) == steps


@pytest.mark.parametrize(
    ("stack", "major"),
    [
        (Stack(), 13),
        (Stack(driver=(12, 8)), 12),
        (Stack(driver=(13, 0), torch=CU128), 12),
        (Stack(driver=(13, 0), plugins={"JAX": (12,)}), 12),
        (Stack(driver=(13, 0), torch=CU130, plugins={"JAX": (12,)}), 13),
    ],
)
def test_the_extra_to_install_follows_the_driver_and_then_the_frameworks(stack, major):
    assert cuda_advice.fitting_major(stack) == major


@pytest.mark.parametrize(("cuda", "release"), [("'12.8'", (12, 8)), ("None", None)])
def test_pytorchs_cuda_is_read_without_importing_it(tmp_path, monkeypatch, cuda, release):
    (package := tmp_path / "torch").mkdir()
    (package / "__init__.py").write_text("raise SystemExit")
    lines = ["__version__ = '2.12.1+x'", f"cuda: Optional[str] = {cuda}", "hip = '7.1.2'"]
    (package / "version.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    assert cuda_stack.read_stack().torch == Torch((2, 12), release)


def test_the_command_prints_the_versions_and_the_warnings(monkeypatch):
    command = pytest.importorskip("warpwave.cli.devices")
    monkeypatch.setattr(command, "read_stack", lambda: replace(ON_13, torch=CU128))
    printed = warpwave("devices").stdout
    assert "driver 13.0, cuda-bindings 13.3, NVRTC 13.0, PyTorch 12.8" in printed
    (warning,) = json.loads(warpwave("devices", "--json").stdout)["warnings"]
    assert warning.startswith("PyTorch is for CUDA 12") and warning in printed
