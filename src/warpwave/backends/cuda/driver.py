"""Error handling and context switching around the driver API."""

import contextlib
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from warpwave.errors import DeviceError


def check(returned: tuple[Any, ...]) -> Any:
    """Raises for a failed driver call, and otherwise returns what it gave."""
    status, *values = returned
    if status:
        raise DeviceError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


@contextlib.contextmanager
def current(context: Any) -> Iterator[None]:
    """Pushes and pops, because setting the context would change the caller's current device."""
    check(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()
