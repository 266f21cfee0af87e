"""Memory, launches and timing on each device API, and the devices' names."""

import functools
import importlib
import re
import threading
from collections.abc import Sequence

from warpwave.backends.base import NO_NUMBERS, Address, Buffer, Device, Numbers, Runner, Stream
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
    """Why each back end that offers no device does not."""
    return {api: reason for api in _BACKENDS if (reason := _discover(api)[1])}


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
    found, reason = _discover(api)
    for index, device in enumerate(found):
        if device.name == name or (match[1] and index == int(match[2] or 0)):
            return device
    if name == "cpu":
        raise DeviceError(
            'device cpu needs an OpenCL runtime for the processor: pip install "warpwave[cpu]"'
            " (on Arm, also install the system's PoCL)"
        )
    raise DeviceError(f"no device {name}: {reason or 'found ' + ', '.join(map(str, found))}")


def _discover(api: str) -> tuple[Sequence[Device], str]:
    with _discovery:  # devices are compared by identity, so all threads must get the same ones
        return _discover_once(api)


@functools.cache
def _discover_once(api: str) -> tuple[Sequence[Device], str]:
    try:
        return importlib.import_module(f"{__name__}.{api}").discover(), ""
    except ImportError:
        return (), str(missing_extra(f"the {api} back end", _BACKENDS[api]))
    except DeviceError as error:
        return (), str(error)
