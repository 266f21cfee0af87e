"""`gated` and `residual` in every family of `linear`, against float64."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import (
    A100,
    BF16,
    F16,
    F32,
    H100,
    ONE_EACH,
    Guarded,
    Layout,
    assert_right,
    check,
    libraries_on,
    operands,
)
from tests.support.planning import MI300, assert_compile, each, plan_of
from warpwave.api import call_of
from warpwave.ops import GEMM, LINEAR
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.verify import routines
from warpwave.verify.harness import Harness

FEW_AND_MANY_ROWS = pytest.mark.parametrize("m", [7, 133])
EVERYTHING = {"bias": True, "activation": "gelu_tanh", "gated": True, "residual": True}


def residual_of(shape, dtype=BF16):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


@pytest.mark.sweep
@FEW_AND_MANY_ROWS
@pytest.mark.parametrize("n", [1, 75, 136])
def test_gated(device, m, n):
    check(device, *operands(m, 2 * n, 136), activation="silu", gated=True, sampling=ONE_EACH)


@pytest.mark.sweep
@FEW_AND_MANY_ROWS
@pytest.mark.parametrize(("n", "in_place"), [(75, False), (136, True), (74, True)])
def test_residual(device, m, n, in_place):
    options = {"residual": residual_of((m, n)), "in_place": in_place, "sampling": ONE_EACH}
    check(device, *operands(m, n, 136), activation="relu", **options)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(5, 72, 2600), pytest.param(150, 272, 1096, marks=[pytest.mark.large, pytest.mark.slow])],
)
def test_everything_at_once_in_the_largest_tiles_and_splits(device, m, n, k):
    options = {"activation": "gelu_tanh", "gated": True, "out_dtype": F32, "in_place": True}
    sampling, residual = {"best": 0, "extremes": True}, residual_of((m, n), F32)
    check(device, *operands(m, 2 * n, k, F16), residual=residual, sampling=sampling, **options)


def test_in_place_with_more_tiles_than_multiprocessors(cuda):
    options = {"gated": True, "residual": residual_of((2100, 2104)), "in_place": True}
    check(cuda, *operands(2100, 4208, 136), activation="silu", **options)


@pytest.mark.sweep
@FEW_AND_MANY_ROWS
@pytest.mark.parametrize("kind", ["columns", "unaligned", "broadcast"])
def test_any_layout(device, m, kind):
    n, k = 64, 136
    layouts = {
        "columns": {"residual": Layout((1, m)), "weight": Layout((1, 2 * n))},
        "unaligned": {"residual": Layout((n + 3, 1), 1), "out": Layout((n + 1, 1), 1)},
        "broadcast": {"residual": Layout((0, 1)), "bias": Layout((3,))},
    }[kind]
    options = {"gated": True, "residual": residual_of((m, n)), "sampling": ONE_EACH}
    check(device, *operands(m, 2 * n, k), layouts=layouts, activation="silu", **options)


@pytest.mark.parametrize(("rows", "k"), [((), 40), ((2, 3), 40), ((5,), 0), ((0,), 40)], ids=str)
def test_any_number_of_axes_and_empty_ones(device, rows, k):
    options = {"gated": True, "residual": residual_of((*rows, 24)), "sampling": ONE_EACH}
    check(device, *operands(rows, 48, k), activation="silu", **options)


def test_the_residual_is_added_before_the_one_rounding(device):
    whole = np.random.default_rng(0).integers
    x, weight, bias = (whole(-31, 32, shape).astype(BF16) for shape in ((7, 136), (72, 136), 72))
    residual = whole(-5000, 5000, (7, 72)).astype(F32)
    check(device, x, weight, bias, residual=residual, exact_sums=True, sampling=ONE_EACH)


def test_nan_stays_in_its_gate_its_up_and_its_residual(device):
    x, weight, bias = operands(7, 48, 136)
    residual = residual_of((7, 24))
    weight[3, 0] = weight[24 + 9, 5] = bias[24 + 20] = residual[2, 17] = np.nan
    check(device, x, weight, bias, activation="silu", gated=True, residual=residual)


@pytest.mark.parametrize("dtype", [BF16, F32, np.dtype(np.float64)], ids=str)
def test_the_baseline_and_the_tuners_check_agree(device, dtype):
    x, weight, bias = operands((2, 5), 48, 40, dtype)
    options = {"activation": "gelu_tanh", "gated": True}
    residual = residual_of((2, 5, 24), dtype)
    for library in libraries_on(device):
        *arrays, out = (Guarded(one, library, device) for one in (x, weight, bias, residual))
        given = {"residual": out.array, "out": out.array, **options}
        call = call_of(ww.linear, *(one.array for one in arrays), **given)
        if call.vendor and not device.is_emulated:
            ww.linear(*(one.array for one in arrays), variant="vendor", **given)
            assert_right(out.view(out.download()), x, weight, bias, residual=residual, **options)
    if not device.is_emulated:
        problem = LinearProblem(70, 72, 136, dtype.name, **EVERYTHING)
        variant = LINEAR.default(problem, device.target)
        assert routines.own(Harness(problem, device, rotation=1), variant).check().failure is None


@each(H100, A100, MI300)
def test_tensor_cores_fuse_the_whole_epilogue(target):
    problems = [
        *(LinearProblem(m, 14336, 4096, **EVERYTHING) for m in (1, 48, 4096)),
        *(GemmProblem(m, 4096, 4096, "bfloat16", "N", "T", 1, "beta") for m in (2048, 8192)),
        GemmProblem(512, 512, 512, "float16", "N", "T", 64, "alpha"),
    ]
    kernels = []
    for problem in problems:
        op = LINEAR if isinstance(problem, LinearProblem) else GEMM
        plan = plan_of(op.default(problem, target), problem, target)
        assert (len(plan.launches), plan.scratch) == (1, ()), problem
        kernels += plan.kernels
    assert_compile(kernels[:4], target)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight": np.ones((5, 8), F32)}, ValueError, r"with gated=True, expected \(2N, K\)"),
        ({"weight": np.ones(8, F32)}, ValueError, r"with gated=True, expected \(2N, K\)"),
        ({"bias": np.ones(3, F32)}, ValueError, r"bias has shape \(3,\): expected \(6,\)"),
        ({"residual": np.ones((4, 6), F32)}, ValueError, r"expected the result's, \(4, 3\)"),
        ({"residual": np.ones(3, F32)}, ValueError, r"residual has shape \(3,\)"),
        ({"residual": np.ones((4, 3))}, TypeError, "residual has dtype float64"),
        ({"gated": "no"}, TypeError, "gated='no': expected True or False"),
        ({"activation": "swiglu"}, ValueError, "gelu_tanh"),
    ],
)
def test_bad_arguments_are_named(cpu, change, error, message):
    given = {"x": np.ones((4, 8), F32), "weight": np.ones((6, 8), F32), "gated": True} | change
    with pytest.raises(error, match=message):
        ww.linear(**given)


def test_out_may_be_the_residual_but_not_overlap_it(cpu):
    x, weight, _ = operands(4, 8, 8, F32)
    memory = np.zeros((5, 8), F32)
    with pytest.raises(ValueError, match="residual"):
        ww.linear(x, weight, residual=memory[1:], out=memory[:4])
    with pytest.raises(ValueError, match="overlaps x"):
        ww.linear(x, weight, residual=x, out=x)
