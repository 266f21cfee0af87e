"""`warpwave devices` and `warpwave tune`, as a user runs them."""

import errno
import importlib
import json
import math
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.cli import json_rows, result_for, warpwave
from tests.support.tuning import is_alive, wait_until, workers_of
from warpwave import backends
from warpwave.cli.common import parse_problem_option
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results import store
from warpwave.results.result import Attempt, BaselineTiming
from warpwave.tuning.outcome import Outcome

FIRST, SECOND = LinearProblem(2, 32, 64), LinearProblem(1, 16, 32, activation="relu")
SHAPES = "M,N,K,activation\n2,32,64,\n1,16,32,relu\n"


@pytest.fixture(autouse=True)
def shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "shapes.csv"
    path.write_text(SHAPES)
    return path


@pytest.fixture
def stored(cpu):
    """Both rows, so that `tune` has nothing to time. The vendor wins the second."""
    results = (
        result_for(
            FIRST, cpu.target, baseline=BaselineTiming("numpy", "NumPy", 90, True, strict_us=80)
        ),
        result_for(
            SECOND, cpu.target, baseline=BaselineTiming("numpy", "NumPy", 6, True, strict_us=5)
        ),
    )
    store.save(*results)
    return results


def tune(*arguments):
    return warpwave("tune", "shapes.csv", "--device", "cpu", *arguments)


def replace_tuner(monkeypatch, tuner):
    monkeypatch.setattr(importlib.import_module("warpwave.cli.tune"), "tune_problems", tuner)


def test_version():
    assert re.fullmatch(r"warpwave \d+\.\d+\S*\n", warpwave("--version").stdout)


def test_devices_lists_each_and_why_a_back_end_is_missing(device, monkeypatch):
    monkeypatch.setattr(backends, "unavailable_backends", lambda: {"hip": 'install "x[amd]"'})
    document = json.loads(warpwave("devices", "--json").stdout)
    assert {found["device"]: found["hardware"] for found in document["devices"]}[
        device.name
    ] == device.target.key
    assert document["unavailable"] == {"hip": 'install "x[amd]"'}
    printed = warpwave("devices").stdout
    assert device.target.name in printed
    assert 'install "x[amd]"' in printed


def test_a_list_is_planned_tuned_exported_and_imported(device, shapes, monkeypatch):
    shapes.write_text("M,N,K,dtype\n1,1,1,e5m2\n2,32,64,bf16\n999999,999999,999999,bf16\n")
    command = ("tune", shapes, "--device", device, "--budget", 0.1, "--json", "--out", "table.csv")
    for status, options in (("planned", ["--dry-run"]), ("tuned", []), ("cached", [])):
        assert (shapes.parent / "table.csv").exists() == (status == "cached")
        run = warpwave(*command, *options)
        fp8, row, huge = json_rows(run)
        assert run.exit_code == 1
        assert (fp8["status"], row["status"], huge["status"]) == ("failed", status, "failed")
    assert "float8" in fp8["reason"]
    assert "memory" in huge["reason"]
    assert [fp8[key] for key in ("variant", "us", "own_us", "vendor_us", "error")] == [None] * 5
    assert (row["op"], row["M"], row["device"], row["reason"]) == ("linear", 2, device.name, None)
    assert 0 < row["us"] <= row["own_us"]
    assert 0 <= row["error"] <= 1
    monkeypatch.setenv("WARPWAVE_HOME", str(shapes.parent / "another machine"))
    assert warpwave("import", "table.csv").exit_code == 0
    elsewhere = json_rows(warpwave(*command))[1]
    assert (elsewhere["status"], elsewhere["own_variant"]) == ("cached", row["own_variant"])


def test_json_tells_what_serves_from_what_is_ours(stored):
    run = tune("--json", "--html", "report.html", "--out", "table.csv")
    keys = ("variant", "us", "own_variant", "own_us", "vendor_us", "peer_us", "speedup")
    ours, theirs = (tuple(row[key] for key in keys) for row in json_rows(run))
    assert run.exit_code == 0
    assert ours == (stored[0].variant, 10, stored[0].variant, 10, 90, 80, 8)
    assert theirs == ("vendor", 6, stored[1].variant, 10, 6, 5, 0.5)
    (mean,) = json.loads(run.stdout)["summary"]["speedups"]
    assert mean["geometric_mean"] == pytest.approx(2)


def test_people_get_a_whole_table_and_the_reports_name(stored, shapes, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    run = tune("--html", "[red]:smile:.html")
    assert re.search(rf"relu +cached +{stored[1].variant} +10.00 +5.00 +0.50× +vendor", run.stdout)
    assert "2.00× NumPy (geometric mean of 2 rows" in run.stdout
    assert "Report: [red]:smile:.html" in run.stdout
    assert run.stderr == ""
    assert "<svg" in (shapes.parent / "[red]:smile:.html").read_text(encoding="utf-8")


def test_rows_come_in_the_files_order_with_strict_numbers_and_inert_text(cpu, monkeypatch):
    def backwards(problems, **options):
        failure = Attempt("broken-1", failure="crashed")
        yield Outcome(SECOND, "failed", reason="[/b]\x1b[2J", failures=(failure,))
        yield Outcome(FIRST, "tuned", "cpu", replace(result_for(FIRST, cpu.target), error=math.nan))

    replace_tuner(monkeypatch, backwards)
    first, second = json_rows(tune("--json"))
    assert (first["M"], first["error"]) == (2, None)
    assert second["failed_candidates"] == [{"variant": "broken-1", "reason": "crashed"}]
    assert r"failed: [/b]\x1b[2J" in tune().stdout


def test_aiters_format_says_what_it_leaves_out(stored):
    run = tune("--out", "aiter.csv", "--format", "aiter")
    assert "1 row that aiter's columns cannot express" in run.stdout
    (row,) = read_shapes("aiter.csv")
    assert (row.problem, row.input_times[0].us) == (FIRST, 10)


def test_a_file_without_problems_is_said_to_be_so(cpu, shapes):
    shapes.write_text("M,N,K\n")
    run = tune("--json")
    assert (run.exit_code, json_rows(run)) == (0, [])
    assert "no problems" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "cannot read absent.csv"),
        (["."], "cannot read ."),
        (["bad.csv"], r"line 3, column N: '[/b]\x1b[2J'"),
        (["shapes.csv", "--device", "tpu"], "'tpu'"),
        (["shapes.csv", "--budget", "nan"], "--budget nan"),
        (["shapes.csv", "--budget", "-1"], "--budget -1"),
        (["shapes.csv", "--format", "aiter"], "needs --out"),
        (["shapes.csv", "--out", "absent/table.csv"], "no folder"),
        (["shapes.csv", "--html", "."], "it is a folder"),
        (["shapes.csv", "--out", "pipe"], "not a regular file"),
        (["shapes.csv", "--out", "link.csv"], "it is the input"),
        (["shapes.csv", "--out", "same", "--html", "./same"], "also the file of --out"),
    ],
)
def test_bad_input_gets_one_line_before_any_tuning(cpu, shapes, arguments, message):
    shapes.with_name("bad.csv").write_text("M,N,K\n1,2,3\n1,[/b]\x1b[2J,3\n")
    shapes.with_name("link.csv").symlink_to(shapes)
    os.mkfifo("pipe")
    run = warpwave("tune", *arguments, "--json")
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert message in run.stderr
    assert shapes.read_text() == SHAPES
    assert store.stored_by_key(FIRST, cpu.target) == []


def test_an_older_table_outlives_a_full_disk_and_a_run_without_results(stored, shapes, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    older = shapes.with_name("table.csv")
    older.write_text("older")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        run = tune("--out", older)
    assert run.exit_code == 2
    assert f"cannot write {older}" in run.stderr
    shapes.write_text("M,N,K,dtype\n1,1,1,e5m2\n")
    assert "is not written" in tune("--out", older).stdout
    assert older.read_text() == "older"
    assert sorted(shapes.parent.iterdir()) == [shapes, older]


def test_a_disk_that_fills_up_mid_run_is_named_and_costs_no_finished_row(cpu, shapes, monkeypatch):
    if cpu.handle.platform.name == "Portable Computing Language":
        pytest.skip("PoCL cannot compile without room on the disk")
    monkeypatch.setenv("WARPWAVE_HOME", str(shapes.parent / "home"))
    shapes.write_text("M,N,K\n" + "".join(f"{m},8,8\n" for m in range(1, 41)))
    store.require_writable()
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep a truncated file
    # The store cannot gain a page, and no compiled kernel is that small.
    limit = store.store_path().stat().st_size + 1024
    command = [sys.executable, "-m", "warpwave", "tune", shapes, "--device=cpu", "--budget=0.001"]
    run = subprocess.run(
        ["prlimit", f"--fsize={limit}", *command],
        capture_output=True,
        text=True,
    )
    *_, warning, error = run.stderr.splitlines()  # the OpenCL runtime may speak first
    assert run.returncode == 2
    assert warning.startswith("warning: compiled kernels cannot be kept in")
    assert error.startswith(f"error: cannot use the result store {store.store_path()}")
    statuses = [row["status"] for row in json_rows(tune("--dry-run", "--json"))]
    assert (statuses[0], statuses[-1]) == ("cached", "planned")


def test_ctrl_c_says_how_to_resume_and_leaves_no_process(cpu, shapes):
    shapes.write_text("M,N,K\n" + "".join(f"{m},512,512\n" for m in range(1, 500)))
    with subprocess.Popen(
        [sys.executable, "-m", "warpwave", "tune", shapes, "--device", "cpu", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            workers = wait_until(lambda: workers_of(process.pid))
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (130, "")
    assert "run the same command again to resume" in stderr
    assert "Traceback" not in stderr
    wait_until(lambda: not any(map(is_alive, workers)))


def test_the_problem_option_takes_the_notation_that_a_problem_prints():
    assert parse_problem_option(LINEAR, str(SECOND)) == SECOND
    assert parse_problem_option(LINEAR, "op=linear, m=2, n=32, k=64,") == FIRST
    assert parse_problem_option(LINEAR, None) == LINEAR.typical


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("16x4096", "not NAME=VALUE"),
        ("M=1,N=2", "K='': a size is required"),
        ("M=1,N=2,K=3,m=4", "M is given twice"),
        ("M=1,N=2,K=3,Q=4", "Q='4'"),
        ("M=1,N=2,K=3,op=scan", "op='scan'"),
        ("M=1,N=2,K=3,dtype=int8", "dtype=int8"),
    ],
)
def test_a_bad_problem_option_is_named(text, message):
    with pytest.raises(ValueError, match=f"--problem: .*{message}"):
        parse_problem_option(LINEAR, text)
