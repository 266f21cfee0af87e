"""What the tuner's tests share."""

import time

import psutil
import pytest

from tests.support.toy_op import Doubling
from warpwave import ops
from warpwave.tuning.run import tune_problems


@pytest.fixture
def doubling():
    yield ops.register(Doubling())
    del ops._registry[Doubling.name]


def tuned(device, *problems, **options):
    """The outcomes, in the order of the problems."""
    outcomes = list(tune_problems(problems, devices=[device.name], **options))
    assert len(outcomes) == len(problems)
    return sorted(outcomes, key=lambda outcome: problems.index(outcome.problem))


def causes(outcome):
    attempts = outcome.result.attempts if outcome.result else outcome.failures
    return {attempt.variant: attempt.failure for attempt in attempts if attempt.failure}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(pid=None):
    return {child for child in psutil.Process(pid).children(recursive=True) if is_alive(child)}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "what the test waits for did not happen"
        time.sleep(0.05)
    return value


def wait_until_spinning(*workers):
    """Until one has computed for longer than any toy row takes, and so is in the hung kernel."""
    limits = {worker: worker.cpu_times().user + 2 for worker in workers}
    wait_until(lambda: any(worker.cpu_times().user > limit for worker, limit in limits.items()))
