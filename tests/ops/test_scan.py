"""`ww.scan` against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16
from tests.support.streaming import (
    DTYPES,
    assert_same,
    assert_sums,
    blank,
    drawn_layout,
    drawn_shape,
    drawn_values,
    each_family,
    is_float,
    placed,
    result_of,
    seeded_calls,
)
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import SCAN
from warpwave.ops.scan.variants import SinglePass

DRAWS = 20
UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def scanned(values, op, axis, exclusive):
    if axis is None:
        values, axis = values.reshape(-1), 0
    with np.errstate(all="ignore"):
        sums = UFUNCS[op].accumulate(values, axis)
    if not exclusive:
        return sums
    if op == "sum" or values.dtype.kind == "b":
        start = op == "min"
    elif is_float(values.dtype):
        start = np.inf if op == "min" else -np.inf
    else:
        start = np.iinfo(values.dtype).max if op == "min" else np.iinfo(values.dtype).min
    sums = np.roll(sums, 1, axis)
    np.moveaxis(sums, axis, 0)[0] = start
    return sums


@each_family(SCAN)
def test_seeded_calls(device, family):
    for draw, pick in seeded_calls(family, device, DRAWS):
        shape, dtype = drawn_shape(draw), draw.choice(DTYPES)
        op, values = draw.choice(("sum", "sum", "min", "max")), drawn_values(draw, shape, dtype)
        if is_float(dtype) and op != "sum":
            values.flat[draw.randrange(values.size)] = np.nan
        axis = draw.choice((None, *range(-len(shape), 0)))
        options = {"axis": axis, "exclusive": draw.random() < 0.4}
        expected = scanned(values, op, **options)
        x = out = placed(values, device, drawn_layout(draw, shape))
        if (expected.shape, expected.dtype) != (shape, dtype) or draw.random() < 0.7:
            layout = drawn_layout(draw, expected.shape)
            out = placed(blank(expected.shape, expected.dtype), device, layout)
        if not (
            variant := pick(ww.scan, x.array, op, out=out.array, dtype=expected.dtype, **options)
        ):
            continue
        print(op, dtype, shape, x.values.strides, out.values.strides, options, variant)
        result = result_of(ww.scan, x, out, op, dtype=expected.dtype, variant=variant, **options)
        if op == "sum" and is_float(dtype):
            assert_sums(result, lambda a, options=options: scanned(a, "sum", **options), values)
        else:
            assert_same(result, expected)


def best_of_each_family(*arguments, **options):
    names = ww.variants(ww.scan, *arguments, **options)
    return list({name.partition("-")[0]: name for name in reversed(names)}.values())


@pytest.mark.parametrize(
    "shape", [(2**22 + 1,), pytest.param((2**20 + 1, 4), marks=pytest.mark.large)], ids=str
)
def test_long_sums_stay_accurate_and_repeat_their_bits(device, shape):
    values = np.full(shape, 0.1, np.float32)
    exact = np.cumsum(values, 0, np.float64)
    for variant in best_of_each_family(values, axis=0, device=device):
        first, *others = (ww.scan(values, axis=0, device=device, variant=variant) for _ in range(3))
        assert abs(first / exact - 1).max() < 2e-6, variant
        assert all(np.array_equal(first, other) for other in others), variant


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_single_pass_through_three_levels_of_look_back(device, dtype):
    if not SinglePass.runs_on(device.target):
        pytest.skip(f"blocks cannot wait for each other on {device}")
    values = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 1100 * 1024 + 5), dtype)
    variant = SinglePass(128, 2, 0).name
    result = ww.scan(values, axis=1, dtype=dtype, device=device, variant=variant)
    assert_same(result, values.cumsum(1, dtype))


def test_no_opencl_gpu_is_offered_a_kernel_whose_blocks_wait():
    gpu = next(target for target in TYPICAL_TARGETS if target.arch == "gpu")
    for target, is_offered in ((gpu, False), (replace(gpu, api="cuda", arch="sm_80"), True)):
        families = {variant.family for variant in SCAN.candidates(SCAN.typical, target)}
        assert ("single_pass" in families) == is_offered
        assert bool(SCAN.variant(SinglePass(256, 4, 0).name, SCAN.typical, target)) == is_offered


def test_16_bit_sums_are_rounded_once(device):
    assert_same(ww.scan(np.ones(1000, BF16), device=device), np.arange(1.0, 1001).astype(BF16))


def test_an_infinity_stays_one(device):
    values = np.ones(5000, np.float32)
    values[70] = np.inf
    for exclusive in (False, True):
        result = ww.scan(values, exclusive=exclusive, device=device)
        assert_same(result, scanned(values, "sum", None, exclusive))


@pytest.mark.parametrize(("shape", "axis"), [((0,), None), ((3, 0), 0), ((), None), ((), 0)])
def test_empty_arrays_and_those_without_axes(device, shape, axis):
    values = np.full(shape, 2, np.int8)
    assert_same(ww.scan(values, axis=axis, device=device), values.cumsum(axis))


def test_out_may_be_x_but_no_other_view_of_it(cpu):
    values = np.ones(9)
    assert ww.scan(values, out=values).tolist() == list(range(1, 10))
    with pytest.raises(ValueError, match="out overlaps x"):
        ww.scan(values[:-1], out=values[1:])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("argmin",), ValueError, "op='argmin': expected 'sum', 'min' or 'max'"),
        (("sum", 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (("sum", (0, 1)), TypeError, r"axis=\(0, 1\)"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, error, message):
    with pytest.raises(error, match=message):
        ww.scan(np.ones((2, 2)), *arguments)
