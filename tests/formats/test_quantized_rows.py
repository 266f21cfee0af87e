"""Quantised rows of shape files, from the file to the call that finds the tuned result."""

# ruff: noqa: F811

import json
from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import json_rows, warpwave
from tests.support.linear import BF16
from tests.support.quantized import drawn
from tests.support.shape_files import problems, read  # noqa: F401
from warpwave.formats.shapes.reader import InputTime, remarks_on
from warpwave.formats.tables.aiter import aiter_text, fitting_aiter
from warpwave.formats.tables.native import read_table, shipped_text, table_text
from warpwave.ops import all_ops
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.results import store
from warpwave.results.result import Result

SIZES = (32, 1280, 8192)


def weights(format, **fields):
    return QuantizedLinearProblem(*SIZES, weight_format=format, **fields)


def both(format, **fields):
    return weights(format, x_format=format, **fields)


def listing(columns):
    names, values = zip(*(pair.split("=") for pair in columns.split()), strict=True)
    return f"M,N,K,{','.join(names)}\n32,1280,8192,{','.join(values)}\n"


BLOCKS = both("fp8", weight_block="128x128", x_block="1x128")
TENSORS = both("fp8", weight_block="tensor", x_block="tensor")
OWN = {
    "op=quantized_linear": weights("fp8"),
    "weight_format=int4": weights("int4"),
    "op=linear weight_format=MXFP4 bias=1": weights("mxfp4", bias=True),
    "weight_format=int4 dtype=half group_size=64 sym=no desc_act=1": weights(
        "int4", dtype="float16", weight_block="1x64", zero_points=True, reordered=True
    ),
    "weight_format=float8_e4m3fn x_format=fp8 weight_block=128x128 x_block=1x128": BLOCKS,
    "weight_format=int8 x_format=none": weights("int8"),
    "op=quantized_linear dtype=int8": both("int8"),
}
# With what the remark must admit to have assumed.
SPELLED = {
    "dtype=fp8": (both("fp8"), "these scales"),
    "dtype=torch.int8 outdtype=fp16 scaling=per_token": (both("int8", dtype="float16"), None),
    "dtype=fp8 out_dtype=fp32 scale=per-tensor": (replace(TENSORS, out_dtype="float32"), None),
    "dtype=fp8 block=128x128": (BLOCKS, None),
    "dtype=fp8 weight_block=128x128": (BLOCKS, None),
    "dtype=fp8_blockscale": (BLOCKS, None),
    "dtype=fp8 q_type=QuantType.per_1x128": (BLOCKS, None),
    "dtype=torch.float8_e4m3fnuz scaleAB=True bpreshuffle=True": (TENSORS, "these scales"),
    "a_dtype=e4m3 b_dtype=e4m3 compute_type=f32": (both("fp8"), "these scales"),
    "dtype=W8A8": (both("int8"), "int8 and these scales"),
    "quant=fp8_w8a8 dtype=bf16": (both("fp8"), "these scales"),
    "precision=w8a16": (weights("int8"), "int8"),
    "dtype=w4a16": (weights("int4"), "int4 and these scales and no zero points"),
    "scheme=int4_w4a16_g32 zero_point=1": (
        weights("int4", weight_block="1x32", zero_points=True),
        None,
    ),
    "dtype=int4 group_size=-1": (weights("int4", weight_block="row"), "a 16-bit x"),
    "dtype=mxfp4": (weights("mxfp4"), "a 16-bit x"),
    "dtype=fp16 w_dtype=fp8": (weights("fp8", dtype="float16"), "these scales"),
    "weight_dtype=int8": (weights("int8"), "these scales"),
    "q_dtype_w=torch.int8": (both("int8"), "a quantised x"),
    "dtype=bf16 kernelName=a8w8_rowwise_64x16": (both("int8"), "int8"),
    "kernelName=_ZN5aiter9I8gemm_bf16_perTokenI8E": (both("int8"), "a quantised x"),
    "kernelName=_ZN5aiter9fp8gemm_bf16_blockscale_BpreShuffle": (BLOCKS, "a quantised x"),
    "kernelName=flydsl_64x64_F8_F8_B16": (both("fp8"), "a quantised x"),
}


@pytest.mark.parametrize("columns", OWN)
def test_our_own_columns_need_no_remark_and_ignore_the_files_name(read, columns):
    rows = read(listing(columns), "a8w8_blockscale.csv")
    assert (problems(rows), remarks_on(rows)) == ([OWN[columns]], [])


@pytest.mark.parametrize("columns", SPELLED)
def test_other_spellings_are_read_and_what_they_leave_open_is_said(read, columns):
    (problem, assumed), rows = SPELLED[columns], read(listing(columns))
    assert problems(rows) == [problem]
    (remark,) = remarks_on(rows)
    assert f"weight_format={problem.weight_format},weight_block={problem.weight_block}" in remark
    assert f"assumes {assumed}" in remark if assumed else "assumes" not in remark


@pytest.mark.parametrize(
    ("name", "columns", "problem"),
    [
        ("a8w8_untuned_gemm.csv", "q_dtype_w=torch.float8_e4m3fnuz", both("fp8")),
        ("a8w8_bpreshuffle_tuned_gemm_x_mxfp4_attnfp8.csv", "q_dtype_w=torch.int8", both("int8")),
        ("a8w8_bpreshuffle_untuned_gemm.csv", "us=", both("fp8")),
        ("asm_a8w8_gemm.csv", "bias=True outdtype=torch.bfloat16", both("int8", bias=True)),
        ("dsv4_a8w8_blockscale_untuned_gemm.csv", "us=", BLOCKS),
        ("a8w8_blockscale_bpreshuffle_untuned_gemm.csv", "q_dtype_w=torch.float8_e4m3fn", BLOCKS),
        ("a8w8_blockscale_tuned_gemm.csv", "libtype=triton kernelName=triton", BLOCKS),
        ("a8w8_untuned_batched_gemm.csv", "B=1", both("int8")),
        ("llama-W4A16 (1).csv", "us=", weights("int4")),
        ("shapes_mxfp4.csv", "us=", weights("mxfp4")),
    ],
)
@pytest.mark.parametrize("op", [None, "linear", "quantized_linear"])
def test_a_files_name_says_what_its_columns_do_not(read, name, columns, problem, op):
    rows = read(listing(columns), name, op)
    assert problems(rows) == [problem]
    assert "the file's name" in remarks_on(rows)[0]


def test_a_mixed_list_keeps_each_problem_and_its_time_apart(read):
    content = "M,N,K,dtype,weight_format,us\n" + "".join(
        f"32,1280,8192,{cells}\n" for cells in ("bf16,,9", "bf16,int4,3", "fp8,,5", ",none,8")
    )
    for op in (None, "quantized_linear"):
        rows = read(content, op=op)
        assert problems(rows) == [LinearProblem(*SIZES), weights("int4"), both("fp8")]
        times = [(InputTime(us, "unnamed hardware"),) for us in (8, 3, 5)]
        assert [row.input_times for row in rows] == times
    assert problems(read(listing("us=1"), op="quantized_linear")) == [weights("fp8")]
    assert read(listing("us=1"), "a_nf4.csv", "quantized_linear")[0].refusal


@pytest.mark.parametrize("cell", ["weight_format=fp7", "weight_block=big", "zero_points=8"])
def test_a_bad_value_in_our_columns_is_named(read, cell):
    with pytest.raises(ValueError, match="line 2, column {}: '{}'".format(*cell.split("="))):
        read(listing(f"op=quantized_linear {cell}"))


def result_of(problem):
    return Result("hip/gfx942/a/304", problem, "tiled-m16-n64", 10.0, "f", 0.5)


def test_every_operations_fields_survive_our_tables(read, tmp_path):
    fused = {"bias": True, "activation": "silu", "gated": True, "residual": True, "rms_norm": True}
    listed = [
        *(op.typical for op in all_ops()),
        weights("int4", weight_scale_dtype="float32", zero_points=True, reordered=True, **fused),
        replace(BLOCKS, x_scale_dtype="float16", x_layout="columns", out_dtype="float32"),
        replace(BLOCKS, weight_block="0x128"),
    ]
    results = list(map(result_of, dict.fromkeys(listed)))
    (path := tmp_path / "table.csv").write_text(table_text(results))
    assert [result for _, result in read_table(path)] == results
    for write in (table_text, shipped_text):
        assert problems(read(write(results))) == [result.problem for result in results]


def test_aiters_columns_hold_one_kind_of_problem_and_read_back(read):
    rowwise, others = (
        [both("fp8"), both("int8")],
        [weights("int4"), TENSORS, both("fp8", bias=True)],
    )
    dense = LinearProblem(*SIZES)
    for listed, kept in (
        ([*others, *rowwise, BLOCKS], rowwise),
        ([BLOCKS, *rowwise], [BLOCKS]),
        ([BLOCKS, dense], [dense]),
    ):
        fitting = fitting_aiter(list(map(result_of, listed)))
        assert problems(read(aiter_text(fitting))) == kept
    assert fitting_aiter(list(map(result_of, others))) == []


def test_a_list_is_tuned_exported_imported_and_found_by_its_calls(cpu, tmp_path):
    """The blocks are no smaller than these operands, so a call describes them in other words."""
    shapes, table, page = (tmp_path / name for name in ("s.csv", "table.csv", "page.html"))
    shapes.write_text("M,N,K,dtype\n2,64,256,fp8_block\n2,64,128,w4a16\n2,64,128,a4w4\n")
    options = "--device=cpu", "--budget=0.01", "--json", "--out", table, "--html", page
    run = warpwave("tune", shapes, *options)
    *tuned, failed = json_rows(run)
    assert (run.exit_code, failed["status"]) == (1, "failed")
    assert "Going by dtype=w4a16" in run.stderr
    for row in tuned:
        assert (row["status"], row["vendor"]) == ("tuned", "float32 NumPy")
        assert row["vendor_us"] == row["peer_us"] and row["variant"] == row["own_variant"]
    assert "float32 NumPy" in page.read_text(encoding="utf-8")

    fp8 = drawn((2, 256), "fp8", (1, 128))[0], drawn((64, 256), "fp8", (128, 128))[0]
    int4 = np.ones((2, 128), BF16), drawn((64, 128), "int4", scale_dtype=BF16)[0]
    for path in store.store_path().parent.glob("results.sqlite*"):
        path.unlink()
    assert "2 imported" in warpwave("import", table).stdout
    assert [ww.explain(ww.linear, *call).source for call in (fp8, int4)] == ["tuned"] * 2

    with ww.record(recording := tmp_path / "a8w8.csv"):
        ww.linear(*fp8), ww.linear(*int4)
    rows = json_rows(warpwave("tune", recording, "--device=cpu", "--dry-run", "--json"))
    assert [row["status"] for row in rows] == ["cached"] * 2


def test_bench_linear_times_dense_and_quantised_rows_and_names_each_baseline(cpu, tmp_path):
    (shapes := tmp_path / "s.csv").write_text("M,N,K,dtype\n2,64,64,bf16\n2,64,64,int8\n")
    run = warpwave("bench", "linear", "--device=cpu", "--shapes", shapes, "--json")
    assert json.loads(run.stdout)["vendor"] == "NumPy or float32 NumPy"
    assert [(row["op"], row["vendor"], row["speedup"] > 0) for row in json_rows(run)] == [
        ("linear", "NumPy", True),
        ("quantized_linear", "float32 NumPy", True),
    ]


@pytest.mark.parametrize("op", ["linear", "quantized_linear"])
def test_source_takes_a_quantised_problem(op):
    run = warpwave("source", op, "--language=opencl", "--problem=M=2,N=64,K=256,weight_format=int4")
    assert run.exit_code == 0
    assert "warpwave quantized_linear M=2,N=64,K=256,weight_format=int4" in run.stdout


def test_a_quantised_dtype_in_the_problem_option_points_to_the_fields():
    run = warpwave("source", "linear", "--language=opencl", "--problem=M=2,N=8,K=8,dtype=w4a16")
    assert run.exit_code == 2
    assert "weight_format and x_format" in run.stderr
