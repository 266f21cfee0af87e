"""Memory, launches and timing on each device API, and the devices' names."""

import functools
import importlib
import re
import threading
from collections.abc import Sequence

from warpwave.backends.base import (
    NO_NUMBERS,
    Address,
    Buffer,
    Device,
    Numbers,
    Runner,
    Stream,
    Unsupported,
)
from warpwave.backends.forks import in_call
from warpwave.errors import DeviceError, missing_extra

__all__ = [
    "NO_NUMBERS",
    "Address",
    "Buffer",
    "Device",
    "Numbers",
    "Runner",
    "Stream",
    "default_device",
    "devices",
    "get_device",
    "unavailable_backends",
]

# Each API has a module of its name with `discover()`, and an extra that installs what it imports.
_BACKENDS = {"cuda": "cuda", "hip": "amd", "opencl": "cpu", "emu": "amd"}
_discovery = threading.Lock()


def devices() -> list[Device]:
    """Every device that warpwave can use here."""
    return [device for api in _BACKENDS for device in _discover(api)[0]]


def unavailable_backends() -> dict[str, str]:
    """The reason for each back end that finds no device, and for each unsupported GPU."""
    return {name: reason for api in _BACKENDS for name, reason in _discover(api)[1].items()}


def default_device() -> Device:
    """The first GPU, else `cpu`."""
    for api in _BACKENDS:
        for device in _discover(api)[0]:
            if device.target.arch.startswith(("sm_", "gfx", "gpu")) and not device.is_emulated:
                return device
    return get_device("cpu")


def get_device(device: object) -> Device:
    """The device of that name. Anything that prints as one will do, such as a torch.device."""
    return device if isinstance(device, Device) else _by_name(str(device))


@functools.cache
def _by_name(name: str) -> Device:
    match = re.fullmatch(r"cpu|(cuda|opencl|hip)(?::([0-9]{1,4}))?|emu:\w+", name)
    if not match:
        raise ValueError(f"device={name!r}: expected cpu, cuda:N, hip:N, opencl:N or emu:gfx942")
    api = "opencl" if name == "cpu" else match[1] or "emu"
    found, reasons = _discover(api)
    numbered = f"{api}:{int(match[2] or 0)}" if match[1] else name
    for index, device in enumerate(found):
        # `cpu` has a number among the OpenCL devices too.
        if numbered == device.name or (api == "opencl" and numbered == f"opencl:{index}"):
            return device
    if name == "cpu":
        raise missing_extra("device cpu, which on Arm runs on the system's PoCL,", "cpu")
    reason = reasons.get(numbered) or reasons.get(api)
    raise DeviceError(f"no device {name}: {reason or 'found ' + ', '.join(map(str, found))}")


def _discover(api: str) -> tuple[Sequence[Device], dict[str, str]]:
    # Devices are compared by identity, so all threads must get the same ones.
    with in_call, _discovery:
        return _discover_once(api)


@functools.cache
def _discover_once(api: str) -> tuple[Sequence[Device], dict[str, str]]:
    try:
        found = importlib.import_module(f"{__name__}.{api}").discover()
    except ImportError as error:
        # A package that is there but does not load is of a version that the extra replaces.
        cause = "" if isinstance(error, ModuleNotFoundError) else f"{error}, so "
        return (), {api: cause + str(missing_extra(f"the {api} back end", _BACKENDS[api]))}
    except DeviceError as error:
        return (), {api: str(error)}
    unsupported = dict(one for one in found if isinstance(one, Unsupported))
    return [one for one in found if isinstance(one, Device)], unsupported
