"""Which variant serves a call, and what a call never does: tune, compile late or touch a file."""

import csv
import sqlite3
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import warpwave as ww
from tests.support.linear import A100, F16, H100, Guarded, assert_right, libraries_on, operands
from warpwave.formats.tables.native import shipped_text
from warpwave.ops import LINEAR, get_op
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results import shipped
from warpwave.results.lookup import Lookup, current_result, variant_fingerprint
from warpwave.results.result import Attempt, BaselineTiming, Result
from warpwave.results.store import save, store_path
from warpwave.runtime import dispatch

PROBLEM = LinearProblem(12, 72, 136, bias=True)
ARRAYS = operands(12, 72, 136)
# Variants that are no device's default for it.
TUNED, SHIPPED, NEAR = "tiled-m64-n64", "tiled-m64-n128", "tiled-m16-n128"


def result_for(target, name, problem=PROBLEM, **fields):
    fingerprint = variant_fingerprint(LINEAR.variant(name, problem, target), problem, target)
    return replace(Result(target.key, problem, name, 10.0, fingerprint), **fields)


def winner_for(target, name, problem=PROBLEM):
    """As a search leaves it, which found it far faster than what PROBLEM runs untuned."""
    untuned = Lookup(PROBLEM, target).untuned(PROBLEM).variant
    return result_for(target, name, problem, untuned=(Attempt(untuned.name, 100.0),))


def close_to_the_default(problem=PROBLEM):
    """A variant that is not the H100's default, but has much the same estimate."""
    default = LINEAR.default(problem, H100)
    return next(v.name for v in LINEAR.candidates(problem, H100) if v != default)


def chosen(target=H100, problem=PROBLEM):
    choice = Lookup(problem, target).choose(problem)
    return choice.source, choice.variant.name


@pytest.fixture
def ship(monkeypatch, tmp_path):
    """Puts these results in the place of the package's tables."""

    def write(*results):
        (tmp_path / "table.csv").write_text(shipped_text(results))
        shipped._tables.cache_clear()

    monkeypatch.setattr(shipped, "_FOLDER", tmp_path)
    monkeypatch.delenv("WARPWAVE_SHIPPED")
    yield write
    shipped._tables.cache_clear()


@pytest.fixture
def launched(monkeypatch):
    """The names of the variants that have been made ready to run."""
    names, plan = [], LINEAR.plan

    def noting(variant, *rest):
        names.append(variant.name)
        return plan(variant, *rest)

    monkeypatch.setattr(LINEAR, "plan", noting)
    return names


def test_tuned_comes_before_shipped_before_nearest_before_default(device, ship, launched):
    def serves():
        dispatch.forget()
        assert_right(ww.linear(*ARRAYS, device=device), *ARRAYS)
        ran = launched[-1]
        explanation = ww.explain(ww.linear, *ARRAYS, device=device)
        assert explanation.variant == ran == ww.variants(ww.linear, *ARRAYS, device=device)[0]
        return explanation.source, ran

    target = device.target
    assert serves()[0] == "default"
    assert not store_path().exists()  # a call never tunes
    save(winner_for(target, NEAR, replace(PROBLEM, M=16)))
    assert serves() == ("nearest", NEAR)
    ship(result_for(target, SHIPPED))
    assert serves() == ("shipped", SHIPPED)
    save(result_for(target, TUNED))
    assert serves() == ("tuned", TUNED)


def test_a_named_variant_overrides_the_tables(cpu, launched):
    save(result_for(cpu.target, TUNED))
    for name, expected in (("gemv-m4", "gemv-m4"), ("own", TUNED)):
        ww.linear(*ARRAYS, variant=name)
        assert launched[-1] == expected
        assert ww.explain(ww.linear, *ARRAYS, variant=name).variant == expected


def test_variants_lists_distinct_legal_names_of_this_device(device):
    names = ww.variants(ww.linear, *ARRAYS, device=device)
    assert len(set(names)) == len(names) > 1
    assert [LINEAR.variant(name, PROBLEM, device.target).name for name in names] == names


def test_the_shipped_tables_can_be_switched_off(ship, monkeypatch):
    ship(result_for(H100, SHIPPED))
    assert chosen() == ("shipped", SHIPPED)
    monkeypatch.setenv("WARPWAVE_SHIPPED", "0")
    assert chosen()[0] == "default"


@pytest.mark.parametrize("path", sorted(shipped._FOLDER.glob("*.csv")), ids=lambda path: path.name)
def test_a_shipped_table_has_only_columns_that_are_read(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    fields = {name for row in rows for name in get_op(row["op"]).typical.fields()}
    assert set(rows[0]) - fields == {"hardware", "variant"}


def test_a_result_of_an_older_kernel_source_is_a_near_match():
    save(result_for(H100, TUNED, fingerprint="older"))
    assert chosen() == ("nearest", TUNED)
    assert current_result(PROBLEM, H100) is None


def test_a_stale_winner_comes_before_a_shipped_one_unless_that_is_plainly_better(ship):
    default, close = LINEAR.default(PROBLEM, H100).name, close_to_the_default()
    ship(result_for(H100, default))
    for name, fields, expected in (
        (close, {}, ("nearest", close)),
        (close, {"disturbance": "other processes"}, ("shipped", default)),
        (default, {}, ("shipped", default)),
        (TUNED, {}, ("shipped", default)),
        (TUNED, {"attempts": (Attempt(default, 11.0),)}, ("nearest", TUNED)),
    ):
        save(result_for(H100, name, fingerprint="older", **fields))
        assert chosen() == expected, (name, fields)


@pytest.mark.parametrize("change", [{"fingerprint": "older"}, {"variant": "retired-m8"}], ids=str)
def test_a_vendor_that_won_goes_on_serving_when_our_kernels_change(cpu, ship, vendor_calls, change):
    baseline = BaselineTiming("numpy", "NumPy", 1.0, True)
    ship(result_for(cpu.target, SHIPPED))
    save(result_for(cpu.target, TUNED, baseline=baseline, **change))
    assert_right(ww.linear(*ARRAYS), *ARRAYS)
    assert len(vendor_calls) == 1
    other_model = replace(cpu.target, compute_units=999)
    assert Lookup(PROBLEM, other_model).choose(PROBLEM).faster_baseline is None


@pytest.mark.parametrize("gone", ["retired-m8", "tiled-m48-n64", "tiled-m64", "vendor"])
def test_the_next_choice_runs_when_a_kernel_no_longer_exists(cpu, ship, gone):
    save(result_for(cpu.target, TUNED, variant=gone))
    assert chosen(cpu.target)[0] == "default"
    ship(result_for(cpu.target, SHIPPED))
    assert chosen(cpu.target) == ("shipped", SHIPPED)
    assert_right(ww.linear(*ARRAYS), *ARRAYS)


@pytest.mark.parametrize(
    "sibling", [replace(H100, compute_units=114), replace(H100, name="NVIDIA H200")]
)
def test_another_model_of_the_same_chip_is_a_near_match(ship, sibling):
    ship(result_for(H100, name := close_to_the_default()))
    assert chosen(sibling) == ("nearest", name)
    other = replace(PROBLEM, N=80)
    save(result_for(H100, name := close_to_the_default(other), other))
    assert chosen(sibling, other) == ("nearest", name)


def test_a_winner_of_another_model_is_no_match_where_it_is_plainly_slow(ship):
    ship(result_for(H100, SHIPPED))
    save(result_for(H100, TUNED))
    assert chosen(replace(H100, compute_units=114))[0] == "default"


def test_another_architecture_is_no_match(ship):
    ship(result_for(H100, SHIPPED))
    save(result_for(H100, TUNED))
    assert chosen(A100)[0] == "default"


def test_another_epilogue_is_a_near_match():
    save(winner_for(H100, TUNED))
    assert chosen(problem=replace(PROBLEM, activation="relu")) == ("nearest", TUNED)


def test_a_near_match_must_be_legal_on_the_device():
    small = replace(H100, name="small", max_threads=128)
    save(result_for(H100, TUNED))
    assert chosen(small)[0] == "default"


@pytest.fixture
def vendor_calls(monkeypatch):
    vendor, calls = LINEAR.vendor("numpy"), []
    run = vendor.run
    monkeypatch.setattr(vendor, "run", lambda *arguments: calls.append(run(*arguments)))
    return calls


@pytest.mark.parametrize(
    ("baseline", "variant", "serves"),
    [
        (BaselineTiming("numpy", "NumPy", 1.0, True), None, True),
        (BaselineTiming("numpy", "NumPy", 1.0, True), "own", False),
        (BaselineTiming("numpy", "NumPy", 99.0, True), None, False),
        (BaselineTiming("numpy", "NumPy", 1.0, False), None, False),
        (BaselineTiming("numpy", "NumPy", 1.0, True, "other settings"), None, False),
        (BaselineTiming("torch", "PyTorch", 1.0, True), None, False),
    ],
    ids=["won", "own asked for", "slower", "failed the check", "other settings", "other library"],
)
def test_the_vendor_serves_only_where_it_won(cpu, vendor_calls, baseline, variant, serves):
    save(result_for(cpu.target, TUNED, baseline=baseline))
    assert_right(ww.linear(*ARRAYS, variant=variant), *ARRAYS)
    assert len(vendor_calls) == serves
    explanation = ww.explain(ww.linear, *ARRAYS, variant=variant)
    assert explanation.variant == ("vendor" if serves else TUNED)


def test_the_vendor_stops_serving_a_warm_call_when_its_settings_change(
    cpu, vendor_calls, monkeypatch
):
    save(result_for(cpu.target, TUNED, baseline=BaselineTiming("numpy", "NumPy", 1.0, True)))
    ww.linear(*ARRAYS)
    monkeypatch.setattr(LINEAR.vendor("numpy"), "settings", lambda: "less accurate")
    assert_right(ww.linear(*ARRAYS), *ARRAYS)
    assert len(vendor_calls) == 1


def test_the_vendor_serves_only_while_it_has_the_threads_that_it_won_with(cpu, vendor_calls):
    save(
        result_for(
            cpu.target, TUNED, baseline=BaselineTiming("numpy", "NumPy", 1.0, True, threads=2)
        )
    )
    for threads, calls in ((2, 1), (1, 1), (2, 2)):
        with threadpool_limits(threads, "blas"):
            assert_right(ww.linear(*ARRAYS), *ARRAYS)
        assert len(vendor_calls) == calls


@pytest.fixture(scope="module")
def watchers():
    """Lists that note each file event. An audit hook cannot be removed, hence just one."""
    lists = []

    def note(event, arguments):
        if lists and event.startswith(("open", "os.", "sqlite3.", "glob.", "pathlib.")):
            lists[-1].append((event, arguments))

    sys.addaudithook(note)
    return lists


def test_a_warm_call_touches_no_file(device, watchers, monkeypatch):
    def file_events():
        watchers.append([])
        try:
            ww.linear(*arrays)
        finally:
            events = watchers.pop()
        return events

    save(result_for(device.target, TUNED))
    arrays = [Guarded(array, libraries_on(device)[0], device).array for array in ARRAYS]
    assert "sqlite3.connect" in dict(file_events())
    monkeypatch.delattr(sqlite3, "connect")
    assert file_events() == []


@pytest.mark.parametrize("k", [520, 131], ids=["aligned", "repacked"])
def test_nothing_compiles_after_prepare(device, monkeypatch, k):
    x, weight, _ = operands(100, 264, k, F16)
    problem = LinearProblem(37, 264, k, "float16")
    save(result_for(device.target, "gemv-m8", problem))
    save(result_for(device.target, "gemv-m1", replace(problem, M=38)))
    monkeypatch.setattr(device, "_kernels", {})  # or other tests' kernels would hide a gap
    ww.prepare(ww.linear, x[:1], weight, max_m=100, device=device)
    monkeypatch.setattr(device, "_load_kernel", lambda kernel: pytest.fail(f"compiled {kernel}"))
    results = [ww.linear(x[:m], weight, device=device) for m in range(1, 101)]
    rows = np.concatenate([x[:m] for m in range(1, 101)])
    assert_right(np.concatenate(results), rows, weight)


def test_prepare_compiles_a_named_variant(device, monkeypatch):
    x, weight, _ = operands(20, 264, 64, F16)
    options = {"device": device, "variant": "gemv-m8"}
    monkeypatch.setattr(device, "_kernels", {})
    ww.prepare(ww.linear, x[:1], weight, max_m=20, **options)
    monkeypatch.setattr(device, "_load_kernel", lambda kernel: pytest.fail(f"compiled {kernel}"))
    assert_right(ww.linear(x, weight, **options), x, weight)
    assert ww.variants(ww.linear, x, weight, **options)[0] == "gemv-m8"
