"""Shape lists as people and other tools write them."""

# ruff: noqa: F811

import io
import re
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warpwave as ww
from tests.support import ROOT
from tests.support.shape_files import problems, read  # noqa: F401
from tests.support.toy_op import DoublingProblem
from tests.support.tuning import doubling  # noqa: F401
from warpwave.formats.shapes.reader import FileError, InputTime, read_shapes
from warpwave.formats.shapes.sheet import MAX_BYTES, MAX_ROWS
from warpwave.formats.tables.native import read_table
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem

CLEAN = [LinearProblem(16, 4096, 1024), LinearProblem(1, 128, 2048)]


SAVED_FORMS = {
    "clean": "M,N,K\n16,4096,1024\n1,128,2048",
    "order and case": "k,m,N\n1024,16,4096\n2048,1,128\n",
    "extra columns": 'layer,M,N,K,us\n"q, ""k""\nv",16,4096,1024,n/a\n#2,1,128,2048,\n',
    "byte-order mark": "\ufeffM,N,K\r\n16,4096,1024\r\n1,128,2048\r\n",
    "carriage returns": "M,N,K\r16,4096,1024\r1,128,2048\r",
    "unicode text": "M\tN\tK\r\n16\t4096\t1024\r\n1\t128\t2048\r\n".encode("utf-16"),
    "legacy code page": "Größen\nM,N,K,note\n16,4096,1024,µ\n1,128,2048,\n".encode("cp1252"),
    "semicolons": "sep=;\nM;N;K\n16;4096,0;1024,00\n1;128;2048\n",
    "padding": ' "M" , N ,K \n 16 , "4096" ,1024\n1,\xa0128,2048 \n',
    "aligned by spaces": "Sizes:\n M     N     K\n16  4096  1024\n 1   128  2048\n",
    "title": 'The M N K of a 13" model,,\n\n,,\nM,N,K\n16,4096,1024\n1,128,2048\n',
    "empty rows and columns": ",M,N,K,\n,,,,\n,16,4096,1024,\n\n  \n,1,128,2048,\n,,,,\n",
    "floats": "M,N,K\n16.0,4096.0,1024.00\n1.0,128.0,2048.0\n",
    "numpy.savetxt": "# M,N,K\n1.600e+01,4.096000000000000000e+03,1.024e+03\n1e+00,128,2048\n",
    "repeats": "M,N,K\n16,4096,1024\n16,4096,1024\nM,N,K\n1,128,2048\n16.0,4096,1024\n",
    "comments": "M,N,K\n#decode\n16,4096,1024\n# 2,128,2048\n1,128,2048\n",
    "comment that names the sizes": "# columns are M N K\nM N K\n16 4096 1024\n1 128 2048\n",
    "comment in another order": "# M,N,K\nK,N,M\n1024,4096,16\n2048,128,1\n",
    "comment with another separator": "# M,N,K\nM;N;K\n16;4096;1024\n1;128;2048\n",
    "comment below the header": "M N K\n# K N M is not it\n16 4096 1024\n# 2 8 8\n1 128 2048\n",
    "title that names the sizes": "Shape list\nSizes as M N K\nM N K\n16 4096 1024\n1 128 2048\n",
    "numpy.savetxt with spaces": "# M N K note\n16 4096 1024 a\n1 128 2048 b\n",
    "row numbers": "# M N K\n1 16 4096 1024\n2 1 128 2048\n",
    "joined files": "M,N,K\n16,4096,1024\n\ufeffK,M,N,note\n2048,1,128,x\n",
    "Markdown fence": "```csv\nM,N,K\n16,4096,1024\n1,128,2048\n```\n",
    "trailing commas": "M,N,K\n16,4096,1024,\n1,128,2048,\n",
    "numbers after the sizes": "M,N,K,count\n16,4096,1024,336\n1,128,2048,336\n",
    "a command as a note": "M,N,K,note\n16,4096,1024,rocblas-bench -m 1 -n 2 -k 3\n1,128,2048,\n",
    "defaults": "op,M,N,K,DType,Bias\nLinear,16,4096,1024,torch.bfloat16,FALSE\n,1,128,2048,BF16\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_list_as_it_was_saved_gives_the_clean_result(read, form):
    rows = read(SAVED_FORMS[form])
    assert problems(rows) == CLEAN
    assert not any(row.refusal or row.input_times for row in rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nm,n,k\n1,2,3\n1,abc,3\n", "line 5, column n: 'abc'"),
        ('note,M,N,K\n"a\nb",1,2,3\nc,0,2,3\n', "line 4, column M: '0'"),
        ("M,N,K\n-1,2,3\n", "line 2, column M: '-1'"),
        ("M,N,K\n1.5,2,3\n", "line 2, column M: '1.5'"),
        ("M,N,K\n1,2\n", "line 2, column K: '': a size is required"),
        ("M;N;K\n1;4,000;3\n", "line 2, column N: '4,000'"),
        ("M;N;K\n1;4.096;3\n", "line 2, column N: '4.096'"),
        ("M,N,K\n1,4.10E+03,3\n", "line 2, column N: '4.10E+03'"),
        ("M,N,K\n1,4,096,512\n", "line 2, column 4: '512': the header has 3 columns"),
        ("M,N,K\n#REF!,2,3\n", "line 2, column M: '#REF!'"),
        ("name,M,N,K\na,1,2,3\nTotal,1,2,3\n", "line 3, column name: 'Total'"),
        ("M,N,K,dtype\n1,2,3,__import__('os')\n", "line 2, column dtype: \"__import__('os')\""),
        ("M,N,K,bias\n1,2,3,maybe\n", "line 2, column bias: 'maybe'"),
        ("M,N,K,scaleAB\n1,2,3,maybe\n", "line 2, column scaleAB: 'maybe'"),
        ("M,N,K,op\n1,2,3,fft\n", "line 2, column op: 'fft'"),
        ("M,N,K,m\n1,2,3,4\n", "line 2, column M: '1': another column of this name"),
        ('M,N,K,note\n1,2,3,"open\n4,5,6,x\n', "line 2: not valid CSV"),
        ("M,N\n1,2\n", "line 1 lacks the column K"),
        ("1,2,3\n", "found no header"),
        ("M = 16 N = 4096 K = 1024\n", "found no header"),
        ("M,16,N,4096,K,1024\n", "found no header"),
        ("The length of this text\n", "found no header"),
        ("./bench -m 16 -n 4096 -k 1024\n", "found no header"),
        ("1,2,3\n4,5,6\nM,N,K\n", "line 1: a row of sizes above the header"),
        (b"PK\x03\x04\x14\x00\xff\xfe\x00", "found no header"),
        ("GemmTunableOp_Half_TN,tn_8_0_8\n", "line 1, column 2 (problem): 'tn_8_0_8'"),
        ("Validator,a,b\nGemmTunableOp_Odd_TN,tn_8_8_8\n", "line 2, column 1 (operator)"),
    ],
)
def test_bad_input_is_named(read, content, message):
    with pytest.raises(FileError, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    ("content", "number"),
    [
        ("M,N,K,note\n1,512,14,336,\n", "column K: '14,336'"),
        ("M,N,K,note\n1,512,14,336\n", "column K: '14,336'"),
        ("M,N,K,\n1,512,14,336\n", "column K: '14,336'"),
        ("M,N,K,layer\n1,512,14,336,\n", "column K: '14,336'"),
        ("M,N,K,layer\n1,512,4,096\n", "column K: '4,096'"),
        ("M,N,K,note\n2048,14,336,4096,\n", "column N: '14,336'"),
        ("M,N,K,note\n2048,4096,0,4096,\n", "column N: '4096,0'"),
        ("us,M,N,K,note\n5,25,2048,4096,4096,\n", "column us: '5,25'"),
        ("M,N,K,us,note\n2048,4096,4096,5,25,\n", "column us: '5,25'"),
    ],
)
def test_a_number_that_a_comma_may_have_split_is_ambiguous(read, content, number):
    with pytest.raises(FileError, match=f"line 2, {number}: ambiguous: the comma .* separator"):
        read(content)


def test_a_surplus_cell_names_the_separator(read):
    with pytest.raises(FileError, match="comma is a separator"):
        read("M,N,K\n1,512,14,336\n")
    with pytest.raises(FileError, match="'14 336': ambiguous: the space"):
        read("M N K note\n2048 4096 14 336\n")


def zipped(name, text):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr(name, text)
    return archive.getvalue()


WORKBOOKS = {
    "xlsx": zipped("xl/workbook.xml", "<workbook/>"),
    "ods": zipped("mimetype", "application/vnd.oasis.opendocument.spreadsheet"),
    "xls": bytes.fromhex("d0cf11e0a1b11ae1").ljust(512, b"\0"),
    "xml": b'<?xml version="1.0"?>\n<Workbook xmlns="urn:microsoft:office:spreadsheet">',
}


@pytest.mark.parametrize("kind", WORKBOOKS)
def test_a_workbook_is_called_one_whatever_its_name(read, kind):
    with pytest.raises(FileError, match=r"is a workbook: save .* as CSV"):
        read(WORKBOOKS[kind])


def test_a_long_bad_value_is_shortened(read):
    with pytest.raises(FileError) as caught:
        read("M,N,K\n1,2," + "9" * 100_000)
    assert len(str(caught.value)) < 400


def test_the_limits_come_before_any_value_is_read(read):
    with pytest.raises(FileError, match="100,000 rows"):
        read("M,N,K\n" + "x,2,3\n" * (MAX_ROWS + 1))
    with pytest.raises(FileError, match="100,000 rows"):
        read("GemmTunableOp_Half_TN,x\n" * (MAX_ROWS + 1))
    with pytest.raises(FileError, match="16 MiB"):
        read(b"M,N,K\n1,2,3".ljust(MAX_BYTES + 1))
    with pytest.raises(FileError, match="line 4, column M"):
        read("Title\nM,N,K\n\n" + "x,2,3\n" * MAX_ROWS)
    assert len(read((b"M,N,K\n1,2,3" + b"\n".ljust(1024) * 2**14)[:MAX_BYTES])) == 1


def test_a_million_empty_lines_are_no_log(read):
    with pytest.raises(FileError, match="found no header"):
        read("\n" * 2**20 + "text")


def test_a_row_too_large_for_memory_is_not_bad_input(read):
    fits_indices, beyond = read("M,N,K\n1000000,1000000,1000000\n1,1,99999999999\n")
    assert fits_indices.refusal is None
    assert "too large" in beyond.refusal


def test_aiter_rows_that_we_lack_are_refused_one_by_one(read):
    plain, scaled, shuffled, fp8 = read(
        "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
        "1,2,3,True,torch.float16,torch.float32,False,False\n"
        "1,2,3,True,torch.float16,torch.float32,True,False\n"
        "1,2,3,True,torch.float16,torch.float32,False,True\n"
        "1,2,3,False,torch.float8_e5m2,torch.bfloat16,False,False\n"
    )
    assert (plain.problem, plain.refusal) == (
        LinearProblem(1, 2, 3, "float16", "float32", True),
        None,
    )
    assert "scaleAB" in scaled.refusal
    assert "bpreshuffle" in shuffled.refusal
    assert "float8_e5m2" in fp8.refusal


def test_aiter_times_keep_their_hardware(read):
    timed, *untimed = read(
        "gfx,cu_num,M,N,K,libtype,us\n"
        "gfx950,256,1,2,3,asm,4.5\ngfx942,304,1,2,3,asm,7\ngfx950,256,1,2,3,hipblaslt,5\n"
        "gfx950,256,2,2,3,asm,\ngfx950,256,3,2,3,asm,-1\ngfx950,256,4,2,3,asm,inf\n"
    )
    assert timed.input_times == (
        InputTime(4.5, "gfx950 with 256 CUs"),
        InputTime(7, "gfx942 with 304 CUs"),
    )
    assert [row.input_times for row in untimed] == [()] * 3
    (older,) = read("M;N;K;cu_num;soltimes\n1;2;3;80;6,25\n")
    assert older.input_times == (InputTime(6.25, "AMD GPU with 80 CUs"),)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("GemmTunableOp_BFloat16_TN,tn_4096_16_1024_ld_1024_1024_4096", {}),
        ("GemmTunableOp_BFloat16_TN,tn_4096_16_1024", {}),
        ("GemmAndBiasTunableOp_Half_TN,tn_4096_16_1024", {"dtype": "float16", "bias": True}),
        ("GemmTunableOp_BFloat16_NN,nn_4096_16_1024", {"weight_layout": "columns"}),
        ("GemmTunableOp_BFloat16_TT,tt_4096_16_1024_ld_1024_16_4096", {"x_layout": "columns"}),
        ("GemmTunableOp_BFloat16_TN,tn_4096_16_1024_ld_1024_1027_4096", {"x_layout": "unaligned"}),
    ],
)
def test_tunableop_lines_put_n_first(read, line, fields):
    (row,) = read(line)
    assert (row.problem, row.refusal) == (LinearProblem(16, 4096, 1024, **fields), None)


def test_a_tuned_tunableop_file_gives_microseconds_and_refusals(read):
    timed, *others, refused = read(
        "Validator,PT_VERSION,2.5.0\nValidator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-\n"
        "GemmTunableOp_Half_TN,tn_8_4_2,Gemm_Hipblaslt_7,0.0125\n"
        "GemmStridedBatchedTunableOp_Half_TN,tn_8_4_2_B_6_ld_2_2_8,Default,0.02\n"
        "GemmTunableOp_float_TN,tn_8_4_2,Default,0.02\n"
        "GemmTunableOp_c10::complex<double>_TN,tn_8_4_2,Default,0.02\n"
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
        "tn_8_4_2_ld_2_2_8_rw_0_bias_None,Default,0.02\n"
    )
    assert (timed.refusal, timed.input_times) == (None, (InputTime(12.5, "gfx942"),))
    assert [(row.problem, row.refusal) for row in others] == [
        (GemmProblem(4, 8, 2, "float16", "N", "T", 6), None),
        (LinearProblem(4, 8, 2, "float32"), None),
        (GemmProblem(4, 8, 2, "complex128", "N", "T"), None),
    ]
    assert "float8_e4m3fnuz" in refused.refusal


def test_a_recording_reads_back_as_what_ran(cpu, tmp_path):
    path = tmp_path / "recorded.csv"
    with ww.record(path):
        pass
    assert read_shapes(path) == []
    x, weight = np.ones((3, 8), ml_dtypes.bfloat16), np.ones((8, 5), ml_dtypes.bfloat16).T
    with ww.record(path):
        ww.linear(x, weight, activation="relu")
    assert problems(read_shapes(path)) == [
        LinearProblem(3, 5, 8, activation="relu", weight_layout="columns")
    ]


@pytest.mark.usefixtures("doubling")
def test_any_registered_operation_is_read(read):
    assert problems(read("op,count\ndoubling,7\n")) == [DoublingProblem(7)]
    mixed = read("op,M,N,K,count\nlinear,1,2,3,\ndoubling,,,,7\n")
    assert problems(mixed) == [LinearProblem(1, 2, 3), DoublingProblem(7)]


def test_no_column_of_one_operation_fails_the_rows_of_another():
    path = ROOT / "tests" / "formats" / "1" / "table.csv"
    assert problems(read_shapes(path)) == [result.problem for _, result in read_table(path)]


def test_the_benchmark_list_has_458_problems():
    assert len(read_shapes(ROOT / "benchmarks" / "llm_shapes.csv")) == 458


PIECES = ("M,N,K\n", "GemmTunableOp_Half_TN,", "Validator,", "tn_1_2_3", "1,2,3", "1e+00")
PIECES += ("M N K", "rocblas-bench -m 1", " -n 2 -k 3", "transA,transB,lda,", "- {function: matmul")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*PIECES, *',;\t "\n\r#0\x00é'])).map("".join))
def test_any_text_gives_rows_or_a_message_with_the_files_name(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any_text.csv"
    path.write_bytes(text.encode())
    try:
        rows = read_shapes(path)
    except FileError as error:
        assert str(path) in str(error)
    else:
        assert len(set(rows)) == len(rows) <= len(text.splitlines()) + text.count("-bench")
