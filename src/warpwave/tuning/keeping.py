"""Which results the store keeps, and which of those count as finished."""

from dataclasses import replace

from warpwave.core import Problem, Target
from warpwave.results import store
from warpwave.results.lookup import is_current
from warpwave.results.result import Result
from warpwave.tuning.outcome import Outcome


def finished_result(problem: Problem, target: Target) -> Result | None:
    """The stored one, unless its winner is gone or has another source by now."""
    result = store.stored_result(problem, target)
    return result if result and is_current(result, target) else None


def keep(outcome: Outcome, target: Target) -> Outcome:
    """Stores a new result, unless that would replace stable times with unstable ones."""
    result = outcome.result
    if result is None or outcome.status != "tuned":
        return outcome
    earlier = finished_result(outcome.problem, target) if result.disturbance else None
    if earlier and not earlier.disturbance:
        reason = f"the stored result stays, since the new times were unstable: {result.disturbance}"
        return replace(outcome, status="cached", result=earlier, reason=reason)
    store.save(result)
    return outcome
