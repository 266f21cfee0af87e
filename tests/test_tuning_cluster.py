"""A real Dask scheduler and two workers, all on the loopback address."""

import json
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from tuning_helpers import (
    causes,
    doubling,  # noqa: F401
    is_alive,
    tuned,
    wait_until,
    wait_until_spinning,
    workers_of,
)
from tuning_toy import DoublingProblem, faulty

import warpwave as ww
from warpwave.tables.lookup import current_result
from warpwave.tuning.run import tune_problems

distributed = pytest.importorskip("distributed", reason='needs the "cluster" extra')
cluster_module = pytest.importorskip("warpwave.tuning.cluster")
pytestmark = pytest.mark.usefixtures("doubling")

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Cluster:
    address: str
    workers: list
    home: Path  # of the workers, which share no folder with the coordinator


@pytest.fixture
def cluster(cpu, tmp_path, monkeypatch, compiled_kernels):
    home, contact, processes = tmp_path / "node", tmp_path / "scheduler.json", []
    home.mkdir()
    (home / "kernels").symlink_to(compiled_kernels)

    def start(role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *_LOOPBACK, *options]
        with monkeypatch.context() as patch:
            patch.setenv("WARPWAVE_HOME", str(home))
            patch.setenv("WARPWAVE_HANG_SECONDS", "600")
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
            patch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
            command += ["--scheduler-file", str(contact)]
            processes.append(psutil.Popen(command, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        start("scheduler", "--port", "0")
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield Cluster(address, workers, home)
    finally:
        for process in filter(is_alive, processes):
            process.kill()
            process.wait()


def test_the_rows_of_a_lost_worker_are_run_again(cpu, cluster):
    problems = [DoublingProblem(count) for count in range(1, 7)] + [DoublingProblem(7, "crash")]
    victim = cluster.workers[0]
    run = tune_problems(problems, devices=["cpu"], scheduler=cluster.address)
    outcomes = [next(run)]
    (orphan,) = wait_until(lambda: workers_of(victim.pid))
    victim.suspend()  # so that it is certain to hold a row when it dies
    outcomes += [next(run), next(run)]
    victim.kill()
    outcomes += run
    assert sorted(outcome.problem.count for outcome in outcomes) == list(range(1, 8))
    for outcome in outcomes:
        assert outcome.status == "tuned"
        assert current_result(outcome.problem, cpu.target) == outcome.result
        assert list(causes(outcome)) == [faulty("crash")] * bool(outcome.problem.faults)
    assert [path.name for path in cluster.home.iterdir()] == ["kernels"]
    wait_until(lambda: not is_alive(orphan), seconds=10)
    again = tuned(cpu, *problems, scheduler=cluster.address)
    assert {outcome.status for outcome in again} == {"cached"}


def test_closing_the_run_frees_the_cluster_and_an_empty_one_fails_the_rows(
    cpu, cluster, monkeypatch
):
    problems = [DoublingProblem(1, "hang"), DoublingProblem(2)]
    run = tune_problems(problems, devices=["cpu"], scheduler=cluster.address)
    assert next(run).problem == problems[1]
    processes = [process for worker in cluster.workers for process in workers_of(worker.pid)]
    wait_until_spinning(*processes)
    run.close()
    wait_until(lambda: not any(map(is_alive, processes)), seconds=10)

    monkeypatch.setattr(cluster_module.ClusterCrew, "patience_seconds", 0.5)
    with pytest.warns(UserWarning, match="cannot tune: no device opencl:99"):
        (outcome,) = tune_problems(problems[:1], devices=["opencl:99"], scheduler=cluster.address)
    assert outcome.status == "failed"
    assert "no worker" in outcome.reason


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", ""):
            with pytest.raises(ww.DeviceError, match=f"Dask scheduler {address}"):
                next(tune_problems([DoublingProblem(1)], scheduler=address))
