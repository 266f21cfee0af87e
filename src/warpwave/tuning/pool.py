"""The worker pool: the devices that a run's rows are spread over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from warpwave.backends import default_device, get_device
from warpwave.core import Target
from warpwave.tuning.job import Job
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.supervisor import Supervisor


@dataclass(frozen=True, eq=False)
class Worker:
    """One device, which tunes one row at a time."""

    name: str
    target: Target
    memory_bytes: int
    tune: Callable[[Job], Outcome]  # raises DeviceError if the worker is lost


class WorkerPool(Protocol):
    # How long a run that has no worker left waits for one to join.
    patience_seconds: float

    def new_workers(self) -> list[Worker]:
        """The workers that have joined since the last call."""

    def close(self) -> None:
        """Stops the work in progress."""


class LocalPool:
    patience_seconds = 0.0

    def __init__(self, names: Sequence[str]) -> None:
        # Two workers on one device would spoil each other's timings.
        devices = dict.fromkeys(map(get_device, names)) or [default_device()]
        for device in devices:
            device.require_clock()
        self._supervisors = {device: Supervisor(device.name) for device in devices}
        self._new_workers = [
            Worker(device.name, device.target, device.memory_bytes, supervisor.tune)
            for device, supervisor in self._supervisors.items()
        ]

    def new_workers(self) -> list[Worker]:
        new_workers, self._new_workers = self._new_workers, []
        return new_workers

    def close(self) -> None:
        for wait in (False, True):  # so that they all die at once
            for supervisor in self._supervisors.values():
                supervisor.close(wait)
