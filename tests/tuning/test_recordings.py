"""`record` and then `tune`: whose routine is raced, and which of many lengths are tuned."""

import random
from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import json_rows, warpwave
from tests.support.linear import H100
from warpwave.formats.shapes.reader import FileError, read_shapes
from warpwave.ops import GEMM, LINEAR, QUANTIZE, RMS_NORM, TOP_EXPERTS
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results.lookup import Lookup, variant_fingerprint
from warpwave.results.result import Attempt, Result
from warpwave.results.store import save
from warpwave.tuning.grouping import MOST_SIZES, grouped
from warpwave.tuning.run import job_for
from warpwave.verify.routines import default_vendor, may_race


@pytest.fixture
def shapes(tmp_path):
    return tmp_path / "shapes.csv"


def tune(shapes, *options):
    return warpwave("tune", shapes, "--device=cpu", *options)


def lengths(seed, most, count=100):
    draw, found = random.Random(seed), set()
    while len(found) < count:
        found.add(round(most ** draw.random()) if seed % 2 else draw.randint(1, most))
    return [LinearProblem(m, 3000, 2048) for m in draw.sample(sorted(found), count)]


def test_the_library_that_was_recorded_is_raced_even_if_another_has_been(cpu, shapes):
    torch = pytest.importorskip("torch")

    def record_and_tune(x):
        with ww.record(shapes):
            ww.linear(x, x)
        (row,) = json_rows(tune(shapes, "--budget=0.001", "--json"))
        return row["status"], row["vendor"]

    assert record_and_tune(np.ones((4, 8), np.float32)) == ("tuned", "NumPy")
    assert record_and_tune(torch.ones(4, 8)) == ("tuned", "PyTorch")
    assert record_and_tune(torch.ones(4, 8)) == ("cached", "PyTorch")


def test_a_library_that_cannot_run_on_the_device_gives_way_to_the_default(cpu):
    assert not may_race(LINEAR, "numpy", H100)
    for library in ("cupy", "jax", "pyopencl", None):
        assert default_vendor(LINEAR, cpu, library).library == "numpy"


def test_the_column_is_optional_and_another_library_counts_before_numpy(shapes):
    rows = "1,8,8,,cuBLAS\n2,8,8,numpy,\n2,8,8,torch,\n3,8,8,numpy,"
    shapes.write_text(f"M,N,K,recorded_from,library\n{rows}")
    found = [(row.recorded_from, row.refusal) for row in read_shapes(shapes)]
    assert found == [(None, None), ("torch", None), ("numpy", None)]
    shapes.write_text("M,N,K,recorded_from\n1,8,8,os")
    with pytest.raises(FileError, match="line 2, column recorded_from: 'os'"):
        read_shapes(shapes)


def test_a_hundred_lengths_tune_a_few_and_are_all_served(cpu, shapes, tmp_path):
    x, weight = np.ones((3000, 16), np.float32), np.ones((16, 16), np.float32)
    sizes = [problem.M for problem in lengths(1, len(x))]
    with ww.record(shapes):
        for m in sizes:
            ww.linear(x[:m], weight)
    rows = json_rows(tune(shapes, "--json"))
    tuned = [row["M"] for row in rows if row["status"] == "tuned"]
    assert [row["M"] for row in rows] == sizes and min(sizes) in tuned
    assert len(tuned) <= MOST_SIZES
    for m, row in zip(sizes, rows, strict=True):
        expected = ("tuned", "tuned") if m in tuned else ("grouped", "nearest")
        assert (row["status"], ww.explain(ww.linear, x[:m], weight).source) == expected
    again = tune(shapes, "--out", tmp_path / "table.csv")
    assert again.exit_code == 0
    assert f"{100 - len(tuned)} grouped, {len(tuned)} cached" in again.stdout
    assert f"M={max(tuned)},N=16,K=16,dtype=float32,out_dtype=float32 stands for" in again.stdout
    assert "--every-size" in again.stdout and "failed" not in again.stdout


@pytest.mark.parametrize(
    ("library", "options", "planned"),
    [("torch", [], MOST_SIZES), ("torch", ["--every-size"], 100), ("", [], 100)],
    ids=["recorded", "every size", "typed"],
)
def test_only_recorded_rows_are_grouped(cpu, shapes, library, options, planned):
    rows = "".join(f"{m},8,8,{library}\n" for m in range(1, 2000, 20))
    shapes.write_text(f"M,N,K,recorded_from\n{rows}")
    statuses = [row["status"] for row in json_rows(tune(shapes, "--dry-run", "--json", *options))]
    assert (statuses.count("planned"), statuses.count("grouped")) == (planned, 100 - planned)


def test_rows_fail_with_the_one_that_stands_for_them(cpu, shapes):
    rows = "".join(f"{m},1000000000,1000000,torch\n" for m in range(1, 20))
    shapes.write_text(f"M,N,K,recorded_from\n{rows}")
    assert {row["status"] for row in json_rows(tune(shapes, "--dry-run", "--json"))} == {"failed"}


def test_few_lengths_other_layers_and_other_operations_are_all_tuned():
    problems = [
        LinearProblem(m, 8, 8, bias=bias) for m in range(100, 108) for bias in (True, False)
    ]
    problems += [replace(GEMM.typical, M=m) for m in range(100, 120)]
    assert grouped(problems) == {problem: [] for problem in problems}


@pytest.mark.parametrize(
    ("op", "field"), [(RMS_NORM, "rows"), (QUANTIZE, "rows"), (TOP_EXPERTS, "tokens")]
)
def test_the_operations_between_the_gemms_are_grouped_too(op, field):
    problems = [replace(op.typical, **{field: length}) for length in range(100, 200)]
    assert len(grouped(problems)) <= MOST_SIZES


@pytest.mark.parametrize("most", [150, 1000, 4096, 100_000])
def test_each_length_is_within_the_reach_of_its_stand_in(most):
    for seed in range(6):
        groups = grouped(problems := lengths(seed, most))
        members = [*groups, *(one for group in groups.values() for one in group)]
        assert sorted(members, key=str) == sorted(problems, key=str)
        assert len(groups) <= MOST_SIZES + 3 * (most > 4096)
        for tuned, group in groups.items():
            assert None not in [LINEAR.distance(LINEAR.bucket(p), tuned, H100) for p in group]


def test_on_a_gpu_a_group_is_served_by_measured_kernels_and_none_is_slower():
    """On made-up hardware, each kernel is off its estimate by a factor of its own."""

    def true_us(variant, problem):
        error = random.Random(variant.name).uniform(0.8, 1.25)
        return error * LINEAR.estimate(variant, problem, H100)

    def choices():
        lookup = Lookup(problems[0], H100)
        return [lookup.choose(problem) for problem in problems]

    problems = lengths(1, 3000, 40)
    before = [true_us(choice.variant, p) for choice, p in zip(choices(), problems, strict=True)]
    for tuned, group in grouped(problems).items():
        untuned = job_for(tuned, H100, None, group).untuned
        times = {v: true_us(v, tuned) for v in (*untuned, *LINEAR.candidates(tuned, H100)[:30])}
        winner = min(times, key=times.get)
        fingerprint = variant_fingerprint(winner, tuned, H100)
        attempts = tuple(Attempt(v.name, times[v]) for v in untuned if v != winner)
        save(Result(H100.key, tuned, winner.name, times[winner], fingerprint, untuned=attempts))
    assert {choice.source for choice in choices()} == {"tuned", "nearest"}
    after = [true_us(choice.variant, p) for choice, p in zip(choices(), problems, strict=True)]
    assert all(now <= then * (1 + 1e-9) for now, then in zip(after, before, strict=True))
    assert sum(after) < sum(before)
