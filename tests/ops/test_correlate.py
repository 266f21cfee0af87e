import functools

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import Guarded, libraries_on
from tests.support.stencil import assert_filtered, drawn_sides
from tests.support.streaming import (
    blank,
    drawn_layout,
    drawn_values,
    each_family,
    placed,
    result_of,
    seeded_calls,
)
from warpwave.arrays import library_of
from warpwave.ops import CORRELATE
from warpwave.ops.stencil.registers import Direct
from warpwave.ops.stencil.staged import Staged

ndimage = pytest.importorskip("scipy.ndimage")

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
PADDING = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}
IMAGE = np.random.default_rng(0).standard_normal((37, 70)).astype(np.float32)


def by_scipy(image, weights, mode="reflect", cval=0.0):
    """SciPy's own "reflect" reads outside an image that is far smaller than the filter."""
    if mode == "constant" or min(image.shape) >= max(weights.shape):
        return ndimage.correlate(image, weights, mode=mode, cval=cval)
    return ndimage.correlate(np.pad(image, 16, PADDING[mode]), weights)[16:-16, 16:-16]


@each_family(CORRELATE)
def test_seeded_calls_match_scipy(device, family):
    for draw, pick in seeded_calls(family, device, 10):
        shape, dtype = drawn_sides(draw, 2), np.dtype(draw.choice("fd"))
        window = draw.choices((1, 2, 3, 3, 4, 7, 31), k=2)
        image, weights = (drawn_values(draw, one, dtype) for one in (shape, window))
        weights[tuple(map(draw.randrange, window))] *= draw.randrange(2)
        image[tuple(map(draw.randrange, shape))] = draw.choice((0, np.nan, np.inf))
        x, out = (
            placed(v, device, drawn_layout(draw, shape)) for v in (image, blank(shape, dtype))
        )
        given = placed(weights, device, drawn_layout(draw, window)).array
        given = draw.choice((given, weights.tolist()))
        options = {"mode": draw.choice(MODES), "cval": draw.randrange(-3, 4) / 2}
        if variant := pick(ww.correlate, x.array, given, **options):
            result = result_of(ww.correlate, x, out, given, variant=variant, **options)
            assert_filtered(result, functools.partial(by_scipy, **options), image, weights)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [264, 387])
def test_the_interior_meets_the_edges(device, mode, width):
    """Large enough for warps and blocks that skip the boundary condition."""
    image = np.random.default_rng(1).standard_normal((23, width)).astype(np.float32)
    image[10, 130] = np.nan
    cases = [((3, 4), Direct(64, 1, 4)), ((4, 7), Staged(2, 4)), ((8, 10), Staged(4, 2))]
    for window, variant in cases:
        weights = np.arange(np.prod(window), dtype=np.float32).reshape(window)
        options = {"mode": mode, "cval": 2}
        result = ww.correlate(image, weights, device=device, variant=variant.name, **options)
        assert_filtered(result, functools.partial(by_scipy, **options), image, weights)


@pytest.mark.parametrize("mode", MODES)
def test_an_image_smaller_than_the_filter(device, mode):
    weights = np.arange(1, 91, dtype=np.float32).reshape(9, 10)
    for image in (IMAGE[:1, :1], IMAGE[:2, :3], IMAGE[:1]):
        result = ww.correlate(image, weights, mode=mode, cval=2, device=device)
        assert_filtered(result, functools.partial(by_scipy, mode=mode, cval=2), image, weights)


def test_a_weight_of_zero_hides_a_nan(device):
    image, weights = IMAGE.copy(), np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    image[20, 30] = np.nan
    result = ww.correlate(image, weights, device=device)
    assert np.isnan(result).sum() == 5
    assert_filtered(result, by_scipy, image, weights)


def test_other_weights_compile_nothing(device):
    ww.correlate(IMAGE, np.ones((3, 4)), mode="constant", device=device)
    compiled, weights = len(device._kernels), np.arange(12.0).reshape(3, 4)
    result = ww.correlate(IMAGE, weights, mode="constant", cval=3, device=device)
    assert len(device._kernels) == compiled
    assert_filtered(result, functools.partial(by_scipy, mode="constant", cval=3), IMAGE, weights)


def test_every_library_and_its_own_routine(device):
    weights = IMAGE[:4, :5].copy()
    for library in libraries_on(device):
        image, beside = (Guarded(v, library, device).array for v in (IMAGE, weights))
        for variant in (None,) if library == "pyopencl" else (None, "vendor"):
            for given in (beside, weights.astype(np.float64)):
                result = ww.correlate(image, given, variant=variant)
                assert type(result) is type(image)
                assert_filtered(library_of(type(image)).to_host(result), by_scipy, IMAGE, weights)


def test_an_empty_image(device):
    assert ww.correlate(IMAGE[:0], np.ones((3, 3)), device=device).shape == (0, 70)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((IMAGE[0], [[1]]), {}, ValueError, r"image has shape \(70,\)"),
        ((IMAGE.astype(np.uint8), [[1]]), {}, TypeError, "image has dtype uint8"),
        ((IMAGE, np.ones((32, 3))), {}, ValueError, r"weights has shape \(32, 3\)"),
        ((IMAGE, np.ones((0, 3))), {}, ValueError, r"weights has shape \(0, 3\)"),
        ((IMAGE, [1, 2, 1]), {}, ValueError, r"weights has shape \(3,\)"),
        ((IMAGE, [[1, 2], [1]]), {}, TypeError, "weights="),
        ((IMAGE, [[1j]]), {}, TypeError, "weights="),
        ((IMAGE, None), {}, TypeError, "weights=None"),
        ((IMAGE, [[1]]), {"mode": "fixed"}, ValueError, "mode='fixed'"),
        ((IMAGE, [[1]]), {"cval": "0"}, TypeError, "cval='0'"),
        ((IMAGE, [[1]]), {"out": IMAGE}, ValueError, "out overlaps image"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, words):
    with pytest.raises(error, match=words):
        ww.correlate(*arguments, **options)
