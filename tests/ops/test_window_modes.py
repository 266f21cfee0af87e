"""The boundary mode of `correlate` and `stencil` changes neither the choice nor its resources."""

import contextlib
import shutil
import sqlite3
from dataclasses import replace

import pytest

from tests.support import ROOT
from tests.support.linear import H100
from tests.support.machine_code import needs_compilers
from tests.support.planning import plan_of
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import CORRELATE, get_op
from warpwave.ops.correlate.problem import IMAGE_MODES, CorrelateProblem
from warpwave.ops.stencil.problem import BOUNDARIES, StencilProblem
from warpwave.results import store
from warpwave.results.lookup import Lookup, variant_fingerprint
from warpwave.results.result import Attempt, Result
from warpwave.tools.isa.builds import build_plan

FILTERS = [CorrelateProblem(8192, 8192, "7x7", mode=mode) for mode in IMAGE_MODES]
STENCILS = [StencilProblem(512, 512, 512, boundary=boundary) for boundary in BOUNDARIES]
each_op = pytest.mark.parametrize("problems", [FILTERS, STENCILS], ids=["correlate", "stencil"])


def chosen(problem):
    return Lookup(problem, H100).choose(problem)


def save_winner(problem, rank):
    """As if that candidate had beaten the default."""
    ranked = get_op(problem.op).candidates(problem, H100)
    fingerprint = variant_fingerprint(ranked[rank], problem, H100)
    untuned = (Attempt(ranked[0].name, 250.0),)
    store.save(Result(H100.key, problem, ranked[rank].name, 200, fingerprint, 0.5, untuned=untuned))
    return ranked[rank]


@each_op
def test_a_shipped_winner_serves_every_mode(monkeypatch, problems):
    monkeypatch.delenv("WARPWAVE_SHIPPED")
    shipped, *others = map(chosen, problems)
    assert shipped.source == "shipped"
    assert {(one.source, one.variant) for one in others} == {("nearest", shipped.variant)}


@each_op
def test_a_tuned_winner_serves_every_mode_that_has_none_of_its_own(problems):
    winner = save_winner(problems[1], 5)
    assert {chosen(problem).variant for problem in problems} == {winner}
    own = save_winner(problems[2], 6)
    assert [chosen(problem).variant for problem in problems[1:3]] == [winner, own]


def test_a_store_of_format_1_keeps_the_results_of_every_mode():
    shutil.copyfile(ROOT / "tests" / "formats" / "1" / "results.sqlite", store.store_path())
    with contextlib.closing(sqlite3.connect(store.store_path())) as connection, connection:
        for old, new in (("reflect", "mirror"), ("fixed", "wrap")):
            connection.execute(
                "UPDATE results SET kin = replace(kin, ?1, ?2), problem = replace(problem, ?1, ?2)"
                " WHERE op IN ('correlate', 'stencil')",
                (old, new),
            )
    problems = [replace(FILTERS[0], mode="mirror"), replace(STENCILS[0], boundary="wrap")]
    before = [store.stored_result(problem, H100) for problem in problems]
    assert [result.problem for result in before] == problems
    assert store.stored_by_key(FILTERS[0], H100) == before[:1]
    store.require_writable()
    assert [store.stored_result(problem, H100) for problem in problems] == before


@needs_compilers
def test_the_benchmarked_filters_have_one_default_and_spill_in_no_mode():
    by_window = {}
    for row in read_shapes(ROOT / "benchmarks" / "filter_shapes.csv"):
        variant = CORRELATE.default(row.problem, H100)
        assert by_window.setdefault(row.problem.window, variant) == variant
        (kernel,) = build_plan("", plan_of(variant, row.problem, H100), H100.arch).kernels
        assert kernel.code.resources.stack_bytes == 0, row.problem
    assert len(by_window) == 2
