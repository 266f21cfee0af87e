"""The output and the logs of rocBLAS, hipBLASLt and their benchmarks."""

# ruff: noqa: F811

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import json_rows, warpwave
from tests.support.shape_files import problems, read  # noqa: F401
from warpwave.formats.shapes.reader import FileError, InputTime
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem

SIZES = (16, 48, 32)  # ours, for BLAS's m = 48, n = 16 and k = 32
ROCBLAS = "./rocblas-bench --transposeA T --transposeB N -m 48 -n 16 -k 32"
LT = "hipblaslt-bench --api_method c -m 48 -n 16 -k 32 --transA T --transB N"
BANNER = """Query device success: there are 1 devices
-------------------------------------------------------------------------------
Device ID 0 : AMD Instinct MI300X gfx942:sramecc+:xnack-
with 206.1 GB memory, max. SCLK 2100 MHz, max. MCLK 1300 MHz, compute capability 9.4
maxGridDimX 2147483647, sharedMemPerBlock 65.5 KB, maxThreadsPerBlock 1024, warpSize 64

"""
ROCBLAS_OUTPUT = (
    "rocblas-bench INFO: lda < min_lda, set lda = 32\n"
    "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,cold_iters,hot_iters,rocblas-Gflops,us\n"
    "T,N,48,16,32,1,32,0,32,48, 2, 10, 6.5, 7.5\n"
)
LT_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,"
    "stride_c,ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,"
    "amaxD,activation_type,bias_vector,bias_type,hipblaslt-Gflops,hipblaslt-GB/s,us"
)


def lt_output(number, us, sizes="0,1,48,16,32", operands="bf16_r", scales=0):
    return (
        f"[{number}]:{LT_HEADER}\n    T,N,{sizes},1,32,1536,0,32,512,48,768,48,768,{operands},"
        f"{operands},bf16_r,bf16_r,f32_r,{scales},{scales},0,0,0,none,0,non-supported type,"
        f"1.2e+03,17.6,{us}\n    --Solution index: 7\n    --Solution name:  Cijk_Alik_Bljk_BBS\n"
    )


def gemm(dtype="float32", **fields):
    return GemmProblem(*SIZES, dtype, "N", "T", **fields)


def types(operands, result, compute="f32_r"):
    flags = {"a": operands, "b": operands, "c": result, "d": result, "compute": compute}
    return " ".join(f"--{name}_type {value}" for name, value in flags.items())


def test_a_blas_table_is_column_major(read):
    table = "transA,transB,M,N,K,lda,ldb,ldc,batch_count\nT,N,48,16,32,32,32,48,7\n"
    assert problems(read(table)) == [gemm(batch=7)]
    (row_major,) = read(table.replace("32,32,48,7", "48,16,16,7"))
    assert "ldb=16: too small for a column-major matrix" in row_major.refusal


@pytest.mark.parametrize("letters", ["NN", "NT", "TN", "TT"])
def test_a_row_is_the_problem_of_the_same_call_on_the_same_memory(cpu, read, letters):
    def op(rows, columns, letter):
        stored = np.ones((rows, columns) if letter == "N" else (columns, rows), "f4", order="F")
        return stored if letter == "N" else stored.T

    a, b = op(48, 32, letters[0]), op(32, 16, letters[1])
    line = f"rocblas-bench -m 48 -n 16 -k 32 --transposeA {letters[0]} --transposeB {letters[1]}"
    (problem,) = problems(read(line))
    # Only the transposed GEMM comes out column-major.
    assert str(problem) == str(ww.explain(ww.matmul, b.T, a.T).problem)


READ = {
    f"{ROCBLAS} -f gemm -r f32_r --alpha 1 --lda 32 --ldb 32 --beta 0 --ldc 48": gemm(),
    f"{ROCBLAS} -f gemm -r d --alpha -1 --lda 8": gemm("float64", epilogue="alpha"),
    f"{ROCBLAS} -f gemm -r h --beta=1 > out.txt 2>&1": gemm("float16", epilogue="beta"),
    f"{ROCBLAS} -f gemm -r z --betai 1 --transposeA C": GemmProblem(
        *SIZES, "complex128", "N", "C", epilogue="beta"
    ),
    f"{ROCBLAS} -f gemm_batched --batch 3 --atomics_not_allowed": gemm(batch=3),
    f"{ROCBLAS} -f gemm_strided_batched_ex {types('bf16_r', 'bf16_r')} --stride_a 1536"
    " --stride_b 512 --stride_c 768 --batch_count 7 --algo 0 --flags 0": gemm("bfloat16", batch=7),
    f"{ROCBLAS} -f gemm_ex {types('f16_r', 'f32_r')}": LinearProblem(*SIZES, "float16", "float32"),
    f"{ROCBLAS} --ldb 35": LinearProblem(*SIZES, "float32", x_layout="unaligned"),
    "-f gemm -r f64_r --transposeA T --sizem 48 --sizen 16 --sizek 32": gemm("float64"),
    f"step 3 \r[rank0] {ROCBLAS} \\\n  -r d \\\n  --beta 1\nloss 1, 2": gemm(
        "float64", epilogue="beta"
    ),
    LT: gemm("float16"),
    f"{LT} --stride_a 0 --stride_c 0 --alpha 1.000000 --batch_count 1 --batch_mode 0 --scaleA 0"
    f" {types('bf16_r', 'bf16_r')} --scale_type f32_r --bias_type f32_r --solution_index -7"
    " --activation_type none --any_stride --rotating 0": gemm("bfloat16"),
    f"{LT} --bias_vector --bias_source d --bias_type f16_r --activation_type swish": LinearProblem(
        *SIZES, "float16", bias=True, activation="silu"
    ),
    "- { rocblas_function: \"rocblas_dgemm_batched\", atomics_mode: atomics_allowed, transA: 'T',"
    " transB: 'N', M: 48, N: 16, K: 32, alpha: 1.0, lda: 32, ldb: 32, beta: 2.0, ldc: 48,"
    " batch_count: 5, call_count: 9 }": gemm("float64", batch=5, epilogue="beta"),
    "- {function: matmul, M: 48, N: 16, K: 32, transA: T, transB: N, scaleA: 0, swizzleA: false,"
    " bias_vector: false, a_type: bf16_r, b_type: bf16_r, c_type: bf16_r, d_type: bf16_r,"
    " bias_type: f32_r, compute_type: c_f32_r, any_stride: true}": gemm("bfloat16"),
    "transA,transB,M,N,batch_count,K,alpha,beta,lda,ldb,ldc,input_type,output_type,compute_type\n"
    "T,N,48,16,1,32,1,0,32,32,48,f16_r,f16_r,f32_r": gemm("float16"),
    "function,a_type,transA,transB,M,N,K,alpha,lda,beta,rocblas-Gflops,us\n"
    "gemm,f32_c,T,N,48,16,32,(1: 2),32,(0: 0), 1, 2": gemm("complex64", epilogue="alpha"),
}


@pytest.mark.parametrize("log", READ, ids=range(len(READ)))
def test_a_logged_call_is_read(read, log):
    assert problems(read(log)) == [READ[log]]


REFUSED = {
    f"{ROCBLAS} -f gemm_ex {types('i8_r', 'i32_r', 'i32_r')}": "a_type=int8: quantised",
    f"{ROCBLAS} -f gemm --math_mode 1": "TF32",
    f"{ROCBLAS} -f gemm_ex3 --composite_compute_type f8_f8_f32": "fp8",
    f"{ROCBLAS} -f gemm --batch_count 7": "takes no batch",
    f"{ROCBLAS} -f gemm_strided_batched --stride_a 0 --stride_c 768 --batch_count 7": "stride_a=0",
    f"{ROCBLAS} -f gemmt": "gemmt is not a GEMM",
    f"{ROCBLAS} -f gemm -n 0": "empty",
    "rocblas-bench -f gemv -r s -m 48 -n 16": "gemv is not a GEMM",
    "rocblas-bench -f gemm -r f32_r -m 48 -n 1": "does not give k",
    "rocblas-bench --yaml calls.yaml": "calls.yaml",
    f"{LT} -r f32_r --compute_type xf32_r": "TF32",
    f"{LT} --compute_type f32_bf16_r": "compute_type=f32_bf16_r",
    f"{LT} --a_type bf16_r": "two types",
    f"{LT} {types('f6_r', 'f16_r')}": "a_type=f6_r",
    f"{LT} --scaleA s --scaleB s": "scaled operands",
    f"{LT} --scaleD --alpha 1": "scaled results",
    f"{LT} --gradient --use_e": "gradient",
    f"{LT} --grouped_gemm -m 64": "grouped",
    f"{LT} --activation_type clamp": "clamp",
    f"{LT} --bias_vector --bias_type f32_r": "bias_type=f32_r",
    f"{LT} --bias_vector --beta 1": "linear does not take beta",
    f"{LT} --c_type f32_r --beta 1": "c_type=f32_r",
    f"{LT} --sparse_b": "sparse_b=true: this seems to change the problem",
    lt_output(0, 5, operands="f8_r", scales=1): "quantised",
    lt_output(0, 5, sizes="2,1,(48,64),(16,16),(32,32)"): "grouped",
    "transA,M,N,alpha,lda,incx,rocblas-Gflops,us\nN,48,16,1,48,1, 2, 3": "does not give k",
}


@pytest.mark.parametrize("log", REFUSED, ids=range(len(REFUSED)))
def test_a_call_that_we_cannot_pose_fails_and_the_others_go_on(read, log):
    plain, other = read(f"{ROCBLAS} -k 64\n{log}\n")
    assert problems([plain]) == [GemmProblem(16, 48, 64, "float32", "N", "T")]
    assert REFUSED[log] in other.refusal


def test_the_output_of_several_runs_gives_the_best_time_on_the_banners_device(read):
    lt = BANNER + lt_output(0, 9) + lt_output(1, 8.5) + "Winner: \n" + lt_output(1, 8.5)
    rows = read("hipBLASLt version: 100\n" + lt + BANNER.replace("942", "950") + ROCBLAS_OUTPUT)
    assert problems(rows) == [gemm("bfloat16"), gemm()]
    assert [row.input_times for row in rows] == [
        (InputTime(8.5, "gfx942"),),
        (InputTime(7.5, "gfx950"),),
    ]


def test_output_without_a_type_takes_that_of_the_command_before_it(read):
    rows = read("".join(f"$ {ROCBLAS} -f gemm -r {r}\n{BANNER}{ROCBLAS_OUTPUT}" for r in "hd"))
    assert problems(rows) == [gemm("float16"), gemm("float64")]
    assert all(row.input_times for row in rows)


def test_bench_takes_a_call_as_its_own_operation_where_it_can(read):
    assert problems(read(LT, op="linear")) == [LinearProblem(*SIZES, "float16")]
    assert problems(read(f"{LT} --batch_count 2", op="linear")) == [gemm("float16", batch=2)]


def test_the_time_of_unaligned_operands_is_not_set_beside_that_of_dense_ones(read):
    (row,) = read("transA,transB,M,N,K,lda,batch_count,us\nT,N,48,16,32,35,7,9\n")
    assert (row.problem, row.input_times) == (gemm(batch=7), ())


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (f"{LT}\nrocblas-bench -m $M -n 2 -k 3", r"line 2, column m: '\$M'"),
        (BANNER + ROCBLAS_OUTPUT + "T,N,48,16,3", "line 10: .* cut short"),
        ("rocblas_sgemm,T,N,48,16,32,1,0x7f00,32\n", "trace log.*ROCBLAS_LAYER=2"),
        ("- rocblas_function: rocblas_sgemm\n  M: 48\n", "line 1: .* on one line"),
    ],
)
def test_a_log_that_we_cannot_read_is_refused_with_the_cause(read, log, message):
    with pytest.raises(FileError, match=message):
        read(log)


def test_one_line_of_flags_is_planned(cpu, tmp_path):
    path = tmp_path / "calls.log"
    path.write_text("rocblas-bench -f gemm -r f32_r --transposeA N -m 2048 -n 1139 -k 512\n")
    run = warpwave("tune", path, "--device=cpu", "--dry-run", "--json")
    (row,) = json_rows(run)
    assert (run.exit_code, row["status"]) == (0, "planned")
    assert [row[name] for name in ("M", "N", "K", "dtype")] == [1139, 2048, 512, "float32"]


def test_the_command_says_what_it_took_the_file_to_mean(cpu, tmp_path):
    (path := tmp_path / "output.txt").write_text(ROCBLAS_OUTPUT * 2)
    run = warpwave("tune", path, "--device=cpu", "--dry-run")
    assert run.stderr.count("column-major") == run.stderr.count("read as float32") == 1
