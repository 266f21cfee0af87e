"""A program that is queued at exit would call into an interpreter that has ended, and hang."""

import atexit
import os
import threading
import time

import jax

from warpwave.errors import DeviceError

_QUIET_SECONDS = 0.05
platforms_in_use: set[str] = set()


class _Executions:
    """Surrounds each run of a handler."""

    def __init__(self) -> None:
        self._threads: list[int] = []
        self._refusals: int | None = None

    def __enter__(self) -> None:
        if self._refusals is not None:
            self._refusals += 1
            raise DeviceError("the process is ending")
        self._threads.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        self._threads.remove(threading.get_ident())

    def cancel_queued(self) -> None:
        """Each program fails at its next call. Returns once none has come for a while."""
        try:
            while self._refusals != 0 or self._threads:
                self._refusals = 0
                time.sleep(_QUIET_SECONDS)
        finally:
            self._refusals = None


executions = _Executions()


@atexit.register
def _end_programs() -> None:
    """A device runs one thread's programs in order. Nothing can wait for those of the others."""
    for platform in platforms_in_use:
        for place in jax.local_devices(backend=platform):
            there = jax.sharding.SingleDeviceSharding(place)
            jax.jit(lambda: 0, out_shardings=there)().block_until_ready()
    if platforms_in_use:
        executions.cancel_queued()


os.register_at_fork(after_in_child=platforms_in_use.clear)
