"""The values that a kernel takes from the host, when they are traced."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import GRID
from tests.support.jax_arrays import assert_close, drawn, jax

IMAGE, FILTER = GRID[0], GRID[0, :2, :3].copy()


def scaled(a, b, c, alpha, beta):
    return ww.gemm(a, b, c, alpha=alpha, beta=beta, trans_b="T")


def test_alpha_and_beta(device):
    a, b, c = drawn(4, 8), drawn(8, 8), drawn(8)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_close(jax.jit(scaled)(a, b, c, 0.5, -2), 0.5 * a @ b.T - 2 * c, 0)
    assert_close(jax.jit(scaled)(a, b, np.nan * c, 0.5, 0), 0.5 * a @ b.T, 0)


@pytest.mark.parametrize("batch", [(), (1,)])
def test_alpha_scales_a_product_that_float16_cannot_hold(device, batch):
    a, b = np.full((4, 8), 256, np.float16), np.full((*batch, 8, 8), 256, np.float16)
    found = jax.jit(scaled, static_argnums=4)(a, b, None, 2**-10, 0)
    assert_close(found, np.full((*batch, 4, 8), 512, np.float16), 0)


@pytest.mark.parametrize("mode, cval", [("constant", 1.5), ("constant", np.nan), ("reflect", 1.5)])
def test_a_filter_and_its_fill_value(device, mode, cval):
    found = jax.jit(ww.correlate, static_argnames="mode")(IMAGE, FILTER, mode=mode, cval=cval)
    assert_close(found, ww.correlate(IMAGE, FILTER, mode=mode, cval=cval, device=device))


def test_a_filter_on_the_host_is_a_constant(device):
    found = jax.jit(lambda image: ww.correlate(image, FILTER.tolist()))(IMAGE)
    assert_close(found, ww.correlate(IMAGE, FILTER, device=device))


def test_a_stencils_weights_for_more_steps_than_one_plan_has(device):
    shift = np.zeros((3, 3), np.float32)
    shift[1, 0] = 1
    found = jax.jit(lambda grid, weights: ww.stencil(grid, weights, 2051, boundary="wrap"))
    assert_close(found(IMAGE, shift), np.roll(IMAGE, 2051, 1), 0)


def test_listed_edges(device):
    edges = np.array([-2, -0.5, 0, 0.1, 3], np.float32)
    assert_close(jax.jit(ww.histogram)(GRID, edges), np.histogram(GRID, edges), 0)
    assert_close(jax.jit(lambda x: ww.histogram(x, edges))(GRID), np.histogram(GRID, edges), 0)


@pytest.mark.parametrize("span", [None, (-1.0, 2.0), (1.0, 1.0)])
def test_a_range_that_is_traced_or_missing(device, span):
    counts, edges = jax.jit(lambda x, span: ww.histogram(x, 7, span))(GRID, span)
    assert_close(edges, np.histogram_bin_edges(GRID, 7, span), 1e-6)
    assert_close(counts, np.histogram(GRID, np.asarray(edges))[0], 0)


def test_float32_edges_hold_the_extremes_of_large_integers(device):
    x = np.array([-(2**30) - 1, 5, 2**30 + 1], np.int32)
    assert jax.jit(lambda x: ww.histogram(x, 3))(x)[0].tolist() == [1, 1, 1]


def test_integers_are_counted_between_float64_edges_whatever_jax_allows(device):
    x, span = 2**30 + np.arange(8, dtype=np.int32), (2**30, 2**30 + 8)
    assert jax.jit(lambda x: ww.histogram(x, 4, span))(x)[0].tolist() == [2] * 4
