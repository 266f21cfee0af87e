"""The search of large spaces, its report, and the input that `autotune` refuses."""

import itertools
import math
import os
import random
from contextlib import nullcontext

import numpy as np
import pytest

import warpwave as ww
from tests.support import ROOT
from tests.support.autotune import RIGHT, doubling, kernel_in, one_thread_each, write_kernel
from warpwave.backends.user_kernel import Geometry
from warpwave.tuning.supervisor import Supervisor
from warpwave.tuning.user import trials
from warpwave.tuning.user.proposer import Proposer
from warpwave.tuning.user.space import Space

LAUNCH = Geometry((1, 1, 1), (1, 1, 1), 0)


def test_a_shuffle_has_each_configuration_once():
    space = Space({"A": range(7), "B": ["x", "y", "x"], "C": np.arange(5)})
    drawn = list(space.shuffled(random.Random(0)))
    assert drawn != sorted(drawn) == list(space.in_order())
    assert [space.parse(space.label(point)) for point in drawn] == drawn


@pytest.mark.parametrize("seed", range(2))
def test_the_model_finds_the_best_of_100_000_in_a_thousandth_of_the_trials(seed):
    def us(point):
        a, b, c, d, e = point
        return 1 + ((a - 7) ** 2 + (a + b - 9) ** 2 + 3 * abs(c - 4)) / 20 + (d != 2) * e / 10

    space, times, tried = Space({name: range(10) for name in "ABCDE"}), {}, set()
    proposer = Proposer(space, lambda point: LAUNCH if point[4] else None, seed)
    while len(tried) < 100:
        batch = proposer.propose(4, times, tried)
        assert all(point[4] for point in batch) and len(set(batch) - tried) == 4
        tried.update(batch)
        times |= {point: us(point) for point in batch if point[2] != 9}  # the others fail
    assert min(times.values()) == 1  # as 9 configurations do


def test_the_proposals_end_with_the_space():
    space, tried = Space({"A": range(6), "B": ["x", "y", "z"], "C": [0.5, 1, 2]}), {}
    proposer = Proposer(space, lambda point: LAUNCH, 0)
    while batch := proposer.propose(5, tried, tried.keys()):
        tried |= {point: 1 + sum(point) for point in batch}
    assert len(tried) == space.size


def test_a_huge_space_is_searched_within_a_budget_and_never_listed(device, tmp_path):
    asked = itertools.count()
    space = {"MODE": [6, RIGHT]} | {f"UNUSED_{at}": range(10) for at in range(20)}
    kernel = kernel_in(tmp_path, device, space, where=lambda config: next(asked) < math.inf)
    arguments, expected = doubling()
    assert kernel.config(*arguments)["MODE"] == 6 and next(asked) == 1
    with pytest.raises(ValueError, match="give `tune` a budget"):
        kernel.tune(*arguments)
    first = kernel.tune(*arguments, expected=expected, budget=1e-3)
    assert first.config["MODE"] == RIGHT and len(first.passed) == 1
    assert kernel.tune(*arguments, expected=expected, budget=1e-3).config == first.config
    assert kernel.tune(*arguments, expected=expected, budget=1).config["MODE"] == RIGHT


def test_a_batch_that_is_compiled_together_survives_a_lost_worker(device, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(4))
    kernel = kernel_in(tmp_path, device, {"MODE": [1, 3, RIGHT], "THREADS": [32, 64]})
    arguments, expected = doubling()
    result = kernel.tune(*arguments, expected=expected, budget=600)
    assert [config["MODE"] for config, _ in (*result.failed, *result.passed)] == [1, 1, 3, 3, 0, 0]


def test_a_search_in_which_nothing_compiles_gives_up(cpu, tmp_path):
    kernel = kernel_in(tmp_path, cpu, {"MODE": [1], "UNUSED": range(1000)})
    with pytest.raises(ww.TuningError, match="and 31 more: compile") as raised:
        kernel.tune(*doubling()[0], budget=1e-3)
    assert len(raised.value.failed) == 32


def test_a_mistake_in_geometry_ends_the_search_of_a_huge_space(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_MAX_BAD_GEOMETRIES", 50)
    kernel = kernel_in(tmp_path, cpu, dict.fromkeys("ABC", range(1000)), geometry=lambda: None)
    with pytest.raises(ww.TuningError, match="and 49 more: geometry: TypeError"):
        kernel.tune(*doubling()[0], budget=600)


def test_the_example_gemm_and_the_report(device, tmp_path):
    space = {"THREADS_X": [16], "THREADS_Y": [4], "THREAD_M": [2], "THREAD_N": [2], "BLOCK_K": [8]}
    space |= {"UNROLL": [4, "unknown"], "STAGE_A": [0, 1], "STAGE_B": [1]}
    path = ROOT / "examples" / "gemm" / ("gemm.cl" if device.target.api == "opencl" else "gemm.cu")
    kernel = ww.autotune(path, "gemm", space, lambda *_: ((1, 4), (16, 4)), device=device)
    a, b, c = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    result = kernel.tune(a, b, c, *[np.int32(32)] * 3, expected={2: a @ b})
    assert "2 configurations passed and 2 failed" in str(result)
    result.failed[0] = result.failed[0]._replace(cause="<script>")
    result.write_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<th>STAGE_A</th>" in page and "compile: " in page


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"space": [("A", [1])]}, TypeError, "expected a dict"),
        ({"space": {"A": 8}}, TypeError, "a list of values"),
        ({"space": {"A": "816"}}, TypeError, "a list of values"),
        ({"space": {"A": []}}, ValueError, "from 1 to 100,000"),
        ({"space": {"A": range(10**30)}}, ValueError, "from 1 to 100,000"),
        ({"space": {"A B": [1]}}, ValueError, "a macro's name"),
        ({"space": {"WW_A": [1]}}, ValueError, "a macro's name"),
        *(
            ({"space": {"A": [value]}}, ValueError, "a number or a single word")
            for value in ("1 -O0", "1\n#error", "1\n", '"a"', "f()", "", None, math.nan, (1, 2))
        ),
        ({"options": ["-D", "MODE=1"]}, ValueError, "both by `space` and by `options`"),
        ({"options": "-O2"}, TypeError, "a list of words"),
        ({"geometry": (1, 1)}, TypeError, "expected a function"),
        ({"where": "MODE > 1"}, TypeError, "expected a function"),
        ({"path": "absent.cl"}, ValueError, "no such file"),
        ({"path": ROOT / "examples" / "saxpy.cu"}, ValueError, "takes files that end in .cl"),
    ],
)
def test_a_bad_declaration_is_refused(cpu, tmp_path, changes, error, message):
    given = {"path": write_kernel(tmp_path, cpu), "name": "run", "space": {"MODE": [0]}}
    with pytest.raises(error, match=message):
        ww.autotune(**{**given, "geometry": one_thread_each, "device": cpu, **changes})


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("#define TILE 16", "kernel.cl:2"),
        ("/* a\n */\n#undef TILE\n # define TILE 16 // b", "kernel.cl:5"),
        ('#include "guarded.h"', "guarded.h:3"),
        ("#ifdef TUNING\n#else\n#define TILE 16\n#endif", "kernel.cl:4"),
        ("#ifndef TILE\n#define TILE 16\n#endif", None),
        ("#if !defined(GIVEN)\n#define TILE 16\n#endif", None),
        ('#if 0\n#include "guarded.h"\n#endif', None),
        ("#ifndef __OPENCL_VERSION__\n#define TILE 16\n#endif", None),
        ("/*\n#define TILE 16 */\n#define TILES 16", None),
    ],
)
def test_a_file_may_not_override_the_space(cpu, tmp_path, text, place):
    (tmp_path / "guarded.h").write_text("#ifndef GUARD_H\n#define GUARD_H\n#define TILE 8\n#endif")
    (path := tmp_path / "kernel.cl").write_text(f"\n{text}\n")
    with pytest.raises(ValueError, match=f"{place} defines TILE") if place else nullcontext():
        ww.autotune(path, "run", {"TILE": [8]}, one_thread_each, device=cpu, options=["-DGIVEN"])


def test_a_bad_search_is_refused(cpu, tmp_path):
    kernel, ((x, y, n), _) = kernel_in(tmp_path, cpu, {"MODE": [0]}), doubling()
    refusals = [
        ({"expected": y}, TypeError, "must map an argument's position"),
        ({"expected": {2: y}}, ValueError, "the arrays are at: 0, 1"),
        ({"expected": {1: y[1:]}}, ValueError, r"shape \(999,\)"),
        ({"expected": {1: y + 1j}}, TypeError, "dtype complex64"),
        ({"budget": 0}, ValueError, "positive number"),
        ({"rtol": -1}, ValueError, "not negative"),
    ]
    for options, error, message in refusals:
        with pytest.raises(error, match=message):
            kernel.tune(x, y, n, **options)
    with pytest.raises(TypeError, match="takes 3 arguments, and got 2"):
        kernel.tune(x, y)
    with pytest.raises(ww.TuningError, match="'walk' is not among the kernels"):
        ww.autotune(
            tmp_path / "kernel.cl", "walk", {"MODE": [0]}, one_thread_each, device=cpu
        ).tune(x, y, n)
    nothing = kernel_in(tmp_path, cpu, {"MODE": [0]}, where=lambda config: False)
    for call in (nothing, nothing.tune):
        with pytest.raises(ValueError, match="`where` and `geometry`"):
            call(x, y, n)
    with pytest.raises(KeyError, match="TILE"):
        kernel_in(tmp_path, cpu, {"MODE": [0]}, geometry=lambda c, *_: c["TILE"])(x, y, n)


def test_a_spent_budget_never_shortens_the_wait_for_a_winner(device, tmp_path, monkeypatch):
    """On a shared GPU, a stall of two seconds would cost the only configuration that passed."""
    waits, call = [], Supervisor.call
    monkeypatch.setattr(Supervisor, "call", lambda *given: waits.append(given[-1]) or call(*given))
    arguments, expected = doubling()
    kernel_in(tmp_path, device, {"MODE": [RIGHT]}).tune(*arguments, expected=expected, budget=1e-3)
    assert min(waits) >= trials.hang_seconds()
