"""Which `libamdhip64` the real hip-python ends up with, among stubs that name themselves."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("hip.hip")
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

# The name is the first field of a device's properties.
LIBRARY = """
int hipGetDeviceCount(int *count) { return *count = 1, STATUS; }
int hipGetDevicePropertiesR0600(char *name, int device) { return !__builtin_strcpy(name, NAME); }
const char *hipGetErrorString(int error) { return "no ROCm-capable device is detected"; }
"""
PROGRAM = """
import ctypes, json, re, sys
before, after = json.loads(sys.argv[1])
[ctypes.CDLL(path) for path in before]
from warpwave import DeviceError
from warpwave.backends import get_device
try:
    said = get_device("hip:0").target.name
except DeviceError as error:
    said = str(error)
[ctypes.CDLL(path) for path in after]
print(json.dumps([said, len(set(re.findall("/.*libamdhip64.*", open("/proc/self/maps").read())))]))
"""
PLAIN, VERSIONED = "libamdhip64.so", "libamdhip64.so.7"
IN_TORCH, IN_ROCMS_WHEEL = f"site/torch/lib/{PLAIN}", f"site/_rocm_sdk_core/lib/{VERSIONED}"
SYSTEM = f"system/{PLAIN}"


@pytest.fixture
def build(tmp_path):
    def built(location, *options, status=0):
        (path := tmp_path / location).parent.mkdir(parents=True, exist_ok=True)
        if location.startswith("site"):
            (path.parents[1] / "__init__.py").touch()
        command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{VERSIONED}", "-o", path, "-xc", "-"]
        command += [f'-DNAME="{location}"', f"-DSTATUS={status}", *options]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
        return str(path)

    return built


def outcome(folder, before=(), after=()):
    """The device's name or the error, and how many runtimes the process has."""
    variables = {"LD_LIBRARY_PATH": str(folder / "system"), "ROCM_PATH": str(folder / "rocm")}
    variables["PYTHONPATH"] = os.pathsep.join([str(folder / "site"), *sys.path])
    command = [sys.executable, "-c", PROGRAM, json.dumps([before, after])]
    return tuple(json.loads(subprocess.check_output(command, env=os.environ | variables)))


@pytest.mark.parametrize("has_another", [False, True])
def test_the_runtime_that_is_loaded_serves(tmp_path, build, has_another):
    if has_another:
        build(SYSTEM)
    location = f"some where/{VERSIONED}"
    assert outcome(tmp_path, before=[build(location)]) == (location, 1)


@pytest.mark.parametrize("location", [IN_TORCH, IN_ROCMS_WHEEL])
def test_pytorch_finds_its_own_when_it_comes_later(tmp_path, build, location):
    build(SYSTEM)
    assert outcome(tmp_path, after=[build(location)]) == (location, 1)


def test_of_two_that_are_loaded_pytorchs_serves(tmp_path, build):
    assert outcome(tmp_path, before=[build(IN_TORCH), build(SYSTEM)]) == (IN_TORCH, 2)


without_rocm = pytest.mark.skipif(Path("/opt/rocm").exists(), reason="the loader may find ROCm")


@without_rocm
@pytest.mark.parametrize("location", [SYSTEM, f"system/{VERSIONED}", f"rocm/lib/{VERSIONED}"])
def test_without_pytorch_the_systems_serves(tmp_path, build, location):
    build(location)
    assert outcome(tmp_path) == (location, 1)


@without_rocm
def test_the_loaders_reason_is_in_the_message(tmp_path, build):
    needed = build("gone/libhsa-runtime64.so", "-Wl,-soname,libhsa-runtime64.so.1")
    build(f"system/{VERSIONED}", "-xnone", "-Wl,--no-as-needed", needed)
    assert "libhsa-runtime64.so.1: cannot open shared object file" in outcome(tmp_path)[0]


def test_the_runtimes_own_reason_is_in_the_message(tmp_path, build):
    said, _ = outcome(tmp_path, before=[build(SYSTEM, status=100)])
    assert said.endswith("HIP failed: no ROCm-capable device is detected")
