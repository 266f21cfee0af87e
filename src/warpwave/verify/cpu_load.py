"""What else had the CPUs while this process was timing, from Linux's counters.

The spread of the times cannot tell. Beside one busy process OpenBLAS, whose threads wait for each
other, is ten times slower in every round.
"""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# Shares of the elapsed time. On an idle machine, other processes take about 0.02 of one CPU, and
# one busy process takes over 0.5 even when it must share its CPU with us.
_OTHERS = 0.25
_WAITING = 0.1
_STOLEN = 0.2
_THROTTLED = 0.1
_SAMPLE_SECONDS = 0.2
# The line of cpu.stat and its unit in seconds, for cgroups v2 and v1.
_THROTTLE_UNITS = {"throttled_usec": 1e-6, "throttled_time": 1e-9}


@dataclass(frozen=True)
class Load:
    """Counters in seconds. Those that the system lacks are empty."""

    clock: float
    own: float  # the CPU time of this process and of the compilers that it ran
    busy: dict[str, float]  # by each CPU that we may run on
    stolen: dict[str, float]
    waiting: dict[str, float]  # by each of our threads, for a CPU
    throttled: dict[str, float]  # by our cgroup and each above it

    @classmethod
    def now(cls) -> Self:
        times = os.times()
        own = time.process_time() + times.children_user + times.children_system
        return cls(time.monotonic(), own, *_cpu_times(), _waiting(), _throttled())

    def disturbance_since(self, start: Self) -> str | None:
        elapsed = self.clock - start.clock
        if max(_grown(start.throttled, self.throttled), default=0) > _THROTTLED * elapsed:
            return "the CPU quota of its cgroup throttled the run"
        if max(_grown(start.stolen, self.stolen), default=0) > _STOLEN * elapsed + _rounding(1):
            return "the hypervisor gave the CPUs to other machines"
        # Waiting proves nothing alone: our runtime's threads and OpenBLAS's wait for each other.
        waited = sum(_grown(start.waiting, self.waiting)) > _WAITING * elapsed or not self.waiting
        return (
            "other processes were using the CPUs" if waited and self.shared_since(start) else None
        )

    def shared_since(self, start: Self) -> bool:
        others = sum(_grown(start.busy, self.busy)) - (self.own - start.own)
        return others > _OTHERS * (self.clock - start.clock) + _rounding(len(self.busy))


def others_are_busy() -> bool:
    start = Load.now()
    time.sleep(_SAMPLE_SECONDS)
    return Load.now().shared_since(start)


def _grown(before: dict[str, float], after: dict[str, float]) -> list[float]:
    return [seconds - before.get(name, seconds) for name, seconds in after.items()]


def _rounding(cpus: int) -> float:
    """/proc/stat counts whole ticks, and the errors of several CPUs partly cancel."""
    return 2 * math.sqrt(cpus) / os.sysconf("SC_CLK_TCK")


def _cpu_times() -> tuple[dict[str, float], dict[str, float]]:
    lines = _lines(_PROC / "stat")
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)} if lines else set()
    busy, stolen, ticks = {}, {}, os.sysconf("SC_CLK_TCK")
    for name, *counts in (line.split() for line in lines if line.startswith("cpu")):
        if name in ours:
            user, nice, system, _idle, _io, _irq, _soft_irq, steal = map(int, counts[:8])
            busy[name], stolen[name] = (user + nice + system) / ticks, steal / ticks
    return busy, stolen


def _waiting() -> dict[str, float]:
    paths = (_PROC / "self/task").glob("*/schedstat")
    return {str(path): int(line.split()[1]) / 1e9 for path in paths for line in _lines(path)}


def _throttled() -> dict[str, float]:
    found = {}
    for _, controllers, group in (line.split(":", 2) for line in _lines(_PROC / "self/cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            own = Path(group.lstrip("/"))
            for path in (_CGROUPS / controllers / one / "cpu.stat" for one in (own, *own.parents)):
                for name, count in map(str.split, _lines(path)):
                    if name in _THROTTLE_UNITS:
                        found[str(path)] = int(count) * _THROTTLE_UNITS[name]
    return found


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:  # another system, a sandbox, or a thread that has just ended
        return []
