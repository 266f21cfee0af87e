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
from warpwave.ops import STENCIL
from warpwave.ops.stencil.registers import Direct, March
from warpwave.ops.stencil.staged import Staged

ndimage = pytest.importorskip("scipy.ndimage")

BOUNDARIES = ("fixed", "wrap", "zero")
GRID = np.random.default_rng(0).standard_normal((21, 37, 70)).astype(np.float32)
SEVEN_POINTS = ndimage.generate_binary_structure(3, 1) * np.arange(1.0, 28).reshape(3, 3, 3) / 64


def by_scipy(grid, weights, steps=1, boundary="fixed"):
    inside = np.zeros(grid.shape, bool)
    inside[tuple(slice(side // 2, -(side // 2) or None) for side in weights.shape)] = True
    for _ in range(steps):
        after = ndimage.correlate(grid, weights, mode="wrap" if boundary == "wrap" else "constant")
        grid = np.where(inside, after, grid) if boundary == "fixed" else after
    return grid


def assert_stepped(result, grid, weights, steps=1, boundary="fixed"):
    reference = functools.partial(by_scipy, steps=steps, boundary=boundary)
    assert_filtered(result, reference, grid, weights, steps)


@each_family(STENCIL)
def test_seeded_calls_match_scipy(device, family):
    for draw, pick in seeded_calls(family, device, 12):
        shape, dtype = drawn_sides(draw, draw.choice((2, 3))), np.dtype(draw.choice("fd"))
        window = draw.choices((1, 3, 3, 3, 5, 9), k=len(shape))
        grid, weights = (drawn_values(draw, one, dtype) for one in (shape, window))
        weights *= drawn_values(draw, window, dtype) > draw.choice((-9, 0, 1))
        grid[tuple(map(draw.randrange, shape))] = draw.choice((0, np.nan))
        x, out = (placed(v, device, drawn_layout(draw, shape)) for v in (grid, blank(shape, dtype)))
        steps, boundary = draw.choice((0, 1, 2, 3, 7)), draw.choice(BOUNDARIES)
        if variant := pick(ww.stencil, x.array, weights, steps, boundary=boundary):
            result = result_of(
                ww.stencil, x, out, weights, steps, boundary=boundary, variant=variant
            )
            assert_stepped(result, grid, weights, steps, boundary)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_temporal_blocking(device, boundary):
    cases = [
        (GRID, SEVEN_POINTS, March(16, 16, 2, 3, 1, 16)),
        (GRID[:2, :3, :5], SEVEN_POINTS, March(16, 16, 2, 3, 1, 16)),
        (GRID.reshape(70, -1), SEVEN_POINTS[1], March(64, 1, 1, 4, 2, 32)),
    ]
    for grid, weights, variant in cases:
        result = ww.stencil(
            grid, weights, 7, boundary=boundary, device=device, variant=variant.name
        )
        assert_stepped(result, grid, weights, 7, boundary)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_interior_meets_the_edges(device, boundary):
    """Large enough for warps and blocks that skip the boundary condition."""
    values = GRID.ravel()
    cases = [
        (values[: 6 * 5 * 264].reshape(6, 5, 264), SEVEN_POINTS, Direct(32, 2, 2)),
        (values[: 23 * 264].reshape(23, 264), SEVEN_POINTS[1], Staged(2, 4)),
        (values[: 23 * 387].reshape(23, 387), GRID[0, :5, :3], Staged(4, 2)),
    ]
    for grid, weights, variant in cases:
        result = ww.stencil(grid, weights, boundary=boundary, device=device, variant=variant.name)
        assert_stepped(result, grid, weights, boundary=boundary)


def test_other_weights_of_one_pattern_compile_nothing(device):
    ww.stencil(GRID, SEVEN_POINTS, device=device)
    compiled, weights = len(device._kernels), SEVEN_POINTS**2
    assert_stepped(ww.stencil(GRID, weights, device=device), GRID, weights)
    assert len(device._kernels) == compiled


@pytest.mark.parametrize("steps", [1025, 2048, 2050, 3100])
def test_more_steps_than_one_plan_has(device, steps):
    grid, shift = GRID[0, :3, :11], np.array([[1, 0, 0]])
    result = ww.stencil(grid, shift, steps, boundary="wrap", device=device)
    np.testing.assert_array_equal(result, np.roll(grid, steps, 1))


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_every_library_and_its_own_routine(device, boundary):
    for library in libraries_on(device):
        for values, weights in ((GRID, SEVEN_POINTS), (GRID[0], SEVEN_POINTS[1])):
            grid = Guarded(values, library, device).array
            for variant in (None,) if library == "pyopencl" else (None, "vendor"):
                result = ww.stencil(grid, weights, 2, boundary=boundary, variant=variant)
                assert type(result) is type(grid)
                assert_stepped(library_of(type(grid)).to_host(result), values, weights, 2, boundary)


def test_an_empty_grid(device):
    assert ww.stencil(GRID[:, :0], SEVEN_POINTS, 3, device=device).shape == (21, 0, 70)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((GRID[0, 0], [1]), {}, ValueError, r"grid has shape \(70,\)"),
        ((GRID.astype(np.float16), SEVEN_POINTS), {}, TypeError, "grid has dtype float16"),
        ((GRID, np.ones((3, 3))), {}, ValueError, r"weights has shape \(3, 3\)"),
        ((GRID, np.ones((3, 2, 3))), {}, ValueError, "expected odd sides"),
        ((GRID, np.ones((3, 11, 3))), {}, ValueError, "up to 9"),
        ((GRID, SEVEN_POINTS, -1), {}, ValueError, "steps=-1"),
        ((GRID, SEVEN_POINTS, 2.0), {}, TypeError, "steps=2.0"),
        ((GRID, SEVEN_POINTS), {"boundary": "reflect"}, ValueError, "boundary='reflect'"),
        ((GRID, SEVEN_POINTS, 5000), {"out": GRID}, ValueError, "out overlaps grid"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, words):
    with pytest.raises(error, match=words):
        ww.stencil(*arguments, **options)
