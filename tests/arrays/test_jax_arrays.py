import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS, GRID, converted, first_result, leading_array
from tests.support.jax_arrays import jax, place_of

BYTES = (50 * abs(GRID)).astype(np.uint8)


@pytest.fixture
def put(device):
    place = place_of(device)
    return lambda value: jax.device_put(value, place) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("name", CALLS)
def test_each_operation_gives_what_it_gives_for_numpy(device, put, name):
    function, *arguments = CALLS[name]
    arrays = converted(name, put)[1:]
    if name == "fused_decode_attention":  # which writes to its caches
        with pytest.raises(ValueError, match="keys is read-only"):
            function(*arrays)
        return
    results = [first_result(function(*arrays)) for _ in range(2)]
    assert results[0].unsafe_buffer_pointer() != results[1].unsafe_buffer_pointer()
    expected = first_result(function(*arguments, device=device))
    for result in results:
        assert isinstance(result, jax.Array)
        assert result.devices() == leading_array(arrays[0]).devices()
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("has_x64", [False, True])
def test_results_are_as_wide_as_those_of_jax(put, has_x64):
    with jax.enable_x64(has_x64):
        x = put(BYTES)
        pairs = [(ww.reduce(x), x.sum()), (ww.reduce(x, "argmax"), x.argmax())]
        pairs.append((ww.scan(x), x.cumsum(dtype=x.sum().dtype)))
        for ours, theirs in pairs:
            assert ours.dtype == theirs.dtype
            assert (ours == theirs).all()
        counts, edges = ww.histogram(x, 7)
        assert counts.itemsize == edges.itemsize == (8 if has_x64 else 4)
        assert counts.tolist() == np.histogram(BYTES, 7)[0].tolist()
        np.testing.assert_allclose(edges, np.histogram(BYTES, 7)[1], 1e-6)


def test_more_steps_than_one_plan_has(device, put):
    weights = np.full((3, 3), 1 / 9)
    expected = ww.stencil(GRID[0], weights, 1030, device=device)
    np.testing.assert_allclose(ww.stencil(put(GRID[0]), weights, 1030), expected, 1e-5, 1e-5)


def test_a_result_that_is_still_being_computed_is_waited_for(put):
    x = put(np.ones((1024, 1024), np.float32))
    assert ww.reduce(x @ x @ x, "min") == 1024**2


def test_an_empty_array(put):
    assert ww.reduce(put(GRID[:0])) == 0
    assert ww.transpose(put(GRID[:0])).shape == (40, 20, 0)


def test_writing_and_deleted_arrays_are_refused(put):
    x = put(GRID)
    with pytest.raises(ValueError, match="out is read-only"):
        ww.scan(x, axis=0, out=x + 1)
    ww.reduce(x)
    x.delete()
    with pytest.raises(ValueError, match="x has been deleted"):
        ww.reduce(x)


@pytest.mark.parametrize("format", ["fp8", "int4"])
def test_quantised_arrays_stay_in_jax(device, put, format):
    def through(x, **placing):
        q = ww.quantize(x[0], format, zero_point=format == "int4", **placing)
        operand = ww.quantize(x, format, **placing) if format == "fp8" else x
        return q.scale, ww.dequantize(q, **placing), ww.linear(operand, q, **placing)

    x = GRID.astype(jax.numpy.bfloat16)
    for found, expected in zip(through(put(x)), through(x, device=device), strict=True):
        assert isinstance(found, jax.Array) and found.dtype == expected.dtype
        assert np.array_equal(found, expected)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_types_that_xla_packs_or_hides_are_refused(put, transform):
    packed = put(np.ones((4, 4), jax.numpy.int4))
    for array in (packed, jax.device_put(jax.random.key(0), packed.sharding)):
        with pytest.raises(TypeError, match="expected numbers of at least 8 bits"):
            transform(ww.transpose)(array)
