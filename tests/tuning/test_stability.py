"""A disturbed timing is noticed, repeated, marked if it stays so, and never decides for good."""

import functools
import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import json_rows, result_for, warpwave
from tests.support.linear import H100
from tests.support.toy_op import DoublingProblem, Sound
from tests.support.tuning import doubling  # noqa: F401
from warpwave.formats.tables.native import table_text
from warpwave.ops import LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.portable.simple import Gemv
from warpwave.results import store
from warpwave.results.result import BaselineTiming
from warpwave.tools.bench import ladder, timing
from warpwave.tuning import trials, worker
from warpwave.tuning.job import VENDOR, Job
from warpwave.tuning.search import Search
from warpwave.tuning.supervisor import Supervisor
from warpwave.verify import cpu_load, stability
from warpwave.verify.cpu_load import Load
from warpwave.verify.harness import Harness
from warpwave.verify.routines import Routine
from warpwave.verify.stability import Times, stable_times

BUSY = "other processes were using the CPUs"
STEADY, SHAKEN = [10, 11, 10, 50, 10], [10, 30, 25, 50, 10]


@pytest.fixture(autouse=True)
def _checked_and_short(monkeypatch):
    monkeypatch.setenv("WARPWAVE_STABILITY_CHECK", "1")
    monkeypatch.setattr(stability, "_PAUSE_SECONDS", 0)
    for module in (timing, ladder, trials):
        monkeypatch.setattr(module, "Harness", functools.partial(Harness, rotation=2**16))
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setattr(timing, "_SAMPLE_US", 1)


@pytest.fixture
def machine(monkeypatch):
    """Scripts what each look at the CPUs finds. The last finding lasts."""

    def script(*causes):
        findings = chain(causes, repeat(causes[-1]))
        monkeypatch.setattr(Load, "disturbance_since", lambda *_: next(findings))
        monkeypatch.setattr(stability, "others_are_busy", lambda: bool(next(findings)))

    return script


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")
def test_real_busy_processes_are_noticed(cpu, monkeypatch):
    monkeypatch.setattr(timing, "_SAMPLE_US", 50_000)
    monkeypatch.setattr(stability, "_REPEATS", 0)
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    try:
        assert cpu_load.others_are_busy()
        run = warpwave("bench", "linear", "--device=cpu", "--problem=M=2,N=64,K=64", "--json")
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
    assert json_rows(run)[0]["disturbance"]
    assert json.loads(run.stdout)["summary"][0]["speedup"] is None


@pytest.mark.parametrize(
    ("counters", "cause"),
    [
        ({}, None),
        ({"waiting": 0.5, "others": 0.03, "stolen": 0.02}, None),
        ({"others": 1}, None),
        ({"elsewhere": 1, "waiting": 0.5}, None),
        ({"others": 0.6, "waiting": 0.5}, "other processes"),
        ({"stolen": 0.4}, "hypervisor"),
        ({"v1": 0.3}, "quota"),
        ({"v2": 0.3}, "quota"),
    ],
    ids=str,
)
def test_what_the_counters_of_one_second_mean(monkeypatch, tmp_path, counters, cause):
    def load(clock, own, others=0, elsewhere=0, stolen=0, waiting=0, v1=0, v2=0):
        files = {
            "proc/stat": f"cpu  9 9 9 9 9 9 9 9\ncpu0 {100 * (own + others):.0f} 0 0 5 0 0 0"
            f" {100 * stolen:.0f} 0 0\ncpu1 {100 * elsewhere} 0 0 5 0 0 0 0 0 0\nintr 7",
            "proc/self/task/7/schedstat": f"1 {1e9 * waiting:.0f} 1",
            "proc/self/cgroup": "2:cpu,cpuacct:/job\n1:cpuset:/\n0::/pod/container",
            "cgroups/cpu,cpuacct/job/cpu.stat": f"nr_periods 3\nthrottled_time {1e9 * v1:.0f}",
            "cgroups/pod/cpu.stat": f"usage_usec 3\nthrottled_usec {1e6 * v2:.0f}",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return replace(Load.now(), clock=clock, own=own)

    monkeypatch.setattr(cpu_load, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(cpu_load, "_CGROUPS", tmp_path / "cgroups")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)
    start = load(0, 0)
    found = load(1, 0.4, **counters).disturbance_since(start)
    assert cause in found if cause else found is None


@pytest.mark.parametrize(
    ("takes", "seconds", "median", "is_unstable"),
    [
        ([STEADY], 60, 10, False),
        ([SHAKEN, STEADY], 60, 10, False),
        ([SHAKEN] * 3, 60, 25, True),
        ([SHAKEN], 0, 25, True),
    ],
    ids=["steady", "passes", "stays", "no budget"],
)
def test_a_gpus_wide_spread_is_timed_again_at_most_twice(takes, seconds, median, is_unstable):
    takes = list(takes)
    times = stable_times(lambda: [[5, 5, 5, 5, 5], takes.pop(0)], H100, seconds)
    assert (times.medians, bool(times.disturbance), takes) == ([5, median], is_unstable, [])


def test_the_check_can_be_switched_off(cpu, machine, monkeypatch):
    machine(BUSY)
    monkeypatch.setenv("WARPWAVE_STABILITY_CHECK", "0")
    assert stable_times(lambda: [SHAKEN], cpu.target) == Times([25])


@pytest.mark.parametrize(
    ("findings", "rankings", "disturbance"),
    [
        ([None], 1, None),
        ([None, BUSY, None], 1, None),
        ([BUSY, None], 2, None),
        ([BUSY, None, BUSY, None], 2, BUSY),
        ([BUSY], 1, BUSY),
    ],
    ids=["idle", "in the report", "in the ranking", "in both rankings", "throughout"],
)
def test_a_search_repeats_the_part_that_was_disturbed(
    cpu,
    doubling,  # noqa: F811
    machine,
    monkeypatch,
    findings,
    rankings,
    disturbance,
):
    suspects, timed = [], []

    def measure():
        timed.append(suspects[-1])
        return {VENDOR: 10, Sound(0).name: 100, Sound(1).name: 900}[suspects[-1]]

    machine(*findings)
    monkeypatch.setattr(Routine, "timer", lambda self, calls: measure)
    job = Job(doubling, DoublingProblem(64))
    result = Search(job, cpu, lambda step: suspects.append(step.suspect)).run().result
    assert (timed.count(Sound(1).name), result.disturbance) == (rankings, disturbance)
    assert result.vendor_wins == (disturbance is None)


@pytest.fixture
def tune(cpu, tmp_path, monkeypatch):
    """`warpwave tune` of two rows. Its worker is this process, in which every time is 10 µs."""
    quiet = type("Connection", (), {"send": lambda step: None})
    monkeypatch.setattr(Supervisor, "tune", lambda self, job: worker._tune(job, cpu, quiet))
    monkeypatch.setattr(Routine, "timer", lambda self, calls: lambda: 10.0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes.csv").write_text("M,N,K\n2,32,64\n1,32,64\n")
    return functools.partial(warpwave, "tune", "shapes.csv", "--device=cpu", "--budget=1e-6")


@pytest.fixture
def stored(cpu):
    """Those rows. The first ran at twice NumPy's speed, and the second seemed to at 24 times."""
    results = [
        result_for(
            LinearProblem(m, 32, 64),
            cpu.target,
            baseline=BaselineTiming("numpy", "NumPy", us, True),
        )
        for m, us in ((2, 20), (1, 240))
    ]
    results[1] = replace(results[1], disturbance=BUSY)
    store.save(*results)
    return results


def test_an_unstable_speed_up_is_neither_printed_nor_averaged(tune, stored, machine, tmp_path):
    machine(BUSY)
    printed = tune("--html=report.html").stdout
    for text in (printed, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "24.00×" not in text
        for expected in ("geometric mean of 1 row", f"Unstable times in 1 row, as {BUSY}."):
            assert expected in text
    run = tune("--json")
    rows = [(row["status"], row["disturbance"]) for row in json_rows(run)]
    assert rows == [("cached", None), ("cached", BUSY)]
    summary = json.loads(run.stdout)["summary"]
    assert (summary["unstable"], summary["speedups"][0]["geometric_mean"]) == (1, 2)


def test_the_mark_travels_in_our_table(cpu, tune, stored, machine):
    machine(BUSY)
    tune("--out=table.csv")
    store.store_path().unlink()
    assert warpwave("import", "table.csv").exit_code == 0
    assert [store.stored_result(r.problem, cpu.target) for r in stored] == stored


@pytest.mark.parametrize("name", ["aiter", "shipped"])
def test_a_table_without_a_place_for_the_mark_leaves_the_row_out(
    tune, stored, machine, tmp_path, name
):
    machine(BUSY)
    assert "1 row that had unstable times" in tune("--out=table.csv", f"--format={name}").stdout
    (_, row) = (tmp_path / "table.csv").read_text().splitlines()
    assert "2,32,64" in row


def test_an_unstable_row_is_tuned_again_once_the_machine_is_idle(tune, stored, machine):
    machine(None)
    for statuses in (["cached", "tuned"], ["cached", "cached"]):
        rows = json_rows(tune("--json"))
        assert [row["status"] for row in rows] == statuses
        assert [(row["speedup"], row["disturbance"]) for row in rows] == [(2, None), (1, None)]


def test_unstable_times_do_not_replace_stable_ones(cpu, tune, stored, machine):
    machine(BUSY)
    assert "the stored result stays" in tune("--retune").stdout
    assert store.stored_result(stored[0].problem, cpu.target) == stored[0]


def test_an_imported_stable_row_replaces_an_unstable_one(cpu, stored, tmp_path):
    stable = replace(stored[1], own_us=8.0, disturbance=None)
    (table := tmp_path / "table.csv").write_text(table_text([stable]))
    warpwave("import", table)
    assert store.stored_result(stable.problem, cpu.target) == stable


def test_tuning_from_python_says_so(tune, machine):
    machine(BUSY)
    x = np.ones((2, 8), np.float16)
    with pytest.warns(UserWarning, match=f"unstable times, as {BUSY}"):
        assert ww.tune(ww.linear, x, x, budget=1e-6).disturbance == BUSY


def test_bench_leaves_an_unstable_row_out_of_its_means(cpu, machine, tmp_path):
    (shapes := tmp_path / "shapes.csv").write_text("M,N,K\n2,64,64\n1,64,64\n")
    command, page = ("bench", "linear", "--device=cpu", "--shapes", shapes), tmp_path / "page.html"
    machine(BUSY, None, BUSY)
    document = json.loads(warpwave(*command, "--json").stdout)
    (repeated, unstable), means = document["rows"], document["summary"][0]
    assert (repeated["disturbance"], unstable["disturbance"]) == (None, BUSY)
    assert (means["rows"], means["unstable"], document["worst"]) == (1, 1, repeated)
    assert means["speedup"] == pytest.approx(repeated["speedup"])
    printed = warpwave(*command, "--html", page).stdout
    assert "×" not in printed
    for text in (printed, page.read_text(encoding="utf-8")):
        assert f"Unstable times in 2 rows, as {BUSY}." in text


def test_a_ladder_prints_no_unstable_ratio(cpu, machine, monkeypatch):
    machine(BUSY)
    monkeypatch.setattr(LINEAR, "ladder", lambda *_: [("first", Gemv(1))])
    command = ("bench", "linear", "--ladder", "--device=cpu", "--problem=M=2,N=64,K=64")
    assert json.loads(warpwave(*command, "--json").stdout)["disturbance"] == BUSY
    printed = warpwave(*command).stdout
    assert (BUSY in printed, "×" in printed) == (True, False)
