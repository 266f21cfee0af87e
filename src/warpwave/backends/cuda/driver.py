"""Error handling, context switching and the cheapest way into the driver API."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from warpwave.errors import DeviceError
from warpwave.installation.cuda_stack import Release, release_of

# From this release on, a graph's edges carry data, which PDL needs.
_EDGE_DATA = (12, 3)
RELAXED_CAPTURE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def failure(status: int) -> DeviceError:
    return DeviceError(f"CUDA failed with {driver.CUresult(status).name}")


def check(returned: tuple[Any, ...]) -> Any:
    """Raises for a failed driver call, and otherwise returns what it gave."""
    status, *values = returned
    if status:
        raise failure(status)
    return values[0] if len(values) == 1 else values


@functools.cache
def driver_release() -> Release:
    """The newest CUDA that the driver runs."""
    return release_of(check(driver.cuDriverGetVersion()))


def has_edge_data() -> bool:
    return driver_release() >= _EDGE_DATA


@functools.cache
def entry_point(name: str, may_block: bool = False) -> Callable[..., int]:
    """A driver function that converts nothing: pass pointers as ctypes objects, never as ints.

    It has the signature of CUDA 12.3 under every newer driver, and else that of 12.0.
    """
    version = 12030 if has_edge_data() else 12000
    address, _ = check(driver.cuGetProcAddress(name.encode(), version, 0))
    # Releasing the interpreter's lock would take longer than the quick functions do.
    return (ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE)(ctypes.c_int)(int(address))


def is_current_device(handle: int) -> bool:
    """Whether this thread's context is one on that GPU: the primary, a green one or any other."""
    context, found = ctypes.c_void_p(), ctypes.c_int()
    # Asking without a context only fails, but compute-sanitizer counts that as an error.
    if entry_point("cuCtxGetCurrent")(ctypes.byref(context)) or not context:
        return False
    return not entry_point("cuCtxGetDevice")(ctypes.byref(found)) and found.value == handle


@contextlib.contextmanager
def current(context: Any) -> Iterator[None]:
    """Pushes and pops, because setting the context would change the caller's current device."""
    check(driver.cuCtxPushCurrent(context))
    # Loading a kernel or freeing our own memory must not spoil a graph that the caller captures.
    _, capture_mode = driver.cuThreadExchangeStreamCaptureMode(RELAXED_CAPTURE)
    try:
        yield
    finally:
        if capture_mode is not None:  # the call fails after a fault, as the ones inside will say
            driver.cuThreadExchangeStreamCaptureMode(capture_mode)
        driver.cuCtxPopCurrent()
