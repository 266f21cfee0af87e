import csv
import functools

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CACHE, CALLS, GRID, INT8, LENGTHS, TOKENS
from tests.support.jax_arrays import assert_close, drawn, jax, lowered, with_arrays_apart
from warpwave.jax import routing
from warpwave.runtime import dispatch

jnp = jax.numpy
X, WEIGHT = drawn(4, 8), drawn(8, 8)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "fused_decode_attention"])
def test_each_operation_gives_what_it_gives_for_numpy(device, place, name):
    function, *arguments = CALLS[name]
    traced, arrays = with_arrays_apart(*CALLS[name])
    found = jax.jit(traced)(*arrays)
    assert jax.tree.leaves(found)[0].devices() == {place}
    assert_close(found, function(*arguments, device=device))


def test_fused_attention_writes_to_references(device):
    function, qkv, keys, values, *others = CALLS["fused_decode_attention"]
    caches = [keys.copy(), values.copy()]
    expected = [function(qkv, *caches, *others, device=device), *caches]

    def step(keys, values):
        refs = jax.new_ref(keys), jax.new_ref(values)
        return function(qkv, *refs, *others), *map(jax.freeze, refs)

    given = [jnp.array(keys), jnp.array(values)]
    assert_close(jax.jit(step)(*given), expected)
    assert np.array_equal(given[0], keys)
    refs = list(map(jax.new_ref, given))
    assert_close([function(jnp.array(qkv), *refs, *others), *(ref[...] for ref in refs)], expected)
    with pytest.raises(ValueError, match=r"keys is read-only.*jax.new_ref\(keys\)"):
        jax.jit(function)(qkv, keys, values, *others)


def test_control_flow_and_rematerialisation(device):
    @jax.jit
    def program(x, weights):
        layer = jax.checkpoint(lambda x, weight: (ww.linear(x, weight), None))
        x, _ = jax.lax.scan(layer, x, weights)
        return jax.lax.cond(x[0, 0] > 1e9, lambda: x, lambda: ww.linear(x, weights[0]))

    weights = drawn(3, 8, 8)
    assert_close(program(X, weights), functools.reduce(np.inner, [X, *weights, weights[0]]), 0)


def test_constants_of_either_library_join_traced_arrays(device):
    weight = jnp.array(WEIGHT)
    found = jax.jit(lambda x: ww.linear(x, WEIGHT) + ww.gemm(weight[:4], weight, trans_b="T"))(X)
    assert_close(found, (X + WEIGHT[:4]) @ WEIGHT.T, 0)
    assert_close(jax.jit(lambda: ww.gemm(weight, weight, trans_b="T"))(), WEIGHT @ WEIGHT.T, 0)


def test_a_shape_needs_no_device_and_is_as_wide_as_jax_allows():
    x = jax.ShapeDtypeStruct((2**20, 2**20), np.uint8)
    for has_x64, dtype in enumerate((np.uint32, np.uint64)):
        with jax.enable_x64(bool(has_x64)):
            result = jax.eval_shape(lambda x: ww.reduce(x, axis=0), x)
        assert (result.shape, result.dtype) == ((2**20,), dtype)


def test_empty_arrays(device):
    assert_close(jax.jit(ww.linear)(X[:0], WEIGHT), X[:0])
    assert_close(jax.jit(ww.linear)(X[:, :0], WEIGHT[:, :0]), 0 * X)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: ww.linear(x, x.T), ValueError, "their last sizes differ"),
        (lambda x: ww.linear(x, x.astype(int)), TypeError, "weight has dtype int32"),
        (lambda x: ww.linear(x, [[1.0]]), TypeError, "weight is of type list"),
        (lambda x: ww.linear(x, None), TypeError, "weight=None"),
        (lambda x: ww.linear(x, np.ma.array(X)), TypeError, "weight is a masked array"),
        (lambda x: ww.scan(x, out=x), ValueError, "out is read-only"),
        (lambda x: ww.scan(x, device="cpu"), ValueError, "runs where JAX runs its program"),
        (lambda x: ww.scan(x, variant="vendor"), ValueError, "jax has no scan"),
        (lambda x: ww.scan(x, variant="none"), ValueError, "variant='none' cannot run"),
        (lambda x: ww.rms_norm(x, x[0], x[0, 0]), TypeError, "eps is traced.*make it static"),
        (lambda x: ww.histogram(x, x.argmax()), TypeError, "bins is traced.*static"),
        (lambda x: ww.gemm(x, x.T, beta=x[0, 0]), ValueError, "beta is traced but c=None"),
        (lambda x: ww.gemm(x, x.T, alpha=x[0]), TypeError, r"alpha has shape \(8,\)"),
        (lambda x: ww.gemm(x, x.T, alpha=1j * x[0, 0]), TypeError, "alpha has dtype complex64"),
        (lambda x: ww.explain(ww.scan, x), TypeError, "x is being traced"),
    ],
)
def test_a_bad_call_is_an_ordinary_error(call, error, message):
    with pytest.raises(error, match=message):
        jax.jit(call)(X)


def test_the_chosen_or_named_variant_is_compiled_in(device):
    arrays = jnp.array(X), jnp.array(WEIGHT)
    chosen, other, *_ = ww.variants(ww.linear, *arrays)
    assert chosen in lowered(lambda *arrays: ww.linear(*arrays), *arrays)
    assert other in lowered(functools.partial(ww.linear, variant=other), *arrays)


@pytest.mark.parametrize(
    "call, arrays",
    [
        (lambda x, kernel: ww.linear(x, kernel.T), (X, WEIGHT)),
        (lambda a, b: ww.gemm(a, b, trans_b="T"), (X, WEIGHT)),
        (
            lambda q, cache: ww.decode_attention(q, *[cache.transpose(0, 2, 1, 3)] * 2, LENGTHS),
            (TOKENS, CACHE.transpose(0, 2, 1, 3)),
        ),
        (
            lambda x, w: ww.conv2d(x.transpose(0, 3, 1, 2), w).transpose(0, 2, 3, 1),
            (drawn(2, 5, 6, 3), drawn(4, 3, 2, 2)),
        ),
    ],
)
def test_a_transposed_operand_is_read_where_it_lies(device, call, arrays):
    program = jax.jit(call).lower(*arrays).compile()
    assert " transpose(" not in program.as_text()
    assert " copy(" not in program.as_text() or device.name != "cpu"
    assert_close(program(*arrays), call(*arrays))


def test_a_quantized_is_a_pytree(device):
    x, weights = drawn(4, 64, dtype=np.float16), drawn(2, 64, 64, dtype=np.float16)
    stacked = jax.jit(lambda a: ww.quantize(a, "int4", (1, 32), zero_point=True))(weights)
    assert (stacked.dtype, stacked.shape, stacked.block) == ("int4", (2, 64, 64), (1, 32))
    found = jax.lax.map(lambda q: ww.linear(x, q), stacked)
    layers = [ww.quantize(one, "int4", (1, 32), zero_point=True) for one in weights]
    assert_close(found, np.stack([ww.linear(x, q, device=device) for q in layers]), 2e-3)
    assert jax.tree.map(lambda *parts: jnp.stack(parts), *layers).shape == stacked.shape
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(INT8)]
    assert paths == [".values", ".scale"]


def test_a_recording_sees_a_function_that_was_compiled_before(device, tmp_path):
    program = jax.jit(lambda x: ww.linear(x, WEIGHT))
    program(X)
    with ww.record(tmp_path / "shapes.csv"):
        program(X)
    (row,) = csv.DictReader((tmp_path / "shapes.csv").open())
    assert [row[name] for name in ("M", "N", "K", "recorded_from")] == ["4", "8", "8", "jax"]


def test_an_eager_call_on_a_gpu_is_a_program_that_follows_the_tables(device, monkeypatch):
    monkeypatch.setattr(routing, "_is_nvidia", lambda place: True)
    monkeypatch.setattr(dispatch, "run", None)
    monkeypatch.setattr(dispatch, "observers", [lambda *call: seen.append(call)])
    seen, x, weight = [], jnp.array(X), jnp.array(WEIGHT)
    for look_ups in (1, 2):
        for _ in range(2):
            assert_close(ww.linear(x, weight), X @ WEIGHT.T, 0)
        assert len(seen) == look_ups
        dispatch.forget()
    with jax.disable_jit():
        logits, ids = jax.lax.top_k(GRID, 3)
        assert_close(ww.top_experts(jnp.array(GRID), 3), (jax.nn.softmax(logits), ids))
