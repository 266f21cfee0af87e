"""The outcome of tuning one problem on one device."""

from dataclasses import dataclass
from typing import Any

from warpwave.core import Problem, Vendor
from warpwave.ops import get_op
from warpwave.ops.common.thread_pools import threads_of


@dataclass(frozen=True)
class Attempt:
    """One candidate of a search: its time, or why it has none."""

    variant: str
    us: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class BaselineTiming:
    """An array library's routine, timed alternately with our winner."""

    library: str
    label: str
    us: float
    passed: bool  # whether it met the same check as our kernels
    settings: str = ""  # `Vendor.settings()` at that check
    strict_us: float | None = None  # the time of `Vendor.strict_baseline`, if there is one
    threads: int | None = None  # where it won on a CPU, the fewest with which it did

    @property
    def peer_us(self) -> float:
        """The time that speed-ups are reported against."""
        return self.strict_us or self.us

    def holds_for(self, vendor: Vendor[Any]) -> bool:
        """Whether that routine, as this process has it now, is the one that was checked and won."""
        if (self.library, self.settings) != (vendor.library, vendor.settings()):
            return False
        return not self.threads or (threads_of(self.library) or self.threads) >= self.threads


@dataclass(frozen=True)
class Winner:
    device: str  # `Target.key`
    problem: Problem
    variant: str  # the best of our own kernels


@dataclass(frozen=True)
class Result(Winner):
    own_us: float
    fingerprint: str = ""  # of the winner's source
    error: float | None = None  # its largest error, as a share of the tolerance
    baseline: BaselineTiming | None = None
    attempts: tuple[Attempt, ...] = ()  # the runners-up and the failures
    # What this problem and its neighbours would run untuned, timed on this problem.
    untuned: tuple[Attempt, ...] = ()
    disturbance: str | None = None  # why its times are unstable

    def time_of(self, variant: str) -> float | None:
        """That of a candidate which the winner beat, from the search."""
        return next((a.us for a in (*self.untuned, *self.attempts) if a.variant == variant), None)

    @property
    def speedup(self) -> float | None:
        """The baseline's time over that of our own best kernel, whichever of them will serve."""
        return self.baseline.peer_us / self.own_us if self.baseline else None

    @property
    def vendor_wins(self) -> bool:
        if self.baseline is None or not get_op(self.problem.op).vendor_may_serve:
            return False
        return self.baseline.passed and self.baseline.us < self.own_us and not self.disturbance
