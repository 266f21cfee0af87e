import functools

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS, GRID, INT8, WHOLE
from tests.support.jax_arrays import assert_close, drawn, jax, with_arrays_apart

jnp = jax.numpy
# The arrays that are mapped, by their places among a call's arrays, if not just the first.
MAPPED = {"decode_attention": (0, 1, 2), "moe": (0, 3)}
SEQUENTIAL = ("histogram", "correlate", "stencil", "life", "grouped_linear")


def has_loop(function, *arguments):
    return "scan[" in str(jax.make_jaxpr(function)(*arguments))


def with_another(array):
    """A batch of two examples that differ."""
    return jax.tree.map(lambda part: np.stack([part, part[::-1]]), array)


def assert_maps(function, arrays, axes, is_one_call=True, tolerance=1e-5):
    arrays = jax.tree.map(jnp.array, arrays)

    def example(at):
        pairs = zip(arrays, axes, strict=True)
        return [a if n is None else jax.tree.map(lambda p, n=n: p.take(at, n), a) for a, n in pairs]

    mapped = jax.vmap(function, axes)
    assert has_loop(mapped, *arrays) != is_one_call
    expected = jax.tree.map(
        lambda *parts: np.stack(parts), *(function(*example(n)) for n in (0, 1))
    )
    assert_close(jax.jit(mapped)(*arrays), expected, tolerance)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "fused_decode_attention"])
def test_each_operation(device, name):
    function, arrays = with_arrays_apart(*CALLS[name])
    axes = tuple(0 if at in MAPPED.get(name, (0,)) else None for at in range(len(arrays)))
    arrays = [one if n is None else with_another(one) for one, n in zip(arrays, axes, strict=True)]
    tolerance = 2e-3 if name in ("linear", "moe") else 1e-4
    assert_maps(function, arrays, axes, name not in SEQUENTIAL, tolerance)


def test_fused_attention_writes_each_examples_caches(device):
    function, *arrays = CALLS["fused_decode_attention"]

    def step(qkv, keys, values, lengths, rotary):
        refs = jax.new_ref(jnp.array(keys)), jax.new_ref(jnp.array(values))
        return function(qkv, *refs, lengths, rotary), *map(jax.freeze, refs)

    assert_maps(step, [*map(with_another, arrays[:4]), arrays[4]], (0, 0, 0, 0, None))


@pytest.mark.parametrize(
    "shapes, axes, options",
    [
        ([(2, 8), (2, 8)], (0, 0), {}),
        ([(8, 2), (3, 8, 8)], (1, None), {"trans_a": "T"}),
        ([(3, 8, 8), (2, 8)], (None, 0), {"trans_a": "T", "trans_b": "T"}),
        ([(8,), (3, 8, 8), (2, 3, 8)], (None, None, 0), {"beta": 2}),
        ([(2, 3, 8, 8), (8,), (8,)], (0, None, None), {"beta": 2}),
        ([(8,), (8,), (2,)], (None, None, 0), {"beta": 2}),
    ],
)
def test_vectors_and_batches_of_a_gemm(device, shapes, axes, options):
    assert_maps(functools.partial(ww.gemm, **options), [drawn(*one) for one in shapes], axes)


def test_mapped_weights_are_a_batch_of_gemms_unless_there_is_an_epilogue(device):
    arrays = drawn(4, 8), drawn(2, 8, 8)
    assert_maps(ww.linear, arrays, (None, 0))
    assert_maps(functools.partial(ww.linear, activation="relu"), arrays, (None, 0), False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ww.reduce(x, "argmax"),
        lambda x: ww.reduce(x, axis=(-1, 0), keepdims=True),
        lambda x: ww.reduce(x[0, 0]),
        lambda x: ww.scan(x, axis=-2),
        lambda x: ww.transpose(x, (-1, 0)),
        lambda x: ww.stencil(x, np.tril(np.ones((3, 3))), 2),
        lambda x: ww.quantize(x[0], "int8", (4, 16)).scale,
    ],
)
def test_axes_are_those_of_one_example(device, function):
    assert_maps(function, [GRID[:2].transpose(1, 0, 2)], (1,))


def test_a_scale_for_each_whole_example(device):
    def product(values, scale):
        return ww.linear(ww.Quantized(values, scale), INT8.map(jnp.array))

    assert_maps(product, [WHOLE[:2].astype(np.int8), np.array([1, 4], np.float32)], (0, 0))


def test_nested_maps_are_one_call_too(device):
    x, weight = drawn(2, 2, 8), drawn(8, 8)
    nested = jax.vmap(jax.vmap(lambda row: ww.linear(row, weight)), 1, 1)
    assert not has_loop(nested, x)
    assert_close(nested(x), x @ weight.T, 0)
    assert nested(x[:0]).shape == (0, 2, 8)
