"""`ww.transpose` against NumPy."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.streaming import (
    blank,
    drawn_layout,
    drawn_shape,
    each_family,
    placed,
    result_of,
    seeded_calls,
)
from warpwave.core import FieldError
from warpwave.ops import TRANSPOSE
from warpwave.ops.transpose.problem import TransposeProblem

DRAWS = 30


def any_bytes(shape, dtype, seed=0):
    raw = np.random.default_rng(seed).integers(255, size=(*shape, dtype.itemsize), dtype=np.uint8)
    return raw.view(dtype)[..., 0]


@each_family(TRANSPOSE)
def test_seeded_calls(device, family):
    for draw, pick in seeded_calls(family, device, DRAWS):
        shape = drawn_shape(draw, (1, 2, 2, 2, 3, 3, 4, 5, 6))
        dtype = np.dtype(draw.choice(("uint8", "float16", "float32", "int64", "complex128")))
        axes = draw.choice((None, *[draw.sample(range(-len(shape), 0), len(shape))] * 3))
        values = any_bytes(shape, dtype)
        expected = values.transpose(axes)
        x = placed(values, device, drawn_layout(draw, shape))
        out = placed(blank(expected.shape, dtype), device, drawn_layout(draw, expected.shape))
        if variant := pick(ww.transpose, x.array, axes, out=out.array):
            print(dtype, shape, x.values.strides, out.values.strides, axes, variant)
            result = result_of(ww.transpose, x, out, axes, variant=variant)
            assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "dtype", ["S3", "U5", "datetime64[s]", ">f4", "i2,f8", np.clongdouble, "float8_e5m2"], ids=str
)
def test_elements_of_any_size_and_meaning(device, dtype):
    values = any_bytes((5, 9, 4), np.dtype(dtype))[:, ::2]
    for axes in (None, (1, 0, 2)):
        result, expected = ww.transpose(values, axes, device=device), values.transpose(axes)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)], ids=str)
def test_the_result_is_always_a_new_dense_array(device, shape):
    values = np.full(shape, 7, np.int32)
    result = ww.transpose(values, device=device)
    assert np.array_equal(result, values.T)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, values)


def test_axes_that_stay_together_are_one_in_the_problem(cpu):
    problem = ww.explain(ww.transpose, np.ones((6, 1, 5, 4, 3), "f"), (0, 3, 4, 1, 2)).problem
    assert str(problem) == "shape=6x5x12,axes=0x2x1"
    assert problem == TransposeProblem.parse({"shape": "(6, 5, 4, 3)", "axes": "0 2 3 1"})
    for axes in ("0x0", "0x1x2"):
        with pytest.raises(FieldError, match=f"axes='{axes}'"):
            TransposeProblem.parse({"shape": "4x4", "axes": axes})


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((np.ones((2, 2)), (0,)), {}, ValueError, "one for each of the 2 axes"),
        ((np.ones((2, 2)), (0, -2)), {}, ValueError, "an axis is repeated"),
        ((np.ones((2, 2)), (0, 2)), {}, np.exceptions.AxisError, "axis 2 is out of bounds"),
        ((np.ones(2, object),), {}, TypeError, "x has dtype object"),
        ((np.ones(2, "S3"),), {"out": np.ones(2, "V3")}, TypeError, "out has dtype"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, message):
    with pytest.raises(error, match=message):
        ww.transpose(*arguments, **options)


def test_it_cannot_run_in_place(cpu):
    values = np.ones((4, 4))
    with pytest.raises(ValueError, match="out overlaps x"):
        ww.transpose(values, out=values)
