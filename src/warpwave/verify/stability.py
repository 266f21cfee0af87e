"""Notices when a timing was disturbed, and takes it again."""

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from warpwave.core import Target
from warpwave.verify.cpu_load import Load, others_are_busy

# The microseconds of each routine in each round.
Readings = Sequence[Sequence[float]]

_REPEATS = 2
_PAUSE_SECONDS = 0.2
# A disturbance only adds time, so a median is sound while it stays within this ratio of the best
# round. On an idle CPU, that of a call of a few microseconds reaches 1.7.
_GPU_SPREAD = 1.3
_CPU_SPREAD = 2.0


@dataclass(frozen=True)
class Times:
    medians: list[float]
    disturbance: str | None = None  # why they are unstable


class LoadMonitor:
    """Watches the CPUs from now on, if they are the device."""

    def __init__(self, target: Target) -> None:
        self._start = Load.now() if target.is_cpu and _is_checked() else None

    def disturbance(self) -> str | None:
        return Load.now().disturbance_since(self._start) if self._start else None


def is_busy(target: Target) -> bool:
    """Whether a timing is sure to be disturbed now. For a GPU, only a timing can tell."""
    return target.is_cpu and _is_checked() and others_are_busy()


def stable_times(take: Callable[[], Readings], target: Target, seconds: float = math.inf) -> Times:
    """Calls `take` again while it is disturbed: at most twice, and only within `seconds`.

    The second repeat is spared while other processes are still busy.
    """
    deadline, repeats = time.monotonic() + seconds, 0
    while True:
        monitor, started = LoadMonitor(target), time.monotonic()
        readings = take()
        disturbance = monitor.disturbance() or _spread(readings, target)
        next_end = 2 * time.monotonic() - started + _PAUSE_SECONDS
        is_last = not disturbance or repeats == _REPEATS or next_end > deadline
        if is_last or (repeats and is_busy(target)):
            return Times([statistics.median(rounds) for rounds in readings], disturbance)
        repeats += 1
        time.sleep(_PAUSE_SECONDS)


def _spread(readings: Readings, target: Target) -> str | None:
    limit = _CPU_SPREAD if target.is_cpu else _GPU_SPREAD
    is_wide = any(statistics.median(rounds) > limit * min(rounds) for rounds in readings)
    return "most rounds were far slower than the best" if is_wide and _is_checked() else None


def _is_checked() -> bool:
    return os.environ.get("WARPWAVE_STABILITY_CHECK") != "0"
