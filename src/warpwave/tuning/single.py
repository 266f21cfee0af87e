"""`warpwave.tune`: one call's problem, tuned from inside a program."""

import atexit
import os
import warnings
from dataclasses import replace
from typing import Any

from warpwave.api import call_of
from warpwave.errors import DeviceError, Error
from warpwave.results import store
from warpwave.runtime import dispatch
from warpwave.tuning.keeping import keep
from warpwave.tuning.outcome import Tuning
from warpwave.tuning.run import job_for, require_budget
from warpwave.tuning.supervisor import Supervisor

# By device. They outlast a call, because a worker takes seconds to start.
_supervisors: dict[str, Supervisor] = {}
# A forked child must neither use nor stop its parent's workers.
os.register_at_fork(after_in_child=_supervisors.clear)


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
    outcome = keep(outcome, device.target)
    if not (result := outcome.result):
        kind = Error if outcome.failures else DeviceError
        raise kind(f"cannot tune {problem}: {outcome.reason}")
    dispatch.forget()
    if result.disturbance:
        warnings.warn(f"{problem}: unstable times, as {result.disturbance}", stacklevel=2)
    elif outcome.reason:
        warnings.warn(f"{problem}: {outcome.reason}", stacklevel=2)
    baseline, vendor = result.baseline, call.vendor
    return Tuning.of(result, bool(baseline and vendor and baseline.holds_for(vendor)))


@atexit.register
def _close_workers() -> None:
    for supervisor in _supervisors.values():
        supervisor.close()
