"""What the tests of reduce, scan, histogram and transpose share: seeded arrays in any layout."""

import math
import random

import numpy as np
import pytest

import warpwave as ww
from tests import sweeps
from tests.support.linear import NAN_BYTE, Guarded, Layout, libraries_on
from warpwave.core.dtypes import FLOAT_TYPES, ORDERED_TYPES, numpy_dtype, unit_roundoff

DTYPES = [numpy_dtype(name) for name in ORDERED_TYPES]
_SIZES = (1, 2, 3, 4, 7, 8, 33, 64, 100, 257, 1024, 5000, 70_001)


def is_float(dtype):
    return dtype.name in FLOAT_TYPES


def each_family(op):
    return pytest.mark.parametrize("family", op.families, ids=lambda family: family.family)


def drawn_shape(draw, ranks=(1, 1, 2, 2, 3, 4), most=150_000):
    rank = draw.choice(ranks)
    while math.prod(shape := draw.choices(_SIZES, k=rank)) > most:
        pass
    return tuple(shape)


def drawn_layout(draw, shape):
    """Dense, or with its axes shuffled, padded, stepped or reversed."""
    order, strides, span = list(range(len(shape))), [0] * len(shape), 1
    is_dense = draw.random() < 0.4
    if not is_dense and draw.random() < 0.5:
        draw.shuffle(order)
    for axis in reversed(order):
        step, gap = (
            (1, 0) if is_dense else (draw.choice((1, 1, 1, 2, -1)), draw.choice((0, 0, 4, 1)))
        )
        strides[axis] = span * step
        span *= abs(step) * max(shape[axis], 1) + gap
    return Layout(tuple(strides), 0 if is_dense else draw.choice((0, 0, 1)))


def drawn_values(draw, shape, dtype):
    """With ties. Integers cover their whole range, so that sums wrap round."""
    generator = np.random.default_rng(draw.getrandbits(32))
    if dtype.kind == "b":
        return generator.random(shape) < draw.choice((0.001, 0.5, 0.999))
    if dtype.kind in "iu":
        pool = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 999, dtype, True)
    else:
        pool = generator.standard_normal(999).astype(dtype)
    return np.asarray(pool[generator.integers(999, size=shape)])


def placed(values, device, layout):
    """In the device's own arrays, with NaN all round. PyTorch has no negative strides."""
    library = libraries_on(device)[0]
    if library == "torch":
        layout = Layout(tuple(map(abs, layout.strides)), layout.offset)
    return Guarded(values, library, device, layout)


def result_of(function, x, out, *arguments, **options):
    """Fails if the call changes any byte but those of the elements of `out`."""
    assert function(x.array, *arguments, out=out.array, **options) is out.array
    memory = out.download()
    result = out.view(memory).copy()
    out.view(memory)[..., None].view(np.uint8)[...] = NAN_BYTE
    assert (memory == NAN_BYTE).all(), "wrote outside its result"
    assert x is out or np.array_equal(x.download(), x.initial), "changed its input"
    return result


def blank(shape, dtype):
    return np.full((*shape, dtype.itemsize), NAN_BYTE, np.uint8).view(dtype)[..., 0]


def seeded_calls(family, device, count):
    """Yields a generator of random numbers, and a function that picks a variant for a call."""
    if not family.runs_on(device.target):
        pytest.skip(f"needs another device than {device}")
    picked, wanted = [], sweeps.draws(count)
    for seed in range(100 * count):
        draw = random.Random(f"{family.family} {seed}")

        def pick(*arguments, draw=draw, **options):
            names = [name for name in ww.variants(*arguments, **options) if family.parse(name)]
            if names:
                picked.append(draw.choice((names[0], draw.choice(names))))
            return picked[-1] if names else None

        yield draw, pick
        if len(picked) == wanted:
            return
    pytest.fail(f"only {len(picked)} of the seeded calls had a variant of {family.family}")


def assert_sums(result, summed, values):
    """`summed(array)` is the reference. The error may be that of a short chain of additions."""
    wide = values.astype(np.float64).astype(np.longdouble)
    exact, reach = summed(wide), summed(abs(wide))
    number = "float64" if np.float64 in (values.dtype, result.dtype) else "float32"
    slack = 16 * unit_roundoff(number) * reach + unit_roundoff(result.dtype.name) * abs(exact)
    assert result.shape == np.shape(exact)
    assert (
        abs(result.astype(np.float64) - exact) <= slack + 2.0**-25 * (result.itemsize == 2)
    ).all()


def assert_same(result, expected):
    expected = np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if is_float(result.dtype):
        result, expected = result.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(result, expected)
