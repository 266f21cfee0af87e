"""What the tests of JAX share."""

import numpy as np
import pytest

import warpwave as ww

jax = pytest.importorskip("jax")


def place_of(device):
    if device.name != "cpu" and device.target.api != "cuda":
        pytest.skip(f"JAX has no arrays on {device}")
    try:
        return jax.devices(device.target.api if device.name != "cpu" else "cpu")[0]
    except RuntimeError:
        pytest.skip("needs JAX for CUDA")


def with_arrays_apart(function, *arguments):
    """A function of only the arguments that are arrays, and those."""
    places = [at for at, one in enumerate(arguments) if isinstance(one, np.ndarray | ww.Quantized)]

    def of_arrays(*arrays):
        given = dict(zip(places, arrays, strict=True))
        return function(*(given.get(at, one) for at, one in enumerate(arguments)))

    return of_arrays, [arguments[at] for at in places]


def assert_close(found, expected, tolerance=1e-5):
    """Pytrees, of which `expected` may be wider than JAX allows."""
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array) and ours.shape == theirs.shape
        assert ours.dtype == jax.dtypes.canonicalize_dtype(theirs.dtype)
        wide = [np.asarray(one).astype(np.complex128) for one in (ours, theirs)]
        np.testing.assert_allclose(*wide, tolerance, tolerance)


def drawn(*shape, dtype=np.float32):
    """Small whole numbers, whose sums no order rounds."""
    return np.random.default_rng([0, *shape]).integers(-3, 4, shape).astype(dtype)


def lowered(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text()
