"""`quantize` and `dequantize`: their rules, hard numbers, layouts and bad input."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, F16, F32, H100, Guarded, Layout, libraries_on, mismatch
from tests.support.quantized import FP8, drawn, placed
from tests.support.quantizing import (
    KINDS,
    assert_follows_the_rules,
    assert_within_half_a_step,
    block_maxima,
    normal,
    spread,
)
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import QUANTIZE, parse_problem
from warpwave.ops.quantization.problem import QuantizeProblem
from warpwave.verify import routines
from warpwave.verify.harness import Harness

each = pytest.mark.parametrize
each_kind = each(("format", "zero_point"), KINDS)


@pytest.mark.sweep
@each_kind
@each("dtype", [BF16, F16, F32])
def test_every_size_of_number(device, format, zero_point, dtype):
    """A row for each octave from below the least subnormal, and rows of one sign and of zeros."""
    info = ml_dtypes.finfo(dtype)
    octaves = np.arange(info.minexp - info.nmant - 2, info.maxexp - 1)
    a = np.random.default_rng(0).uniform(-1, 1, (len(octaves), 256)) * 2.0 ** octaves[:, None]
    a = np.concatenate([a, abs(a[-40::10]), -abs(a[-40::10]), [[0.0] * 256, [-0.0] * 256]])
    a = a.astype(dtype)
    q = ww.quantize(a, format, zero_point=zero_point, device=device)
    assert_within_half_a_step(q, a.astype("d"), device)
    assert not ww.dequantize(q, "float32", device=device)[-2:].any()
    # Where float32's remainders are subnormal, a tie may go either way.
    a = np.where(abs(a.astype("d")).max(-1, keepdims=True) > 2.0**-80, a, 0).astype(dtype)
    assert_follows_the_rules(ww.quantize(a, format, zero_point=zero_point, device=device), a)


@pytest.mark.sweep
@each_kind
@each("dtype", [BF16, F16, F32])
def test_the_largest_numbers_stay_finite(device, format, zero_point, dtype):
    shares = np.random.default_rng(0).uniform(-1, 1, (64, 256))
    shares[:, ::128], shares[:, 1::128] = 1, np.linspace(-1, 0, 64)[:, None]
    shares[:, :128] *= -1
    a = (shares * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    q = ww.quantize(a, format, zero_point=zero_point, device=device)
    assert_within_half_a_step(q, a.astype("d"), device, steps=1)
    assert np.isfinite(ww.dequantize(q, dtype, device=device).astype("d")).all()


@each_kind
def test_nan_and_infinity_spoil_their_block_and_no_other(device, format, zero_point):
    a = normal((8, 256))
    a[0, 0], a[1, 255], a[2, 130], a[3, 77], a[4] = np.nan, np.inf, -np.inf, -np.nan, np.inf
    q = ww.quantize(a, format, zero_point=zero_point, device=device)
    is_spoilt = block_maxima(~np.isfinite(a), q.block)
    assert ((q.scale == 255 if format == "mxfp4" else np.isnan(q.scale)) == is_spoilt).all()
    found = ww.dequantize(q, device=device)
    assert (np.isnan(found) == spread(is_spoilt, q.block, a.shape)).all()
    assert format != "fp8" or (np.isnan(q.values) == np.isnan(found)).all()
    result = ww.linear(np.ones((1, 256), BF16), q, device=device)
    assert np.isnan(result[0]).tolist() == [True] * 5 + [False] * 3


@each("block", [None, (1, 128), (1, 96)])
def test_a_norm_that_is_not_finite_spoils_its_row(device, block):
    a = normal((5, 256), F32)
    a[0, 3], a[1, 200], a[2, 7], a[3] = np.nan, -np.inf, 1e30, 0
    q = ww.quantize(a, "fp8", block, rms_weight=np.ones(256, BF16), device=device)
    found = ww.dequantize(q, "float32", device=device)
    assert np.isnan(found[:3]).all() and not found[3].any() and np.isfinite(found[4]).all()


def test_float64_is_rounded_to_float32_and_what_overflows_is_nan(device):
    if not device.target.has_float64:
        pytest.skip("needs float64")
    a = normal((3, 200), np.float64)
    q = ww.quantize(a, "int4", device=device)
    assert_follows_the_rules(q, a)
    exact = ww.dequantize(q, "float64", device=device)
    assert exact.dtype == np.float64 and not mismatch(
        ww.dequantize(q, F32, device=device), exact, 0
    )
    a[1, 150] = 1e100
    assert np.argwhere(np.isnan(ww.quantize(a, "int4", device=device).scale)).tolist() == [[1, 1]]


def test_int4_keeps_the_extreme_and_beats_the_usual_rule(device):
    a = np.random.default_rng(0).standard_normal((64, 256)).astype(BF16)
    groups = a.astype("d").reshape(-1, 128)
    step = abs(groups).max(-1, keepdims=True) / 7
    errors = [((groups / step).round() * step - groups).std()]
    for zero_point in (False, True):
        q = ww.quantize(a, "int4", zero_point=zero_point, device=device)
        errors.append((ww.dequantize(q, F32, device=device) - a).std())
    assert errors[2] < errors[1] < 0.9 * errors[0]
    identity = np.eye(256, dtype=BF16)
    assert (
        ww.dequantize(ww.quantize(identity, "int4", device=device), device=device) == identity
    ).all()


@each(
    ("shape", "format", "block"),
    [
        ((300, 400), "fp8", (128, 128)),
        ((2, 330, 512), "int8", (330, 512)),
        ((2, 140_000), "fp8", None),
        ((3, 28672), "fp8", None),
        ((3, 14336), "int8", None),
        ((40, 24), "int8", (1000, 1)),
        ((7, 50), "fp8", (3, 5)),
        ((5, 200), "int4", (1, 200)),
        ((5, 1), "fp8", None),
    ],
)
def test_blocks(device, shape, format, block):
    a = normal(shape)
    q = ww.quantize(a, format, block, device=device)
    assert q.block == (block or (1, shape[-1]))
    assert_follows_the_rules(q, a)


@each("layout", [Layout((1, 2, 6)), Layout((800, 264, 1), 1), Layout((1024, 256, 1))], ids=str)
def test_any_layout_on_either_side(device, layout):
    a, library = normal((2, 3, 256)), libraries_on(device)[0]
    weight = Guarded(np.ones(256, BF16), library, device, Layout((2,))).array
    strided, dense = Guarded(a, library, device, layout).array, placed(a, device)
    for options in ({}, {"rms_weight": weight}):
        outs = [Guarded(np.zeros_like(a), library, device, layout) for _ in range(2)]
        for source, out in zip((strided, dense), outs, strict=True):
            assert ww.dequantize(ww.quantize(source, "int8", **options), out=out.array) is out.array
        memory, again = (out.download() for out in outs)
        assert np.array_equal(memory, again)
        if not options:
            plain = ww.dequantize(ww.quantize(a, "int8", device=device), device=device)
            assert np.array_equal(out.view(memory), plain)
        out.view(memory)[...] = 0
        assert np.array_equal(memory, out.initial)


@pytest.mark.sweep
@each_kind
@each("shape", [(0, 64), (3, 0), (0,), (2, 0, 64)])
def test_empty_arrays(device, format, zero_point, shape):
    q = ww.quantize(np.ones(shape, BF16), format, zero_point=zero_point, device=device)
    assert q.map(np.copy).shape == shape and not q.scale.size
    assert ww.dequantize(q, device=device).shape == shape
    if len(shape) == 2:
        result = ww.linear(np.ones((2, shape[1]), BF16), q, device=device)
        assert result.shape == (2, shape[0]) and not result.any()


@each("dtype", [BF16, F16, F32])
@each("format", ["fp8", "int8"])
def test_every_byte_is_dequantized(device, format, dtype):
    values = np.arange(256, dtype=np.uint8).view(FP8 if format == "fp8" else "i1").reshape(2, 128)
    found = ww.dequantize(ww.Quantized(values, np.array(0.3, F32)), dtype, device=device)
    exact = values.astype("d") * float(np.float32(0.3))
    assert not mismatch(found, exact, np.nan_to_num(2**-24 * abs(exact)))


def test_a_column_that_the_order_does_not_name_once_is_nan(device):
    q, exact = drawn((3, 160), "int4", reordered=True)
    lost = q.order[:4].tolist()
    q.order[:3] = -1, 160, lost[3]
    exact[:, lost] = np.nan
    found = ww.dequantize(q, F32, device=device)
    assert not mismatch(found, exact, np.nan_to_num(2**-24 * abs(exact)))


@each("block", ["row", "1x128"])
@each("rms_norm", [False, True])
@each("width", [896, 4096, 14336, 28672])
def test_activations_take_one_kernel_whatever_their_rows(block, rms_norm, width):
    for target in (target for target in TYPICAL_TARGETS if not target.is_cpu):
        kernels = set()
        for rows in (1, 7, 8192):
            problem = QuantizeProblem(rows, width, block=block, rms_norm=rms_norm)
            variant = QUANTIZE.default(problem, target)
            (launch,) = QUANTIZE.plan(variant, problem, QUANTIZE.operands(problem), target).launches
            assert launch.pdl or target != H100
            kernels.add(launch.kernel)
        assert len(kernels) == 1


def test_prepare_leaves_nothing_to_compile(cpu, monkeypatch):
    a, options = normal((3, 1792)), {"rms_weight": np.ones(1792, BF16)}
    monkeypatch.setattr(cpu, "_kernels", {})
    ww.prepare(ww.quantize, a[:1], "int8", **options, max_m=3)
    ww.prepare(ww.dequantize, drawn((1, 1792), "int8")[0], F16)
    prepared = set(cpu._kernels)
    ww.dequantize(ww.quantize(a, "int8", **options), F16)
    assert len(prepared) == 2 and set(cpu._kernels) == prepared


@each_kind
def test_the_check_sees_each_result(cpu, format, zero_point):
    problem = QuantizeProblem(8, 256, array_format=format, zero_points=zero_point)
    harness, variant = Harness(problem, cpu, rotation=0), QUANTIZE.default(problem, cpu.target)
    right = routines.own(harness, variant)
    assert not right.check().failure
    for name in sorted(harness.tensors.keys() - {"a"}):
        for offset, failure in ((0, "wrong result"), (-2, "wrote outside")):

            def spoilt(copy, name=name, offset=offset):
                right.enqueue(copy)
                cpu.fill(harness.address(name) + offset, 0x70, 4 + offset)

            assert failure in dataclasses.replace(right, enqueue=spoilt).check().failure


@pytest.mark.parametrize(
    ("shape", "format", "block"),
    [((1, 4, 128), "int4", None), ((2, 64, 256), "fp8", (128, 128)), ((3, 4, 64), "int8", None)],
)
def test_a_typed_problem_is_that_of_the_call(cpu, shape, format, block):
    a = np.ones(shape, BF16)
    fields = dict(zip(("batch", "rows", "width"), shape, strict=True))
    fields |= {"array_format": format, "block": block and f"{block[0]}x{block[1]}"}
    called = ww.explain(ww.quantize, a, format, block, device=cpu).problem
    assert parse_problem({"op": "quantize", **fields}) == called
    assert parse_problem({"op": "dequantize", **fields}).block == called.block


def test_a_format_may_be_named_by_its_type(cpu):
    a = normal((8, 256))
    assert [ww.quantize(a, one).dtype for one in (FP8, np.int8, "e4m3")] == ["fp8", "int8", "fp8"]
    assert ww.quantize(a, "fp8", [np.int64(1), 256]).block == (1, 256)


A = np.ones((4, 256), BF16)


@each(
    ("arguments", "options", "error", "words"),
    [
        ((A, "nf4"), {}, ValueError, "dtype='nf4': expected 'fp8', 'int8', 'int4' or 'mxfp4'"),
        ((A, ml_dtypes.float8_e5m2), {}, ValueError, "dtype=.*e5m2"),
        ((A.astype("i1"), "int8"), {}, TypeError, "a has dtype int8"),
        ((A[0, 0, ...], "fp8"), {}, ValueError, r"a has shape \(\)"),
        ((A, "fp8", 128), {}, ValueError, r"block=128: expected \(rows, columns\)"),
        ((A, "fp8", (0, 128)), {}, ValueError, "two positive whole numbers"),
        ((A, "int4", (1, 48)), {}, ValueError, "int4 needs a multiple of 32 columns"),
        ((A, "int8"), {"zero_point": True}, ValueError, "only int4 has zero points"),
        ((A, "fp8"), {"rms_weight": A[0, :9]}, ValueError, r"rms_weight has shape \(9,\)"),
        ((A, "fp8"), {"rms_weight": A[0].astype(F32)}, TypeError, "rms_weight has dtype float32"),
    ],
)
def test_bad_input_to_quantize(cpu, arguments, options, error, words):
    with pytest.raises(error, match=words):
        ww.quantize(*arguments, **options)


def test_bad_input_to_the_calls_on_a_quantized(cpu):
    fp8, int8, int4 = (ww.quantize(A, format) for format in ("fp8", "int8", "int4"))
    stale = fp8.map(np.copy)
    stale.scale = stale.scale[:3]
    for call, error, words in [
        (lambda: ww.dequantize(A), TypeError, "q is of type ndarray: expected a ww.Quantized"),
        (lambda: ww.quantize(fp8, "int4"), TypeError, "a is of type Quantized"),
        (lambda: ww.dequantize(fp8, "int8"), TypeError, "dtype='int8': expected one of bfloat16"),
        (lambda: ww.dequantize(fp8, out=A[:2].copy()), ValueError, "out has shape"),
        (lambda: ww.dequantize(stale), ValueError, r"scale has shape \(3, 1\): expected \(4, 1\)"),
        (lambda: ww.linear(A, stale), ValueError, r"scale has shape \(3, 1\): expected \(4, 1\)"),
        (lambda: ww.linear(stale, fp8), ValueError, r"x's scale has shape \(3, 1\)"),
        (lambda: ww.Quantized(fp8.values, fp8.scale, (1, 128)), ValueError, r"expected \(4, 2\)"),
        (lambda: ww.linear(fp8, int8), TypeError, "x is fp8 and weight is int8"),
        (lambda: ww.linear(int8, int4), TypeError, "x is int8 and weight is int4"),
        (lambda: ww.linear(int4, int4), TypeError, "x is int4"),
        (lambda: ww.linear(fp8, A), TypeError, "weight is not quantised"),
        (lambda: ww.linear(A.astype(F32), fp8), TypeError, "x has dtype float32"),
        (lambda: ww.linear(A[:, :250], int4), ValueError, "their last sizes differ"),
    ]:
        with pytest.raises(error, match=words):
            call()
