"""XLA's stream and its CUDA graphs."""

from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS
from tests.support.jax_arrays import assert_close, drawn, jax, with_arrays_apart
from warpwave.core import Int64, Plan
from warpwave.jax import ffi

jnp = jax.numpy
NO_GRAPHS = {"xla_gpu_enable_command_buffer": ""}
ALL_IN_GRAPHS = {"xla_gpu_graph_min_graph_size": 1}


def watch_streams(monkeypatch, look):
    """Lists what `look` says of the stream as each custom call is about to launch on it."""
    seen, stream_of = [], ffi.Frame.stream

    def stream(frame):
        seen.append(look(found := stream_of(frame)))
        return found

    monkeypatch.setattr(ffi.Frame, "stream", stream)
    return seen


def shifting(x, weight, times):
    for _ in range(times):
        x = ww.linear(ww.linear(x, weight), weight) + 1
    return x


def shift(size):
    return jnp.roll(jnp.eye(size, dtype=jnp.bfloat16), 1, 0)


@pytest.mark.parametrize("is_jitted", [True, False], ids=["jit", "eager"])
def test_no_call_waits_for_the_gpu_or_copies_through_the_host(cuda, monkeypatch, is_jitted):
    from cuda.bindings import driver

    from warpwave.backends.cuda.device import _DELAY

    def program(x, weight):
        x = ww.linear(ww.linear(x, weight), weight)
        return ww.reduce(ww.scan(x, "max", 1), "max", 0)

    def look(stream):
        if not states:  # whatever waited for the stream, as a copy would, would outlast this
            stall((), stream)
        return driver.cuStreamQuery(stream)[0]

    stall = cuda.load(Plan((replace(_DELAY, arguments=(Int64(2 * 10**9),)),)), ())
    run = jax.jit(program, compiler_options=NO_GRAPHS) if is_jitted else program
    x, weight = jnp.array(drawn(16, 1024), jnp.bfloat16), shift(1024)
    expected = np.maximum.accumulate(np.roll(drawn(16, 1024), 2, 1), 1).max(0)
    run(x, weight).block_until_ready()
    states = watch_streams(monkeypatch, look)
    with jax.transfer_guard("disallow_explicit"):
        found = run(x, weight).block_until_ready()
    assert states == [driver.CUresult.CUDA_ERROR_NOT_READY] * 4
    assert np.array_equal(found.astype(np.float32), expected)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "fused_decode_attention"])
def test_each_operation_runs_in_a_graph(cuda, monkeypatch, name):
    from warpwave.backends.cuda.captures import current_capture

    function, *arguments = CALLS[name]
    expected = function(*arguments, device=cuda)
    traced, arrays = with_arrays_apart(*CALLS[name])
    captures = watch_streams(monkeypatch, current_capture)
    program = jax.jit(traced, compiler_options=ALL_IN_GRAPHS)
    for _ in range(3):
        assert_close(program(*arrays), expected)
    assert any(captures)


@pytest.mark.parametrize("options", [NO_GRAPHS, ALL_IN_GRAPHS], ids=["stream", "graph"])
@pytest.mark.parametrize("rows", [1, 16, 512])
def test_pdl_keeps_its_order_among_xlas_kernels_in_loops_and_branches(cuda, rows, options):
    def program(x, weight):
        x = jax.lax.fori_loop(0, 5, lambda _, x: shifting(x, weight, 3), x)
        return jax.lax.cond(x[0, 0] > 0, lambda: shifting(x, weight, 3), lambda: x)

    run, weight, start = jax.jit(program, compiler_options=options), shift(4096), drawn(rows, 4096)
    found = [run(jnp.array(start + n, jnp.bfloat16), weight) for n in range(8)]
    for n, result in enumerate(found):
        assert np.array_equal(result.astype(np.float32), np.roll(start, 36, 1) + n + 18)
