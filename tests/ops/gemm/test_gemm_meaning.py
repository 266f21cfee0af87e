"""`gemm`, `matmul` and the wide types of `linear` mean what BLAS, NumPy and PyTorch mean."""

import copy
import dataclasses
import re

import numpy as np
import pytest

import warpwave as ww
from tests.support.gemm import ALL_TYPES, C64, C128, F64, Case, assert_right, failures_of, normal
from tests.support.linear import BF16, F32, Guarded, libraries_on, reference
from warpwave.api import call_of
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import GEMM, LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.runtime import dispatch
from warpwave.runtime.launchers import plan_for
from warpwave.verify import routines
from warpwave.verify.harness import Harness

A, B, C = normal((4, 6), F32), normal((6, 5), F32, 1), normal((4, 5), F32, 2)


@pytest.mark.parametrize("seed", range(12))
def test_the_default_and_each_librarys_routine_on_seeded_calls(device, seed):
    case = Case.drawn(f"meaning {seed}", [ALL_TYPES[seed % len(ALL_TYPES)]])
    for library in libraries_on(device):
        variants = [None] if library == "pyopencl" else [None, "vendor"]
        assert not failures_of(case, device, lambda _, v=variants: v, library), (case, library)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *(((6,), (6,)), ((6,), (6, 5)), ((4, 6), (6,)), ((6,), (3, 6, 5)), ((2, 3, 4, 6), (6,))),
        *(((2, 1, 4, 6), (3, 6, 5)), ((0, 4, 6), (6, 5)), ((2, 4, 0), (2, 0, 5)), ((0,), (0,))),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [BF16, C64], ids=str)
def test_matmul_has_numpys_shapes(device, left, right, dtype):
    a, b = normal(left, dtype), normal(right, dtype, 1)
    assert_right(ww.matmul(a, b, device=device), a, b)


def test_float32_is_exact_on_whole_numbers(device):
    numbers = np.arange(46 * 46, dtype=F32).reshape(46, 46)
    eye = np.eye(46, dtype=F32)
    for name in ww.variants(ww.matmul, eye, numbers, device=device)[:3]:
        assert np.array_equal(ww.matmul(eye, numbers, device=device, variant=name), numbers), name


def test_a_factor_of_zero_hides_nan(device):
    holes = np.full_like(A, np.nan), np.full_like(C, np.nan)
    assert_right(ww.gemm(A, B, holes[1], alpha=2, device=device), A, B, alpha=2)
    assert np.array_equal(ww.gemm(holes[0], B, C, alpha=0, beta=2, device=device), 2 * C)


def test_c_changes_only_as_out_and_may_be_a_row(cpu):
    c = C.copy()
    result = ww.gemm(A, B, c, beta=1)
    assert np.array_equal(c, C)
    assert ww.gemm(A, B, c, beta=1, out=c) is c
    assert np.array_equal(c, result)
    assert_right(ww.gemm(A, B, C[0], beta=-2), A, B, C[0], beta=-2)


def test_other_factors_are_the_same_warm_call(device):
    for alpha, beta in [(2, 3), (np.float32(0.5), BF16.type(-1)), (1, 1), (1e-3, 1 + 0j)]:
        result = ww.gemm(A, B, C, alpha=alpha, beta=beta, device=device)
        assert_right(result, A, B, C, alpha=float(alpha), beta=complex(beta).real)
    assert len(dispatch._warm) == 1


def test_views_need_no_copy_on_a_gpu(device):
    library = libraries_on(device)[0]
    heads = Guarded(normal((2, 9, 3, 16), F64), library, device).array
    by_head = heads.transpose((0, 2, 1, 3)) if library != "torch" else heads.transpose(1, 2)
    call = call_of(ww.gemm, by_head[:, :, 1:, 3:], by_head[:, :, :, :13], trans_b="T")
    assert call.problem == GemmProblem(8, 9, 13, "float64", "N", "T", 6)
    name = "pipelined-m32-n32-k8-split_k1-thread_m4-thread_n4-vector2-stages2"
    assert not plan_for(call, dispatch.named_variant(call, name)).scratch


def test_a_shared_right_operand_makes_one_tall_product(cpu):
    assert ww.explain(ww.matmul, normal((3, 4, 6), F32), B).problem == GemmProblem(12, 5, 6)


@pytest.mark.parametrize(
    ("batch", "dtype"), [(65_537, F32), (65_537, BF16), (7_200_000, F32)], ids=str
)
@pytest.mark.large
def test_a_batch_past_the_limits_of_a_grid(device, batch, dtype):
    if batch > 10**6 and device.target.api != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    problem = GemmProblem(1, 16, 12, dtype.name, batch=batch)
    bench = Harness(problem, device, rotation=1) if batch < 10**6 else None
    if bench:
        assert routines.own(bench, GEMM.default(problem, device.target)).check().failure is None
        return
    torch = pytest.importorskip("torch")
    a, b = (torch.empty(batch, *s, device=device.name).random_(-3, 4) for s in ((1, 12), (12, 16)))
    assert torch.equal(ww.matmul(a, b), (a.mT * b).sum(1, keepdim=True))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_linear_in_wide_types(device, dtype, activation):
    x, weight, bias = normal((2, 35, 40), dtype), normal((75, 40), dtype, 1), normal(75, dtype, 2)
    exact, slack = reference(x, weight, bias, activation)
    for rows in (slice(None), slice(1)):
        result = ww.linear(x[:, rows], weight, bias, activation=activation, device=device)
        assert result.dtype == dtype
        assert (
            abs(result - exact[:, rows]) <= slack[:, rows] * 2.0 ** (-28 * (dtype == F64))
        ).all()


def test_linear_has_float64_gradients(cpu):
    torch = pytest.importorskip("torch")
    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((3, 4), (2, 4), 2)]
    assert torch.autograd.gradcheck(lambda *t: ww.linear(*t, activation="gelu"), inputs)


def test_torch_conjugate_views_and_compilation(cpu):
    torch = pytest.importorskip("torch")
    a, b = normal((6, 4), C128), normal((6, 5), C128, 1)
    left, right = torch.from_numpy(a), torch.from_numpy(b)
    assert_right(ww.matmul(left.mT, right), a.T, b)
    assert_right(ww.matmul(left.mH, right), a.T.conj(), b)
    assert_right(ww.gemm(left.conj(), right.conj(), trans_a="C"), a.T, b.conj())
    compiled = torch.compile(lambda a, b: ww.matmul(a.mT, b) * 2, backend="eager")
    assert_right(compiled(left, right), a.T, b, alpha=2)
    with pytest.raises(TypeError, match="c is a lazily conjugated tensor"):
        ww.gemm(left.mT, right, right[:4].conj(), beta=1)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (TypeError, {"a": [[1.0]], "trans_a": "T"}, "a is of type list"),
        (TypeError, {"b": None}, "b=None"),
        (TypeError, {"a": A.astype(int)}, "a has dtype int64"),
        (TypeError, {"b": B.astype(F64)}, "b has dtype float64 but a has dtype float32"),
        (TypeError, {"alpha": "2"}, "alpha='2': expected a number"),
        (TypeError, {"alpha": 1j}, "alpha has an imaginary part: expected a real number"),
        (TypeError, {"out": C.astype(F64)}, "out has dtype float64: expected float32"),
        (ValueError, {"trans_b": True}, "trans_b=True: expected 'N', 'T' or 'C'"),
        (ValueError, {"trans_a": "T"}, "a has shape (6, 4) and b has shape (6, 5), after any"),
        (ValueError, {"a": A[0, 0, ...]}, "a has shape ()"),
        (ValueError, {"a": np.stack([A] * 2), "b": np.stack([B] * 3)}, "do not broadcast"),
        (ValueError, {"beta": 1}, "beta=1 but c=None"),
        (ValueError, {"c": C.T, "beta": 1}, "c has shape (5, 4): expected (4, 5)"),
        (ValueError, {"out": C[0].copy()}, "out has shape (5,): expected (4, 5)"),
        (ValueError, {"out": A[:, :5]}, "out overlaps a in memory"),
        (ValueError, {"c": C, "beta": 1, "out": C[::-1]}, "out overlaps c in memory"),
    ],
)
def test_bad_arguments_are_named(cpu, kind, changes, message):
    with pytest.raises(kind, match=re.escape(message)):
        ww.gemm(**{"a": A, "b": B} | changes)


def test_a_device_without_float64_says_so(cpu):
    modest = copy.copy(cpu)
    modest.target = dataclasses.replace(cpu.target, has_float64=False)
    assert_right(ww.matmul(A, B, device=modest), A, B)
    for dtype in (F64, C128):
        with pytest.raises(
            ww.DeviceError, match=f"has no float64 arithmetic, which .*{dtype}.* needs"
        ):
            ww.matmul(A.astype(dtype), B.astype(dtype), device=modest)


@pytest.mark.parametrize(
    "problem",
    [
        GemmProblem(70, 33, 300, "complex128", "C", "R", 2, "beta"),
        GemmProblem(70, 33, 300, "float32", "T", "N", 1, "alpha"),
        LinearProblem(70, 33, 300, "float64", bias=True, activation="silu"),
    ],
    ids=str,
)
def test_the_tuners_check_passes_the_right_result_and_no_narrower_one(device, problem):
    op, bench = GEMM if problem.op == "gemm" else LINEAR, Harness(problem, device, rotation=1)
    assert routines.own(bench, op.default(problem, device.target)).check().failure is None
    result = np.ascontiguousarray(bench.download("out"))
    inputs = {name: bench.download(name) for name in op.inputs if name in bench.tensors}
    assert np.allclose(result, op.reference(problem, inputs), atol=1e-4)
    narrower = {"complex128": C64, "float64": F32, "float32": np.float16}[problem.dtype]
    device.upload(bench.address("out"), result.astype(narrower).astype(result.dtype))
    assert bench.check_output().failure.startswith("wrong result")


def test_record_tune_run(cpu, tmp_path):
    with ww.record(tmp_path / "shapes.csv"):
        ww.matmul(A, B)
        ww.linear(A, A)
        ww.gemm(B, A, C.T, beta=2, trans_a="T", trans_b="T")
    assert [row.problem for row in read_shapes(tmp_path / "shapes.csv")] == [
        GemmProblem(4, 5, 6),
        LinearProblem(4, 4, 6, "float32"),
        GemmProblem(5, 4, 6, "float32", "T", "T", 1, "beta"),
    ]
    ww.tune(ww.gemm, A, B, C, beta=2, budget=0.1)
    assert ww.explain(ww.gemm, A, B, C, alpha=3, beta=-1).source == "tuned"
    assert_right(ww.gemm(A, B, C, alpha=3, beta=-1), A, B, C, alpha=3, beta=-1)
    assert ww.explain(ww.matmul, A, B).source == "nearest"


def test_a_shape_list_with_transpositions_is_one_of_gemm(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("M,N,K,transA,transB,dtype\n8,9,10,t,n,double\n")
    assert read_shapes(path)[0].problem == GemmProblem(8, 9, 10, "float64", "T")
