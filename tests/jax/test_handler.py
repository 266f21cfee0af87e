"""What happens between XLA and the kernels."""

import _thread
import ctypes
import functools
import itertools
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import GRID
from tests.support.jax_arrays import assert_close, drawn, jax
from warpwave.core import Tensor
from warpwave.jax import ffi, handler
from warpwave.jax.request import Request
from warpwave.jax.site import Site
from warpwave.ops import GEMM, HISTOGRAM, REDUCE

jnp = jax.numpy
X, WEIGHT = drawn(4, 8), drawn(8, 8)
_names = (f"test_{number}" for number in itertools.count())


def call_of(execute):
    """A function that runs it as the handler of a custom call."""
    ffi.register(name := next(_names), "cpu", execute, False)
    call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct((), np.float32))
    return lambda: call(X, site=b"text").block_until_ready()


def test_an_exception_becomes_an_error_of_the_program():
    with pytest.raises(jax.errors.JaxRuntimeError, match="warpwave: KeyError: b'text'"):
        call_of(lambda frame: {}[frame.text()])()
    with pytest.raises(jax.errors.JaxRuntimeError, match="GPU context is not available"):
        call_of(ffi.Frame.stream)()


def test_ctrl_c_that_is_pending_as_the_handler_starts_becomes_an_error(monkeypatch):
    monkeypatch.setattr(ffi, "_error", lambda api, error: errors.append(error) or 7)
    errors, frame = [], ffi.Frame(api=ctypes.pointer(ffi._Api()))
    ffi.register(next(_names), "cpu", id, False)
    enter = functools.partial(ffi._handlers[-1], ctypes.addressof(frame))
    # No Python code runs between these, as none does while XLA works.
    steps = map(
        functools.partial.__call__, [enter, functools.partial(_thread.interrupt_main), enter, enter]
    )
    assert list(steps) == [None, None, 7, None]
    assert list(map(type, errors)) == [KeyboardInterrupt]


def test_a_request_keeps_its_values_and_their_types_as_text():
    span = np.float64(0.1), np.inf
    for request in (
        Request.of(GEMM, "N", "C", alpha=1 - 2j, beta=-0.0),
        Request.of(HISTOGRAM, bins=np.arange(3, dtype=">i2"), range=span),
    ):
        parsed = Request.parse(request.text)
        np.testing.assert_equal(parsed.values, request.values)
        assert parsed == request and parsed.options == request.options
    assert list(map(type, parsed.values["range"])) == [np.float64, float]
    spellings = (Request.of(REDUCE, "sum", 0, dtype, False) for dtype in ("f4", jnp.float32))
    assert len(set(spellings)) == 1


def run_site(site, x, result, scratch_bytes):
    outputs = [result, *[jax.ShapeDtypeStruct((scratch_bytes,), np.uint8)] * bool(scratch_bytes)]
    return jax.ffi.ffi_call(handler.TARGET, outputs)(*x, site=site.text)[0].block_until_ready()


def test_a_program_for_another_device_takes_a_variant_that_fits_its_scratch(device):
    x = np.ones(2**22, np.float32)
    operands, total = {"x": Tensor.dense(x.shape, "float32")}, jax.ShapeDtypeStruct((), np.float32)
    site = Site(Request.of(REDUCE, "sum", None, None, False), operands, "unknown", 2**20)
    assert run_site(site, [x], total, 2**20) == x.size
    with pytest.raises(jax.errors.JaxRuntimeError, match="compile the program for this device"):
        run_site(replace(site, scratch_bytes=0), [x], total, 0)


def test_an_operand_that_is_not_aligned_gets_another_plan(cpu):
    x, out, scratch = np.ones(4100, np.float32)[1:4097], np.zeros(4, np.float32), np.empty(2**16)
    x[:] = np.arange(x.size) % 7
    operands = {"x": Tensor.dense(x.shape, "float32")}
    site = Site(Request.of(REDUCE, "sum", None, None, False), operands, "unknown", scratch.nbytes)
    addresses = [array.ctypes.data for array in (x, out, scratch)]
    handler.launcher(site.text, "cpu", 0, (4, 0, 0))(addresses, None)
    assert out[0] == x.sum()


def test_xla_flushes_subnormal_numbers_but_the_kernels_do_not(device):
    tiny = np.full(GRID.shape, 1e-42, np.float32)
    assert np.asarray(jax.jit(ww.reduce)(tiny)) == ww.reduce(tiny, device=device) > 0


OTHER_PROCESS = """
import pickle, sys, threading
import numpy as np, warpwave as ww

early = ww.Quantized(np.ones((2, 4), np.int8), np.ones(2, np.float32))
assert "jax" not in sys.modules
import jax

assert len(jax.tree.leaves(early)) == 2
import warpwave.jax
from jax.experimental.serialize_executable import deserialize_and_load
from jax.sharding import PartitionSpec as P

x, weight, saved = pickle.load(sys.stdin.buffer)
expected = x @ weight.T
program = deserialize_and_load(*saved, execution_devices=jax.devices()[:1])
assert np.array_equal(program(x, weight), expected)

for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (kind,))):
        parts = jax.device_put(x, P("rows"))
        by_rows = jax.shard_map(ww.linear, in_specs=(P("rows"), P()), out_specs=P("rows"))
        by_columns = jax.shard_map(ww.linear, in_specs=(P(), P("rows")), out_specs=P(None, "rows"))
        assert np.array_equal(jax.jit(by_rows)(parts, weight), expected)
        assert np.array_equal(jax.jit(by_columns)(x, jax.device_put(weight, P("rows"))), expected)
        assert np.array_equal(jax.jit(ww.linear)(parts, weight), expected)

# It ends while two threads have work queued, and nothing holds the results.
slow = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: ww.linear(x, weight) / 8, x))
slow(x, 1000)
threading.Thread(target=slow, args=(x, 20_000)).start()
"""


def test_another_process_runs_a_saved_program_shards_calls_and_ends_with_work_queued():
    from jax.experimental.serialize_executable import serialize

    saved = serialize(jax.jit(ww.linear).lower(X, WEIGHT).compile())
    done = subprocess.run(
        [sys.executable, "-c", OTHER_PROCESS],
        input=pickle.dumps((X, WEIGHT, saved)),
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0 and b"Exception" not in done.stderr, done.stderr.decode()


def test_an_exported_program(device, place):
    checks = [jax.export.DisabledSafetyCheck.custom_call("warpwave_v1")]
    platforms = ["cpu" if place.platform == "cpu" else "cuda"]
    export = jax.export.export(jax.jit(ww.linear), platforms=platforms, disabled_checks=checks)
    assert_close(export(X, WEIGHT).call(X, WEIGHT), X @ WEIGHT.T, 0)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), np.float32)
    with pytest.raises(TypeError, match="a kernel needs sizes that are known"):
        export(rows, WEIGHT)
