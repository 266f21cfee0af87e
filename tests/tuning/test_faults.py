"""Faulty kernels in real worker processes, and coordinators that are stopped or killed."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.toy_op import DoublingProblem, faulty
from tests.support.tuning import (
    causes,
    doubling,  # noqa: F401
    is_alive,
    tuned,
    wait_until,
    wait_until_spinning,
    workers_of,
)
from warpwave.results.lookup import current_result
from warpwave.tuning import supervisor
from warpwave.tuning.run import tune_problems

pytestmark = pytest.mark.usefixtures("doubling")
GPU_FAULTS = {"cuda": "CUDA_ERROR_", "hip": "", "opencl": " failed: "}  # HIP may end the process


@pytest.fixture
def coordinator(cpu):
    started = []

    def start(*rows):
        script = "from tests.support import toy_op; toy_op.tune_in_this_process()"
        started.append(
            subprocess.Popen(
                [sys.executable, "-c", script, *rows],
                cwd=ROOT,
                env={**os.environ, "WARPWAVE_HANG_SECONDS": "600"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_each_fault_is_recorded_against_its_candidate(device, monkeypatch):
    monkeypatch.setenv("WARPWAVE_HANG_SECONDS", "4")
    expected = {
        "hang": "timeout",
        "crash": "crash: " if device.target.is_cpu else GPU_FAULTS[device.target.api],
        "syntax": "did not compile",
        "wrong": "wrong result: 1 of 1,000",
        "silent": "wrong result: 1,000 of 1,000",
        "scribble": "wrong result",
        "overrun": "wrote outside",
    }
    rows = DoublingProblem(1000, "+".join(expected)), DoublingProblem(64)
    troubled, after = tuned(device, *rows)
    assert troubled.status == after.status == "tuned"
    assert troubled.result.variant.startswith("sound")
    assert causes(troubled).keys() == set(map(faulty, expected))
    for fault, cause in expected.items():
        assert cause in causes(troubled)[faulty(fault)]
    assert not causes(after)
    assert current_result(rows[0], device.target) == troubled.result


def test_a_corrupted_gpu_context_spares_the_next_row_and_this_process(cuda, monkeypatch):
    monkeypatch.setenv("WARPWAVE_HANG_SECONDS", "4")
    hopeless, after = tuned(cuda, DoublingProblem(64, "only+crash+hang"), DoublingProblem(65))
    assert (hopeless.status, after.status) == ("failed", "tuned")
    assert "CUDA_ERROR_" in causes(hopeless)[faulty("crash")]
    assert "timeout" in causes(hopeless)[faulty("hang")]
    cuda.synchronize()


def test_rows_without_a_sound_candidate_fail_and_store_nothing(cpu):
    faults = ("only+wrong+silent", "only", "reference_dies", "")
    wrong, empty, dying, after = tuned(cpu, *(DoublingProblem(64, fault) for fault in faults))
    assert causes(wrong).keys() == {faulty("wrong"), faulty("silent")}
    assert "wrong result" in wrong.reason
    assert "no kernel" in empty.reason
    assert "outside any candidate: crash" in dying.reason
    for outcome in (wrong, empty, dying):
        assert outcome.status == "failed"
        assert current_result(outcome.problem, cpu.target) is None
    assert after.status == "tuned"


def test_a_kernel_that_keeps_crashing_is_only_a_last_resort(cpu, monkeypatch):
    monkeypatch.setattr(supervisor, "_STRIKES", 1)
    rows = [
        DoublingProblem(n, faults) for n, faults in enumerate(("crash", "crash", "only+crash"), 1)
    ]
    first, second, alone = (causes(outcome)[faulty("crash")] for outcome in tuned(cpu, *rows))
    assert first.startswith("crash")
    assert second.startswith("skipped")
    assert alone.startswith("crash")


def test_a_failing_vendor_does_not_fail_the_row(cpu):
    faults = ("vendor_raises", "vendor_dies", "vendor_wrong")
    raises, dies, wrong = tuned(cpu, *(DoublingProblem(64, fault) for fault in faults))
    assert causes(raises) == {"vendor": "RuntimeError: the library gave up"}
    assert causes(dies)["vendor"].startswith("crash")
    assert raises.result.baseline is dies.result.baseline is None
    assert not wrong.result.baseline.passed
    assert not wrong.result.vendor_wins


def test_rows_fail_with_the_cause_where_no_worker_starts(cpu, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    for outcome in tuned(cpu, DoublingProblem(1), DoublingProblem(2)):
        assert outcome.status == "failed"
        assert "no worker starts on cpu: crash: exit status 1" in outcome.reason


def test_closing_the_run_ends_its_worker(cpu):
    before = workers_of()
    run = tune_problems([DoublingProblem(64), DoublingProblem(65)], devices=["cpu"])
    assert next(run).status == "tuned"
    (worker,) = workers_of() - before
    run.close()
    wait_until(lambda: not is_alive(worker), seconds=10)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_a_stopped_run_leaves_no_process_and_resumes(cpu, coordinator, stop):
    process = coordinator("64", "65:hang")
    assert json.loads(process.stderr.readline()) == [64, "tuned"]
    (worker,) = workers_of(process.pid)
    wait_until_spinning(worker)
    process.send_signal(stop)
    assert process.wait(20) == -stop
    wait_until(lambda: not is_alive(worker), seconds=10)
    outcomes = tuned(cpu, DoublingProblem(64), DoublingProblem(65, "hang"), dry_run=True)
    assert [outcome.status for outcome in outcomes] == ["cached", "planned"]


def test_two_runs_share_a_store(cpu, coordinator):
    for process in [coordinator("1", "2", "3"), coordinator("4", "3", "2")]:
        assert process.wait(120) == 0, process.stderr.read()
    assert {o.status for o in tuned(cpu, *map(DoublingProblem, range(1, 5)))} == {"cached"}
