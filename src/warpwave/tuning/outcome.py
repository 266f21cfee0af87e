"""What became of one row of a tuning run."""

from dataclasses import dataclass
from typing import Literal, Self

from warpwave.core import Problem
from warpwave.results.result import Attempt, Result
from warpwave.tuning.job import VENDOR

Status = Literal["tuned", "cached", "failed", "planned"]


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    status: Status
    device: str | None = None  # its name, such as "cuda:0"
    result: Result | None = None  # if tuned or cached
    reason: str | None = None  # if failed, or if a new result was not kept
    failures: tuple[Attempt, ...] = ()  # if failed: the candidates that were tried


@dataclass(frozen=True)
class Tuning:
    """What users see of a result, from `warpwave.tune` and in `tune --json` alike."""

    hardware: str
    variant: str  # what serves the call from now on: one of ours, or "vendor"
    us: float  # its microseconds
    own_variant: str  # our best kernel
    own_us: float
    error: float | None  # its largest, as a share of the tolerance
    vendor: str | None  # the array library's routine
    vendor_us: float | None
    peer_us: float | None  # the baseline of speed-ups: the vendor's routine without any copies
    speedup: float | None
    disturbance: str | None  # why these times are unstable, and the speed-up is no fact

    @classmethod
    def of(cls, result: Result, vendor_may_serve: bool = True) -> Self:
        baseline, own = result.baseline, (result.variant, result.own_us)
        if baseline is None:
            absent = (None, None, None, None)
            return cls(result.device, *own, *own, result.error, *absent, result.disturbance)
        serving = (VENDOR, baseline.us) if result.vendor_wins and vendor_may_serve else own
        times = (baseline.us, baseline.peer_us, result.speedup)
        return cls(
            result.device, *serving, *own, result.error, baseline.label, *times, result.disturbance
        )
