"""Which CUDA the driver, our libraries and the frameworks are each for.

Nothing here imports a framework or needs an extra, since those are what may be broken.
"""

import contextlib
import ctypes
import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from warpwave.installation.commands import installed_version

# A release of CUDA, as (major, minor).
Release = tuple[int, int]
MAJORS = (12, 13)
# The packages that make a framework one for a major version of CUDA.
_PLUGINS = {"JAX": ("jax-cuda{}-plugin", "jax-cuda{}-pjrt"), "CuPy": ("cupy-cuda{}x",)}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class Torch(NamedTuple):
    version: Release
    cuda: Release | None  # None for a build without CUDA


@dataclass(frozen=True)
class Stack:
    """None stands for a part that is absent."""

    driver: Release | None = None  # the newest CUDA that it runs
    bindings: Release | None = None
    nvrtc: Release | None = None  # the one that the bindings load, of all that are installed
    torch: Torch | None = None
    plugins: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # majors, by framework
    has_nvrtc_13: bool = False  # its package, which the bindings prefer to CUDA 12's
    capabilities: tuple[int, ...] = ()  # of the GPUs, as in "sm_90"


def read_stack() -> Stack:
    """Without the GPUs, because a process that has initialised the driver cannot fork."""
    plugins = {
        name: tuple(major for major in MAJORS if installed_version(plugin_packages(name, major)[0]))
        for name in _PLUGINS
    }
    return Stack(
        _driver_release(),
        _bindings_release(),
        _nvrtc_release(),
        _torch(),
        {name: majors for name, majors in plugins.items() if majors},
        bool(installed_version("nvidia-cuda-nvrtc")),
    )


def read_capabilities() -> tuple[int, ...]:
    count, major, minor, found = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), []
    if (driver := _driver()) and not driver.cuInit(0):
        driver.cuDeviceGetCount(ctypes.byref(count))
        for index in range(count.value):
            driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, index)
            driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, index)
            found.append(10 * major.value + minor.value)
    return tuple(found)


def plugin_packages(framework: str, major: int) -> list[str]:
    return [package.format(major) for package in _PLUGINS[framework]]


def release_of(number: int) -> Release:
    """From the driver's spelling, in which 12.8 is 12080."""
    return number // 1000, number % 1000 // 10


def spelled(release: Release) -> str:
    return "{}.{}".format(*release)


def _parsed(version: str) -> Release:
    major, minor, *_ = map(int, re.findall(r"\d+", version))
    return major, minor


def _driver() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libcuda.so.1")
    return None


def _driver_release() -> Release | None:
    number = ctypes.c_int()
    if (driver := _driver()) and not driver.cuDriverGetVersion(ctypes.byref(number)):
        return release_of(number.value)
    return None


def _bindings_release() -> Release | None:
    with contextlib.suppress(ImportError, AttributeError):
        return _parsed(importlib.import_module("cuda.bindings").__version__)
    return None


def _nvrtc_release() -> Release | None:
    with contextlib.suppress(ImportError, RuntimeError):  # the second if they find no NVRTC
        _, major, minor = importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
        return major, minor
    return None


def _torch() -> Torch | None:
    """Only `version.py` tells: the version of a wheel from PyPI does not name its CUDA."""
    if not ((spec := PathFinder.find_spec("torch")) and spec.origin):
        return None
    with contextlib.suppress(OSError, KeyError):
        text = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
        values = dict(re.findall(r"""^(\w+)[^=\n]*= ['"](\d+\.\d.*)['"]""", text, re.MULTILINE))
        cuda = _parsed(values["cuda"]) if "cuda" in values else None
        return Torch(_parsed(values["__version__"]), cuda)
    return None
