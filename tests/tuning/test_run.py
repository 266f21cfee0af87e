"""`tune_problems` and `ww.tune`, from the problem to the store and back to a call."""

import contextlib
import dataclasses
import math
import sqlite3
import subprocess
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import result_for
from tests.support.toy_op import Doubling, DoublingProblem
from tests.support.tuning import causes, doubling, tuned, workers_of  # noqa: F401
from warpwave.backends import get_device
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results import store
from warpwave.results.store import store_path
from warpwave.runtime import dispatch
from warpwave.tuning import pool
from warpwave.tuning.run import Coordinator, tune_problems

pytestmark = pytest.mark.usefixtures("doubling")


def test_a_registered_operation_can_be_called_and_tuned(device):
    op, x = ww.ops.get_op("doubling"), np.arange(100, dtype=np.float32)
    assert (dispatch.run(op, (x,), (), device=device) == 2 * x).all()
    assert ww.explain(op, x, device=device).source == "default"
    tuning = ww.tune(op, x, device=device)
    explanation = ww.explain(op, x, device=device)
    assert (explanation.source, explanation.variant) == ("tuned", tuning.variant)
    assert (dispatch.run(op, (x,), (), device=device) == 2 * x).all()


def test_tuning_a_call_leaves_its_arrays_alone_and_keeps_the_worker(device):
    random = np.random.default_rng(0)
    shapes = ((3, 64), (40, 64), (3, 40))
    x, weight, out = (random.normal(size=shape).astype(ml_dtypes.bfloat16) for shape in shapes)
    copies = [array.copy() for array in (x, weight, out)]
    tuning = ww.tune(ww.linear, x, weight, out=out, device=device, budget=0.001)
    workers = workers_of()
    assert all((a == b).all() for a, b in zip((x, weight, out), copies, strict=True))
    assert 0 < tuning.us <= tuning.own_us < math.inf
    assert 0 < tuning.error <= 1
    assert ww.explain(ww.linear, x, weight, device=device).source == "tuned"
    ww.tune(ww.linear, x[:2], weight, device=device, budget=0.001)
    assert workers_of() <= workers


def test_tune_works_from_standard_input_without_a_main_guard(cpu):
    script = (
        "import numpy, warpwave\n"
        "x = numpy.ones((2, 32), 'float16')\n"
        "print(warpwave.tune(warpwave.linear, x, x, budget=0.001).hardware)"
    )
    done = subprocess.run([sys.executable], input=script, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{cpu.target.key}\n", "")


def test_a_linear_row_is_checked_and_timed_beside_its_vendor(device):
    (outcome,) = tuned(device, LinearProblem(5, 96, 128))
    result = outcome.result
    assert (outcome.status, outcome.device, result.device) == (
        "tuned",
        device.name,
        device.target.key,
    )
    assert not causes(outcome)
    assert 0 < result.own_us < math.inf
    assert 0 < result.error <= 1
    if device.target.is_cpu:
        assert result.baseline.passed
        assert result.baseline.strict_us > 0


def test_rows_are_planned_then_tuned_then_cached(cpu):
    problem = DoublingProblem(64)
    assert tuned(cpu, problem, dry_run=True)[0].status == "planned"
    assert not store_path().exists()
    (first,) = tuned(cpu, problem)
    for dry_run in (False, True):
        (again,) = tuned(cpu, problem, dry_run=dry_run)
        assert (again.status, again.result) == ("cached", first.result)
    (anew,) = tuned(cpu, problem, retune=True)
    assert anew.status == "tuned"
    assert tuned(cpu, problem)[0].result == anew.result


def test_a_cached_row_reads_no_other_result_and_a_stale_one_is_tuned_again(cpu, monkeypatch):
    results = [result_for(LinearProblem(m, 32, 64), cpu.target) for m in range(1, 41)]
    stale = {"variant": "gone-m1"}, {"fingerprint": "older"}, {"device": cpu.target.key + "0"}
    results[:3] = (dataclasses.replace(r, **flaw) for r, flaw in zip(results, stale, strict=False))
    store.save(*results)
    monkeypatch.setattr(store, "result_of", read := mock.Mock(wraps=store.result_of))
    outcomes = tuned(cpu, *(result.problem for result in results), dry_run=True)
    assert [outcome.status for outcome in outcomes] == ["planned"] * 3 + ["cached"] * 37
    assert read.call_count <= len(results)


def test_what_a_worker_prints_stays_off_our_standard_output(cpu, capfd):
    assert tuned(cpu, DoublingProblem(64))[0].status == "tuned"
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("dry_run", [False, True])
def test_unsupported_and_oversized_rows_fail_with_the_reason(device, dry_run):
    rows = LinearProblem(1, 8, 8, "float8_e4m3fn"), LinearProblem(10**6, 10**6, 10**6)
    unsupported, oversized = tuned(device, *rows, dry_run=dry_run)
    assert unsupported.status == oversized.status == "failed"
    assert "float8_e4m3fn" in unsupported.reason
    assert "too large for the memory" in oversized.reason


def test_a_row_that_fits_but_not_with_its_reference_fails_in_the_worker(cpu):
    large, after = tuned(cpu, DoublingProblem(cpu.memory_bytes // 9), DoublingProblem(64))
    assert "too large for the memory of cpu: it needs" in large.reason
    assert after.status == "tuned"


def test_rows_are_spread_over_workers_and_leave_one_that_is_lost(cpu):
    def broken(job):
        raise ww.DeviceError("fell off the bus")

    def renamed(worker, name):
        return dataclasses.replace(
            worker, tune=lambda job: dataclasses.replace(worker.tune(job), device=name)
        )

    with (
        contextlib.closing(pool.LocalPool(["cpu"])) as a,
        contextlib.closing(pool.LocalPool(["cpu"])) as b,
    ):
        first, second = renamed(*a.new_workers(), "first"), renamed(*b.new_workers(), "second")
        a._new_workers = [dataclasses.replace(first, tune=broken), first, second]
        outcomes = list(
            Coordinator(a, None, False, False, {}).run(map(DoublingProblem, range(1, 5)))
        )
    assert sorted((o.problem.count, o.status) for o in outcomes) == [
        (n, "tuned") for n in range(1, 5)
    ]
    assert {outcome.device for outcome in outcomes} == {"first", "second"}


def test_a_device_named_twice_gets_one_worker(cpu):
    assert [s.target for s in pool.LocalPool(["cpu", "cpu"]).new_workers()] == [
        get_device("cpu").target
    ]


def _newer(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")


def _torn(path):
    store.require_writable()
    whole = path.read_bytes()
    path.write_bytes(whole[:4096] + b"\xa5" * (len(whole) - 4096))


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("no database" * 99), _newer, _torn])
def test_a_spoilt_store_is_named_before_any_work_and_left_as_it_is(cpu, spoil):
    spoil(store_path())
    content, before = store_path().read_bytes(), workers_of()
    with pytest.raises(ww.StoreError, match=str(store_path())):
        tuned(cpu, DoublingProblem(64), retune=True)
    with pytest.raises(ww.StoreError, match=str(store_path())):
        ww.tune("doubling", np.ones(4, np.float32))
    assert store_path().read_bytes() == content
    assert workers_of() <= before


def test_a_home_that_cannot_be_made_is_named(cpu, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPWAVE_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(ww.StoreError, match=str(store_path())):
        tuned(cpu, DoublingProblem(64))


@pytest.mark.parametrize("budget", [0, -1, math.nan, "1"])
def test_a_bad_budget_is_named(budget):
    with pytest.raises(ValueError, match="budget="):
        ww.tune("doubling", np.ones(4, np.float32), budget=budget)
    with pytest.raises(ValueError, match="budget="):
        next(tune_problems([DoublingProblem(4)], budget=budget))


def test_an_empty_call_has_nothing_to_tune(cpu):
    with pytest.raises(ValueError, match="empty"):
        ww.tune(ww.linear, np.ones((0, 8), np.float16), np.ones((8, 8), np.float16))


def test_an_operation_that_no_worker_can_import_is_named(cpu):
    class Local(Doubling):
        pass

    with pytest.raises(ww.Error, match=r"cannot import .*Local: define it in a module"):
        ww.tune(ww.ops.register(Local()), np.ones(4, np.float32))
