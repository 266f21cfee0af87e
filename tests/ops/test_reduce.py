"""`ww.reduce` against NumPy."""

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
from warpwave.ops import REDUCE

DRAWS = 30


@each_family(REDUCE)
def test_seeded_calls(device, family):
    for draw, pick in seeded_calls(family, device, DRAWS):
        shape, dtype = drawn_shape(draw), draw.choice(DTYPES)
        op = draw.choice(("sum", "sum", "sum", "min", "max", "argmin", "argmax"))
        values, axes = drawn_values(draw, shape, dtype), range(-len(shape), 0)
        if is_float(dtype) and op != "sum" and draw.random() < 0.5:
            values.flat[draw.choices(range(values.size), k=3)] = np.nan
        several = tuple(draw.sample(axes, draw.randint(0, len(shape))))
        axis = draw.choice((None, draw.choice(axes), None if "arg" in op else several))
        options = {"axis": axis, "keepdims": draw.random() < 0.3}
        with np.errstate(all="ignore"):
            comparable = values.astype(np.float32) if dtype == BF16 else values
            expected = np.asarray(getattr(comparable, op)(**options))
        expected = expected.astype(dtype) if is_float(expected.dtype) else expected
        options["dtype"] = None if is_float(dtype) or op != "sum" else expected.dtype
        x = placed(values, device, drawn_layout(draw, shape))
        out = placed(
            blank(expected.shape, expected.dtype), device, drawn_layout(draw, expected.shape)
        )
        if not (variant := pick(ww.reduce, x.array, op, **options)):
            continue
        print(op, dtype, shape, x.values.strides, options, variant)
        result = result_of(ww.reduce, x, out, op, variant=variant, **options)
        if op == "sum" and is_float(dtype):
            assert_sums(result, lambda array, options=options: array.sum(**options), values)
        else:
            assert_same(result, expected)


@pytest.mark.parametrize("shape", [(2**24 + 2**20 + 1,), (2**22 + 1, 4), (3, 2**22 + 1)], ids=str)
def test_long_sums_stay_accurate(device, shape):
    axis = int(np.argmax(shape))
    result = ww.reduce(np.full(shape, 0.1, np.float32), axis=axis, device=device)
    np.testing.assert_allclose(result, shape[axis] * float(np.float32(0.1)), rtol=2e-6)


def test_16_bit_sums_are_rounded_once(device):
    assert ww.reduce(np.ones(1000, BF16), device=device) == 1000
    assert ww.reduce(np.array([60_000, 60_000, -60_000], np.float16), device=device) == 60_000


def test_the_bits_depend_on_neither_the_run_nor_the_alignment(cpu):
    values = np.random.default_rng(0).standard_normal(300_000, np.float32)
    for variant in ("own", "shuffles-threads256-steps16"):
        sums = set()
        for offset in (0, 1, 0, 2):
            shifted = np.empty(values.size + 2, np.float32)[offset:][: values.size]
            shifted[:] = values
            sums.add(ww.reduce(shifted, variant=variant).tobytes())
        assert len(sums) == 1


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([100, 100, 100], np.int8), np.int8),
        (np.array([-3, 1], np.int8), np.float32),
        (np.array([2**24, 1, 1], np.float32), np.float64),
        (np.array([1.5, -2.5, 2.75], np.float32), np.int32),
        (np.array([0.5, -0.5]), np.bool_),
        (np.array([True, True]), None),
        (np.array([2**32 - 1, 1], np.uint32), None),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")) if isinstance(value, np.ndarray) else None,
)
def test_types_convert_and_widen_as_in_numpy(device, values, dtype):
    assert_same(ww.reduce(values, dtype=dtype, device=device), values.sum(dtype=dtype))


@pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax"])
def test_infinities_and_limits_are_elements_like_any_other(device, op):
    for value in (np.float32(np.inf), np.float32(-np.inf), np.int64(2**63 - 1), np.int64(-(2**63))):
        values = np.full(70, value)
        assert_same(ww.reduce(values, op, device=device), getattr(values, op)())


@pytest.mark.sweep
@pytest.mark.parametrize("op", ["max", "argmax"])
@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("f4", "f8", "i1")], ids=str)
@pytest.mark.parametrize("length", [3, 8, 50, 100, 1027])
def test_an_extreme_is_found_at_every_index_of_a_line(cpu, op, dtype, length):
    """1027 leaves the last split of a line shorter than a vector."""
    alone, with_ties = np.eye(length, dtype=bool), np.tri(length, dtype=bool).T
    is_extreme = np.vstack([alone, with_ties, np.zeros(length, bool)])
    cases = [(1, -1), (np.nan, -1), (1, -np.inf)] if is_float(dtype) else [(1, -1), (1, -128)]
    for extreme, other in cases:
        values = np.where(is_extreme, extreme, other).astype(dtype)
        assert_same(ww.reduce(values, op, axis=1), getattr(values, op)(axis=1))
        assert_same(ww.reduce(values.T.copy(), op, axis=0), getattr(values, op)(axis=1))


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), None), ((3, 0), 1), ((3, 0), 0), ((0, 4, 0), (0, 2)), ((), None)]
)
def test_empty_sums_and_arrays_without_axes(device, shape, axis):
    values = np.full(shape, 2.0, np.float32)
    assert_same(ww.reduce(values, axis=axis, device=device), values.sum(axis))


def test_a_broadcast_array_is_not_copied_out(cpu):
    values = np.broadcast_to(np.arange(6.0).reshape(2, 1, 3), (2, 50_000, 3))
    for axis in (None, 1, (0, 2)):
        assert_same(ww.reduce(values, axis=axis), values.sum(axis))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((np.ones(0), "min"), {}, ValueError, r"shape \(0,\): the min of no elements"),
        ((np.ones((3, 0)), "argmax", 1), {}, ValueError, "the argmax of no elements"),
        ((np.ones(3), "sum", 1), {}, np.exceptions.AxisError, "axis 1 is out of bounds"),
        ((np.ones(3), "sum", (0, -1)), {}, ValueError, r"axis=\(0, -1\): an axis is repeated"),
        ((np.ones(3), "argmin", (0,)), {}, TypeError, r"axis=\(0,\): expected a whole number"),
        ((np.ones(3), "sum", [0]), {}, TypeError, r"axis=\[0\]"),
        ((np.ones(3), "mean"), {}, ValueError, "op='mean': expected 'sum', "),
        ((np.ones(3, complex),), {}, TypeError, "x has dtype complex128"),
        (([1, 2],), {}, TypeError, "x is of type list"),
        ((np.ones(3),), {"dtype": "text"}, TypeError, "dtype='text'"),
        ((np.ones(3), "min"), {"dtype": np.int8}, TypeError, "holds every float64"),
        ((np.ones(3),), {"out": np.ones(1)}, ValueError, r"out has shape \(1,\): expected \(\)"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, message):
    with pytest.raises(error, match=message):
        ww.reduce(*arguments, **options)
