"""A page without results, or of a dry run, never takes the place of an earlier one."""

import functools
from pathlib import Path

import pytest

from tests.support.cli import result_for, warpwave
from tests.support.machine_code import needs_compilers
from warpwave.ops import LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.portable.simple import Gemv
from warpwave.results import store
from warpwave.tools.bench import ladder, timing
from warpwave.verify.harness import Harness, Verdict

PAGE = Path("r.html")


@pytest.fixture(autouse=True)
def _beside_an_earlier_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PAGE.write_text("earlier")


def assert_kept(run, reason):
    assert PAGE.read_text() == "earlier"
    assert f"r.html is left as it was: {reason}" in run.stdout + run.stderr


def with_shapes(command, *rows):
    Path("s.csv").write_text("\n".join(["M,N,K,dtype", *rows, ""]))
    return warpwave(*command.split(), "s.csv", "--device", "cpu", "--html", PAGE)


def test_a_dry_run_keeps_it_and_a_real_run_replaces_it(cpu):
    store.save(result_for(LinearProblem(2, 32, 64), cpu.target))
    assert_kept(with_shapes("tune --dry-run", "2,32,64,bf16", "3,8,8,bf16"), "this is a dry run")
    assert "Report: r.html" in with_shapes("tune", "2,32,64,bf16", "1,1,1,e5m2").stdout
    assert "<svg" in PAGE.read_text(encoding="utf-8")


def test_a_dry_run_writes_its_page_where_nothing_is_lost(cpu):
    PAGE.unlink()
    with_shapes("tune --dry-run", "3,8,8,bf16")
    assert "planned" in PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize("rows", [[], ["1,1,1,e5m2"]], ids=["empty", "all failed"])
@pytest.mark.parametrize("command", ["tune", "bench linear --shapes"])
def test_a_run_without_results_keeps_it(cpu, command, rows):
    assert_kept(with_shapes(command, *rows), "no row")


def test_a_ladder_whose_rungs_all_fail_keeps_it(cpu, monkeypatch):
    monkeypatch.setattr(ladder, "Harness", functools.partial(Harness, rotation=2**16))
    monkeypatch.setattr(timing, "_SAMPLE_US", 1)
    monkeypatch.setattr(LINEAR, "ladder", lambda *_: [("first", Gemv(1))])
    monkeypatch.setattr(Harness, "check_output", lambda *_: Verdict(9, "wrong result"))
    options = ("--problem", "M=2,N=64,K=64", "--device", "cpu", "--html", PAGE)
    assert_kept(warpwave("bench", "linear", "--ladder", *options), "no rung was timed")


@needs_compilers
def test_a_listing_that_lacks_a_target_keeps_it():
    Path("ptx.cu").write_text('__global__ void k() { asm volatile("membar.gl;"); }')
    assert_kept(warpwave("asm", "ptx.cu", "--html", PAGE), "a column did not compile")
