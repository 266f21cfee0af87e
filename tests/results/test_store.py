"""The user's results: kept whole, shared between writers, and never overwritten when in doubt."""

import contextlib
import re
import sqlite3
import subprocess
import sys
from dataclasses import asdict, dataclass, replace

import pytest

import warpwave as ww
from tests.support.linear import A100, H100, assert_right, operands
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results.result import Attempt, BaselineTiming, Result
from warpwave.results.rows import problem_key
from warpwave.results.store import FORMAT_VERSION, save, store_path, stored_by_key, stored_result

PROBLEM = LinearProblem(12, 72, 136, bias=True)
RESULT = Result(H100.key, PROBLEM, "gemv-m4", 3.5)
WRITER = """
import sys
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results.result import Result
from warpwave.results.store import save
print("ready", flush=True)
sys.stdin.readline()
for m in range(int(sys.argv[2]), int(sys.argv[3])):
    save(Result(sys.argv[1], LinearProblem(m, 72, 136), "gemv-m4", 1.0))
    print(m, flush=True)
"""


def execute(*statements):
    with contextlib.closing(sqlite3.connect(store_path())) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def stored_rows():
    return sorted(result.problem.M for result in stored_by_key(PROBLEM, H100))


@contextlib.contextmanager
def writers(*ranges):
    """Processes that all start to save their values of M at the same moment."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        commands = [[sys.executable, "-c", WRITER, H100.key, *map(str, ends)] for ends in ranges]
        processes = [stack.enter_context(subprocess.Popen(c, **pipes)) for c in commands]
        for process in processes:
            assert process.stdout.readline() == "ready\n"
        for process in processes:
            process.stdin.close()
        yield processes


def test_reading_creates_nothing():
    assert stored_by_key(PROBLEM, H100) == []
    assert not store_path().exists()


def test_every_field_comes_back():
    text = "'); DROP TABLE results; -- \"×\n"
    result = Result(
        device=replace(H100, name=text).key,
        problem=LinearProblem(5, 7, 9, "float16", "float32", True, "gelu", x_layout="columns"),
        variant="tiled-m16-n64",
        own_us=1.25,
        fingerprint="0123abcd",
        error=0.5,
        baseline=BaselineTiming("torch", "cuBLAS", 2.5, True, "2.11 True", 2.25, 8),
        attempts=(Attempt("gemv-m1", 9.5), Attempt("gemv-m4", failure=text)),
        untuned=(Attempt("gemv-m8", 12.5),),
        disturbance=text,
    )
    save(result, RESULT)
    assert stored_by_key(result.problem, H100) == [result]
    assert stored_by_key(PROBLEM, H100) == [RESULT]


def test_a_result_replaces_only_that_of_its_problem_and_device():
    other_rows = replace(RESULT, problem=replace(PROBLEM, M=13))
    other_card = replace(RESULT, device=replace(H100, compute_units=114).key)
    other_kind = replace(RESULT, device=A100.key)
    later = replace(RESULT, variant="gemv-m8")
    save(RESULT, other_rows, other_card, other_kind)
    save(later)
    assert set(stored_by_key(PROBLEM, H100)) == {later, other_rows, other_card}
    assert stored_by_key(PROBLEM, A100) == [other_kind]
    assert stored_result(PROBLEM, H100) == later
    assert stored_result(other_rows.problem, A100) is None


def test_a_key_holds_only_the_fields_that_differ_from_their_defaults():
    half = LinearProblem(1, 2, 3, "float16")
    assert problem_key(PROBLEM) == '{"K": 136, "M": 12, "N": 72, "bias": true}'
    assert problem_key(half) == '{"K": 3, "M": 1, "N": 2, "dtype": "float16"}'
    # bfloat16 is the default of `out_dtype` only where it is the `dtype`.
    both = [replace(RESULT, problem=p) for p in (half, replace(half, out_dtype="bfloat16"))]
    save(*both)
    assert [stored_result(result.problem, H100) for result in both] == both


def test_a_new_field_changes_no_key():
    @dataclass(frozen=True)
    class Extended(LinearProblem):
        flag: bool = False
        third_dtype: str = ""

        def __post_init__(self):
            super().__post_init__()
            object.__setattr__(self, "third_dtype", self.third_dtype or self.dtype)

    assert problem_key(Extended(**asdict(PROBLEM))) == problem_key(PROBLEM)
    assert problem_key(Extended(**asdict(PROBLEM), flag=True)) != problem_key(PROBLEM)


def test_several_results_are_saved_all_or_none():
    save(RESULT)
    with pytest.raises(ww.StoreError):
        save(replace(RESULT, variant="gemv-m8"), replace(RESULT, own_us=None))
    assert stored_by_key(PROBLEM, H100) == [RESULT]


def test_the_empty_file_of_a_killed_first_run_is_a_new_store():
    store_path().touch()
    assert stored_by_key(PROBLEM, H100) == []
    save(RESULT)
    assert stored_by_key(PROBLEM, H100) == [RESULT]


def make_newer():
    save(RESULT)
    execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")


def make_truncated():
    save(RESULT)
    store_path().write_bytes(store_path().read_bytes()[:5000])


UNUSABLE = {
    "newer": make_newer,
    "truncated": make_truncated,
    "text": lambda: store_path().write_text("M,N,K\n" * 100),
    "foreign": lambda: execute("CREATE TABLE notes (text)"),
    "foreign with version 1": lambda: execute(
        "CREATE TABLE results (a)", "INSERT INTO results VALUES (1)", "PRAGMA user_version = 1"
    ),
    "foreign with our version": lambda: execute(
        "CREATE TABLE notes (text)", f"PRAGMA user_version = {FORMAT_VERSION}"
    ),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_an_unusable_store_is_named_and_left_as_it_is(device, kind):
    UNUSABLE[kind]()
    before, names_the_file = store_path().read_bytes(), re.escape(str(store_path()))
    with pytest.raises(ww.StoreError, match=names_the_file):
        save(RESULT)
    arrays = operands(12, 72, 136)
    with pytest.warns(UserWarning, match=names_the_file):
        result = ww.linear(*arrays, device=device)
    assert_right(result, *arrays)
    assert store_path().read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    ["problem = '{'", "problem = '[]'", "problem = '{}'", "baseline = '7'", "own_us = 'fast'"],
)
def test_a_damaged_row_is_a_store_error(damage):
    save(RESULT)
    execute(f"UPDATE results SET {damage}")
    with pytest.raises(ww.StoreError, match=f"{re.escape(str(store_path()))}: it is damaged"):
        stored_by_key(PROBLEM, H100)


def test_a_home_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPWAVE_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(ww.StoreError, match=re.escape(str(store_path()))):
        save(RESULT)


def test_two_writers_create_one_store_and_lose_nothing():
    with writers((1, 31), (31, 61)) as processes:
        assert [process.wait(120) for process in processes] == [0, 0]
    assert stored_rows() == list(range(1, 61))


def test_what_was_saved_survives_a_kill():
    with writers((1, 10**6)) as (process,):
        saved = [int(process.stdout.readline()) for _ in range(10)]
        process.kill()
    assert stored_rows()[:10] == saved
    save(replace(RESULT, problem=replace(PROBLEM, M=10**7)))
    assert stored_rows()[-1] == 10**7
