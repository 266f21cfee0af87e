"""A worker pool on Dask. Each Dask worker supervises a worker process, as a local run does."""

import contextlib
import functools
import logging
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import distributed

from warpwave.backends import default_device, get_device
from warpwave.core import Target
from warpwave.errors import DeviceError
from warpwave.tuning.job import Job
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.pool import Worker
from warpwave.tuning.supervisor import Supervisor

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 0.7
_POLL_SECONDS = 1.0

# On a Dask worker: the supervisor of each run that it serves.
_supervisors: dict[str, Supervisor] = {}


class ClusterPool:
    patience_seconds = 60.0

    def __init__(self, address: str, devices: Sequence[str]) -> None:
        if len(set(devices)) > 1:
            raise ValueError(
                f"devices={', '.join(devices)}: with a scheduler, name at most one device,"
                " and start one Dask worker for each GPU"
            )
        self._address, self._device = address, devices[0] if devices else None
        self._run = uuid.uuid4().hex
        self._known: set[str] = set()
        self._next_poll = 0.0
        self._client = connect(address)

    def new_workers(self) -> list[Worker]:
        if time.monotonic() < self._next_poll:
            return []
        self._next_poll = time.monotonic() + _POLL_SECONDS
        with reaching(self._address):
            present = set(self._client.nthreads())
            joined, self._known = sorted(present - self._known), present
            if not joined:
                return []
            found = self._client.run(_describe, self._device, workers=joined, on_error="return")
        workers = []
        for worker, described in found.items():
            if isinstance(described, Exception):
                warnings.warn(f"the Dask worker {worker} cannot tune: {described}", stacklevel=1)
            else:
                name, target, memory_bytes = described
                tune = functools.partial(self._tune, worker, name)
                workers.append(Worker(name, target, memory_bytes, tune))
        return workers

    def close(self) -> None:
        # If the scheduler is gone, the worker processes end with their rows.
        with contextlib.suppress(Exception):
            self._client.run(_stop, self._run, on_error="ignore", callback_timeout=_CLOSE_SECONDS)
        disconnect(self._client)

    def _tune(self, worker: str, device: str, job: Job) -> Outcome:
        # Pinned, because the job was made for this worker's hardware. So Dask will not move it.
        try:
            future = self._client.submit(
                _tune, self._run, device, job, workers=[worker], pure=False
            )
            while worker in self._known:
                with contextlib.suppress(TimeoutError):
                    outcome: Outcome = future.result(timeout=_POLL_SECONDS)
                    return outcome
        except (Exception, CancelledError) as error:
            raise DeviceError(f"the Dask worker {worker} failed: {error}") from None
        future.release()
        raise DeviceError(f"the Dask worker {worker} was lost")


def connect(address: str) -> Any:
    # They would log pages of tracebacks about a lost scheduler, which we report in one line.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    with reaching(address):
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)


def disconnect(client: Any) -> None:
    with contextlib.suppress(Exception):
        client.close(timeout=_CLOSE_SECONDS)


@contextlib.contextmanager
def reaching(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask's vary with the transport and the moment
        raise DeviceError(f"cannot reach the Dask scheduler {address}: {error}") from None


def _describe(name: str | None) -> tuple[str, Target, int]:
    device = get_device(name) if name else default_device()
    return device.name, device.target, device.memory_bytes


def _tune(run: str, device: str, job: Job) -> Outcome:
    return _supervisors.setdefault(run, Supervisor(device)).tune(job)


def _stop(run: str) -> None:
    if supervisor := _supervisors.pop(run, None):
        supervisor.close()
