"""`tune --out` and `warpwave import`."""

import csv
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import json_rows, result_for, warpwave
from warpwave.formats.shapes.reader import InputTime, read_shapes
from warpwave.formats.tables.aiter import aiter_text, fitting_aiter
from warpwave.formats.tables.native import read_table, table_text
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.results import shipped, store
from warpwave.results.result import BaselineTiming

PROBLEM = LinearProblem(4, 64, 32)


@pytest.fixture
def result(cpu):
    return result_for(
        PROBLEM, cpu.target, baseline=BaselineTiming("numpy", "NumPy", 30, True, "", 20)
    )


@pytest.fixture
def table(tmp_path):
    def write(*results):
        path = tmp_path / "table.csv"
        path.write_text(table_text(results))
        return path

    return write


def explained():
    x, weight = (np.zeros((rows, 32), ml_dtypes.bfloat16) for rows in (4, 64))
    return ww.explain(ww.linear, x, weight)


def test_our_table_reads_back_as_results_as_shapes_and_as_a_shipped_table(
    cpu, result, table, monkeypatch
):
    other = result_for(LinearProblem(1, 2, 3, "float16", "float32", True, "gelu"), cpu.target)
    path = table(result, other)
    assert [(row.line, read) for row, read in read_table(path)] == [(2, result), (3, other)]
    shapes = read_shapes(path)
    assert [shape.problem for shape in shapes] == [PROBLEM, other.problem]
    assert shapes[0].input_times == (InputTime(10, cpu.target.key),)
    monkeypatch.delenv("WARPWAVE_SHIPPED")
    monkeypatch.setattr(shipped, "_FOLDER", path.parent)
    monkeypatch.setattr(shipped, "_tables", shipped._tables.__wrapped__)
    assert [found.variant for found in shipped.shipped_by_key(PROBLEM, cpu.target)] == [
        result.variant
    ]


def test_aiters_columns_hold_its_units(result):
    measured = replace(result, problem=LinearProblem(100, 1000, 500), device="hip/gfx942/a/b/304")
    text = aiter_text([measured])
    assert text.startswith(
        "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,"
        "libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw\n"
        "gfx942,304,100,1000,500,False,torch.bfloat16,torch.bfloat16,False,False,warpwave,"
    )
    (row,) = csv.DictReader(text.splitlines())
    assert [float(row[name]) for name in ("us", "tflops", "bw")] == [10, 10, 130]


@pytest.mark.parametrize(
    "fields", [{"activation": "relu"}, {"gated": True}, {"residual": True}, {"x_layout": "columns"}]
)
def test_aiters_columns_take_no_problem_that_they_would_misstate(result, fields):
    assert fitting_aiter([replace(result, problem=LinearProblem(1, 2, 3, bias=True))])
    assert not fitting_aiter([replace(result, problem=LinearProblem(1, 2, 3, **fields))])


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r\n=1"])
@pytest.mark.parametrize("write", [table_text, aiter_text])
def test_no_cell_is_a_formula(result, write, formula):
    hostile = replace(result, variant=formula, device=f"a/{formula}/b/{formula}")
    _, cells = csv.reader(write([hostile]).splitlines())
    assert f"'{formula.strip()}" in cells
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells)


def test_an_imported_row_is_tuned_here_and_a_second_import_changes_nothing(cpu, table):
    result = result_for(PROBLEM, cpu.target, own_us=1 / 3, rank=-1)
    for status in ("imported", "present"):
        run = warpwave("import", table(result), "--json")
        assert (run.exit_code, [row["status"] for row in json_rows(run)]) == (0, [status])
    assert (explained().source, explained().variant) == ("tuned", result.variant)


def test_a_row_of_another_model_is_only_a_near_match(cpu, result, table):
    run = warpwave(
        "import", table(replace(result, device=replace(cpu.target, compute_units=999).key))
    )
    assert run.exit_code == 0
    assert "near match" in run.stdout
    assert explained().source == "nearest"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"device": "hip/gfx1/Other/1"}, "no device of that kind"),
        ({"variant": "tiled-m17-n64"}, "unknown variant"),
        ({"variant": "gemv-m1\n#define X'); DROP TABLE results; --"}, "unknown variant"),
        ({"variant": "vendor"}, "unknown variant"),
        ({"error": 1.5}, "passed the check"),
        ({"problem": replace(PROBLEM, dtype="int8")}, "dtype=int8"),
    ],
)
def test_a_row_that_does_not_apply_is_reported_and_the_rest_load(
    cpu, result, table, change, reason
):
    good = result_for(LinearProblem(1, 8, 8), cpu.target)
    run = warpwave("import", table(replace(result, **change), good))
    assert run.exit_code == 1
    assert "Line 2" in run.stdout
    assert reason in run.stdout
    assert store.stored_by_key(PROBLEM, cpu.target) == []
    assert store.stored_by_key(good.problem, cpu.target) == [good]


def test_a_local_measurement_is_replaced_only_on_request(cpu, result, table):
    local = result_for(PROBLEM, cpu.target, own_us=50, rank=1)
    store.save(local)
    assert "--replace" in warpwave("import", table(result)).stdout
    assert store.stored_by_key(PROBLEM, cpu.target) == [local]
    warpwave("import", table(result, local), "--replace")
    assert store.stored_by_key(PROBLEM, cpu.target) == [result]


def test_a_local_result_of_an_older_source_gives_way(cpu, result, table):
    store.save(replace(result, fingerprint="older", own_us=1))
    warpwave("import", table(result))
    assert store.stored_by_key(PROBLEM, cpu.target) == [result]


def statuses(*arguments):
    run = warpwave("import", *arguments, "--json")
    assert run.exit_code == 0
    return [row["status"] for row in json_rows(run)]


def test_a_row_of_an_older_source_serves_as_a_near_match(cpu, table):
    stale, other = (
        replace(result_for(PROBLEM, cpu.target, rank=rank), fingerprint="older") for rank in (-1, 1)
    )
    assert [statuses(table(row)) for row in (stale, stale, other)] == [
        ["near"],
        ["present"],
        ["kept"],
    ]
    assert (explained().source, explained().variant) == ("nearest", stale.variant)
    assert statuses(table(other), "--replace") == ["near"]
    assert explained().variant == other.variant


@pytest.mark.parametrize("disturbance", [None, "other processes"])
def test_a_row_of_an_older_source_never_displaces_a_current_one(cpu, result, table, disturbance):
    current = replace(result, disturbance=disturbance)
    stale = replace(result, fingerprint="older", own_us=1)
    assert statuses(table(stale, current)) == ["kept", "imported"]
    assert statuses(table(stale)) == statuses(table(stale), "--replace") == ["kept"]
    assert store.stored_by_key(PROBLEM, cpu.target) == [current]


def test_a_table_cannot_name_a_library_of_its_own(cpu, result, table):
    warpwave("import", table(replace(result, baseline=BaselineTiming("os", "os", 1, True))))
    assert store.stored_by_key(PROBLEM, cpu.target) == [replace(result, baseline=None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",11.0,", ",0,", "line 3, column own_us: '0'"),
        (",11.0,", ",nan,", "line 3, column own_us: 'nan'"),
        (",2\n", ",3\n", "a newer warpwave"),
        (",format\n", ",other\n", "use `warpwave tune`"),
    ],
)
def test_a_bad_table_stores_nothing(cpu, result, table, old, new, message):
    path = table(result, result_for(LinearProblem(1, 8, 8), cpu.target, own_us=11))
    path.write_text(path.read_text().replace(old, new))
    run = warpwave("import", path)
    assert run.exit_code == 2
    assert message in run.stderr
    assert not store.store_path().exists()


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("q_dtype_w", "torch.int8", "another problem"),
        ("w_dtype", "nf4", "quantised"),
        ("batch", "16", "a batch of 16"),
        ("trans_b", "N", "contradict"),
        ("bias_vector", "1", "another problem"),
        ("quant", "awq", "quant=awq"),
    ],
)
def test_a_row_that_another_column_changes_is_not_imported(
    cpu, result, table, column, value, reason
):
    path = table(result)
    header, row = path.read_text().splitlines()
    path.write_text(f"{header},{column}\n{row},{value}\n")
    run = warpwave("import", path)
    assert run.exit_code == 1
    assert reason in run.stdout
    assert store.stored_by_key(PROBLEM, cpu.target) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"M,N,K\n", "has no rows"),
        (b"rocblas-bench -f gemm -m 1 -n 2 -k 3\n", "found no header"),
        (bytes.fromhex("d0cf11e0a1b11ae1"), "is a workbook"),
    ],
)
def test_a_file_that_is_no_table_is_not_imported_as_an_empty_one(cpu, tmp_path, content, message):
    (path := tmp_path / "table.csv").write_bytes(content)
    run = warpwave("import", path)
    assert run.exit_code == 2
    assert message in run.stderr
