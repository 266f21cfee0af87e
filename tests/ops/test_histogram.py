"""`ww.histogram` against NumPy, to the last count."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16
from tests.support.streaming import (
    DTYPES,
    assert_same,
    drawn_layout,
    drawn_shape,
    drawn_values,
    each_family,
    is_float,
    placed,
    seeded_calls,
)
from warpwave.arrays import library_of
from warpwave.ops import HISTOGRAM
from warpwave.ops.histogram.problem import as_numpy_sees

DRAWS = 25


def assert_numpys(values, *arguments, array=None, **options):
    array = values if array is None else array
    results = ww.histogram(array, *arguments, **options)
    expected = np.histogram(values.astype(as_numpy_sees(values.dtype.name)), *arguments)
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(array)
        assert_same(library_of(type(array)).to_host(result), wanted)


def on_and_beside(edges, dtype):
    if not is_float(dtype):
        whole = edges[abs(edges.astype(float)) < 2**62].astype(np.int64)
        return np.concatenate([whole - 1, whole, whole + 1]).astype(dtype)
    on = edges.astype(dtype)
    beside = [np.nextafter(on, np.full_like(on, end)) for end in (-np.inf, np.inf)]
    return np.concatenate([on, *beside, np.array([np.nan, np.inf, -np.inf], dtype)])


@each_family(HISTOGRAM)
def test_seeded_calls(device, family):
    for draw, pick in seeded_calls(family, device, DRAWS):
        shape, dtype = drawn_shape(draw), draw.choice(DTYPES)
        values = drawn_values(draw, shape, dtype)
        comparable = values.astype(as_numpy_sees(dtype.name))
        span = sorted(end.item() for end in draw.choices(comparable.ravel(), k=2))
        bins = draw.choice((1, 2, 7, 100, 256, 1000, 5000, 40_000))
        if draw.random() < 0.25:
            bins = np.sort(draw.choices(comparable.ravel(), k=bins + 1))
        span = draw.choice(
            (None, span, span, (span[0] - 0.3, span[1] + 0.1), np.array(span, float))
        )
        try:
            _, edges = np.histogram(comparable, bins, span)
        except (ValueError, OverflowError):  # too many bins for the type, or ends past int64
            continue
        if span is not None:
            probes = on_and_beside(edges, dtype)
            values.flat[::2] = draw.choices(probes, k=(values.size + 1) // 2) if probes.size else 0
        x = placed(values, device, drawn_layout(draw, shape))
        if variant := pick(ww.histogram, x.array, bins, span):
            print(dtype, shape, x.values.strides, bins, span, variant)
            assert_numpys(values, bins, span, array=x.array, variant=variant)
            assert np.array_equal(x.download(), x.initial)


CASES = {
    "tenths": (np.linspace(0, 0.99, 1001), 10, None),
    "sevenths": (np.arange(12), 7, (0, 12)),
    "the upper edge": (np.array([0, 1, 1], np.float32), 4, (0, 1)),
    "all of int16": (np.arange(-(2**15), 2**15).astype(np.int16), 100, None),
    "int8": (np.array([-60, -1, 10, 63], np.int8), 4, (-60, 64)),
    "bfloat16": (np.linspace(-3, 3, 5000).astype(BF16), 300, None),
    "one value": (np.full(9, 3.0), 5, None),
    "no value": (np.ones((0, 3)), 5, None),
    "no axis": (np.array(2.5), 3, (0, 3)),
    "no bin": (np.ones(3), [1.0], None),
    "open ends": (np.array([-np.inf, -1, 0, 5, np.inf]), [-np.inf, 0, 0, 1, np.inf], None),
    "a few floats apart": (1 + np.arange(40, dtype=np.float32) / 2**23, 26, None),
    "nanoseconds": (2**60 + np.arange(-99, 2**14), 4, (2**60 + 1, 2**60 + 2**13 - 1)),
    "whole edges": (2**60 + np.arange(9), [2**60 + 1, 2**60 + 4, 2**60 + 7], None),
    "a range past the type": (np.array([0, 2**64 - 1], np.uint64), 3, (-5, 2**62)),
}


@pytest.mark.parametrize("name", CASES)
def test_numpys_counts_and_edges(device, name):
    assert_numpys(*CASES[name], device=device)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_more_equal_values_than_float32_can_count(device, dtype):
    counts, _ = ww.histogram(np.ones(2**24 + 3, dtype), 4, (0, 4), device=device)
    assert counts.tolist() == [0, 2**24 + 3, 0, 0]


def test_a_count_carries_past_32_bits(cpu):
    counts, _ = ww.histogram(np.broadcast_to(np.uint8(1), 2**32 + 5), 2, (0, 2))
    assert counts.tolist() == [0, 2**32 + 5]


def test_ranges_that_differ_only_in_type_get_their_own_edges(cpu):
    for span in ((0.0, 1.0), (np.float64(0), np.float64(1)), (0, 1)):
        assert_numpys(np.linspace(0, 1, 101, dtype=np.float32), 10, span)


def test_the_edges_are_the_callers_to_change(cpu):
    ww.histogram(np.ones(3), 2, (0, 2))[1][:] = 9
    assert_numpys(np.ones(3), 2, (0, 2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones(3), 4, (1, 0)), ValueError, r"range=\(1, 0\): max must be larger than min"),
        ((np.ones(3), 4, (0, np.inf)), ValueError, "not finite"),
        ((np.array([1, np.nan]),), ValueError, "autodetected range .* is not finite"),
        ((np.ones(3), 4, (0,)), ValueError, r"range=\(0,\): expected two real numbers"),
        ((np.ones(3), 4, "ab"), ValueError, "range='ab'"),
        ((np.ones(3), 0), ValueError, "bins=0: expected a positive number"),
        ((np.ones(3), 10**12), ValueError, "at most 134,217,728"),
        ((np.ones(3), 2.5), TypeError, "bins=2.5"),
        ((np.ones(3), "auto"), TypeError, "bins='auto'"),
        ((np.ones(3), [2, 1]), ValueError, "must increase monotonically"),
        ((np.ones(3), [0, np.nan]), ValueError, "no NaN"),
        ((np.ones(3, np.float16), 9999, (0, 1)), ValueError, "Too many bins"),
        ((np.ones(3, complex),), TypeError, "x has dtype complex128"),
        (([1, 2],), TypeError, "x is of type list"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, error, message):
    with pytest.raises(error, match=message):
        ww.histogram(*arguments)
