"""Compiling on a Dask cluster. A program travels with its headers, so no folder is shared."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from warpwave.errors import DeviceError
from warpwave.tuning.cluster import ClusterPool, connect, disconnect, reaching

_POLL_SECONDS = 1.0


class DaskPool:
    """Dask itself moves the files of a lost worker to another."""

    is_remote = True

    def __init__(self, address: str, jobs: int | None) -> None:
        self._address, self._jobs, self._client = address, jobs, connect(address)
        self._executor = self._client.get_executor(pure=False)
        self._threads, self._next_poll, self._last_had_workers = 0, 0.0, time.monotonic()

    def capacity(self) -> int:
        if (now := time.monotonic()) >= self._next_poll:
            with reaching(self._address):
                self._threads = sum(self._client.nthreads().values())
            self._next_poll = now + _POLL_SECONDS
            if self._threads:
                self._last_had_workers = now
            elif now - self._last_had_workers > ClusterPool.patience_seconds:
                raise DeviceError(f"the Dask scheduler {self._address} has no worker")
        return self._jobs or max(2 * self._threads, 1)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with reaching(self._address):
            future: Future[Any] = self._executor.submit(function, *arguments)
        return future

    def result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except CancelledError:
            raise DeviceError(f"the Dask scheduler {self._address} was lost") from None
        except Exception as error:  # a file's own failure is an outcome
            raise DeviceError(f"a Dask worker of {self._address} failed: {error}") from None

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._executor.shutdown(wait=False)
        disconnect(self._client)
