"""`warpwave.tune`: one call's problem, tuned from inside a program."""

import atexit
from dataclasses import dataclass, field, replace
from typing import Any

from warpwave.api import call_of
from warpwave.errors import DeviceError, Error
from warpwave.runtime import dispatch
from warpwave.tables import store
from warpwave.tables.result import Result
from warpwave.tuning.job import VENDOR
from warpwave.tuning.run import job_for, require_budget
from warpwave.tuning.supervisor import Supervisor

# By device. They outlast a call, because a worker takes seconds to start.
_supervisors: dict[str, Supervisor] = {}


@dataclass(frozen=True)
class Tuning:
    variant: str  # what serves the call from now on: one of ours, or "vendor"
    us: float  # its microseconds
    own_us: float  # those of our best kernel
    vendor_us: float | None  # those of the peer that speed-ups are reported against
    result: Result = field(repr=False)  # as stored, with the runners-up and the failures


def tune(op: object, *args: Any, budget: float | None = None, **kwargs: Any) -> Tuning:
    """Searches for the fastest variant of this call, checks it, times it and stores it.

    Candidates run in another process, on random operands. `budget` caps the search's seconds.
    """
    require_budget(budget)
    call = call_of(op, *args, **kwargs)
    problem, device = call.problem, call.device
    device.require_clock()
    if problem.is_empty:
        raise ValueError(f"{problem}: an empty problem has nothing to tune")
    call.op.require_supported(problem)
    store.require_writable()
    library = call.vendor.library if call.vendor else None
    job = replace(job_for(problem, device.target, budget), library=library)
    outcome = _supervisors.setdefault(device.name, Supervisor(device.name)).tune(job)
    if not (result := outcome.result):
        kind = Error if outcome.failures else DeviceError
        raise kind(f"cannot tune {problem}: {outcome.reason}")
    store.save(result)
    dispatch.forget()
    rival, own_us = result.rival, result.own_us
    if rival and result.vendor_wins:
        return Tuning(VENDOR, rival.us, own_us, rival.peer_us, result)
    return Tuning(result.variant, own_us, own_us, rival.peer_us if rival else None, result)


@atexit.register
def _close_workers() -> None:
    for supervisor in _supervisors.values():
        supervisor.close()
