"""A real Dask scheduler and two workers, all on the loopback address."""

import socket

import pytest

import warpwave as ww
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
from warpwave.tuning.run import tune_problems

pytest_plugins = ("tests.support.cluster",)

distributed = pytest.importorskip("distributed", reason='needs the "cluster" extra')
cluster_module = pytest.importorskip("warpwave.tuning.cluster")
pytestmark = pytest.mark.usefixtures("doubling")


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


@pytest.mark.slow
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

    monkeypatch.setattr(cluster_module.ClusterPool, "patience_seconds", 0.5)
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
