"""JAX's derivatives of every operation that has them, against float64."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads

import warpwave as ww
from tests.support import gradients as cases
from tests.support.gradients import TYPICAL, assert_near, case, random
from tests.support.jax_arrays import place_of

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
typical = pytest.mark.parametrize("call", TYPICAL, ids=lambda call: call.operation)
OF = {call.operation: call for call in TYPICAL}


@pytest.fixture(autouse=True)
def _on_the_device(device):
    with jax.default_device(place_of(device)):
        yield


def arrays_of(values, dtype="float32"):
    return [jnp.asarray(np.asarray(one).astype(jnp.dtype(dtype))) for one in values]


def check(call, dtype, function=None):
    """Reverse and forward mode."""

    @jax.jit
    def both(arrays, tangents, seed):
        grads = jax.vjp(function or call, *arrays)[1](seed)
        return grads, jax.jvp(function or call, arrays, tangents)[1]

    is_complex, eps = dtype.startswith("complex"), float(jnp.finfo(dtype).eps)
    values = call.values(is_complex)
    tangents = [random(one.shape, 10 + at, is_complex) for at, one in enumerate(values)]
    points = (tuple(map(torch.tensor, one)) for one in (values, tangents))
    expected = torch.autograd.functional.jvp(call.exact, *points)[1].numpy(force=True)
    seed = random(expected.shape, 9, is_complex)
    arrays = arrays_of(values, dtype)
    (given,) = arrays_of([seed], jax.eval_shape(call, *arrays).dtype)
    grads, tangent = both(arrays, arrays_of(tangents, dtype), given)
    roundoff = eps if dtype.endswith("float16") else 32 * eps
    assert_near(np.asarray(tangent).astype(seed.dtype), expected, 2 * roundoff)
    # JAX's gradient is the conjugate of PyTorch's.
    for one, exact in zip(grads, call.gradients(values, np.conj(seed)), strict=True):
        assert one.dtype == dtype
        assert_near(np.asarray(one).astype(seed.dtype), exact.conj(), roundoff)


@pytest.mark.parametrize("call", [*TYPICAL, cases.CONVOLUTIONS[0], cases.GEMMS[-1]], ids=str)
def test_both_modes(call):
    check(call, "complex64" if call in cases.GEMMS else "float32")


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [*cases.LINEARS, *cases.GEMMS, *cases.CONVOLUTIONS, *cases.CORRELATIONS, *cases.PRIMITIVES],
    ids=str,
)
def test_every_argument(call):
    check(call, "complex64" if call in cases.GEMMS else "float32")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("call", cases.LONG_SUMS, ids=str)
def test_a_16_bit_gradient_is_rounded_once(call, dtype):
    check(call, dtype)


@pytest.mark.slow
@typical
def test_finite_differences_to_second_order(call):
    dtype, step, slack = (
        ("float32", 2**-8, 1e-3) if call is OF["conv2d"] else ("float64", 1e-5, 1e-6)
    )
    with jax.enable_x64():
        arrays = arrays_of(call.values(), dtype)
        check_grads(jax.jit(lambda *a: call(*a)), arrays, 2, atol=slack, rtol=slack, eps=step)


@pytest.mark.parametrize("call", cases.slow_but("matmul", "rms_norm"))
def test_hessians_and_gradients_of_each_example(call):
    def transforms(function, arrays, vmap, grad, hessian, stack):
        def loss(*arrays):
            return (function(*arrays) ** 2).sum()

        batch, rest = stack([arrays[0], 1 - arrays[0]]), arrays[1:]
        each = vmap(grad(loss, tuple(range(len(arrays)))), (0, *[None] * len(rest)))
        return *each(batch, *rest), hessian(loss)(*arrays)

    theirs = torch.vmap, torch.func.grad, torch.func.hessian, torch.stack
    expected = transforms(call.exact, list(map(torch.tensor, call.values())), *theirs)
    ours = jax.vmap, jax.grad, jax.hessian, jnp.stack
    found = jax.jit(lambda arrays: transforms(call, arrays, *ours))(arrays_of(call.values()))
    for one, exact in zip(found, expected, strict=True):
        assert_near(np.asarray(one), exact.numpy(), 1e-5)


def test_without_jit_and_inside_checkpoint_and_scan():
    call, step = OF["matmul"], jax.checkpoint(lambda x, b: (ww.matmul(x, b), None))
    with jax.disable_jit():
        check(call, "float32")
    check(call, "float32", lambda a, b: jax.lax.scan(step, a, b[None])[0])


def test_a_backward_pass_runs_our_operations_and_no_others():
    call = OF["linear"]
    arrays = arrays_of(call.values())
    backward = jax.vjp(call, *arrays)[1]
    text = str(jax.make_jaxpr(backward)(jnp.ones((3, 2))))
    assert text.count("request=linear(") == 2 and "dot_general" not in text


SHARDED = """
import jax, numpy as np, warpwave as ww
from jax.sharding import PartitionSpec as P

def slopes(linear):
    return jax.jit(jax.grad(lambda *arrays: (linear(*arrays) ** 2).sum(), (0, 1, 2)))

arrays = [np.random.default_rng(0).random(shape, "float32") for shape in ((6, 4), (4, 4), 4)]
expected = slopes(lambda x, weight, bias: x @ weight.T + bias)(*arrays)
with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))):
    parts = jax.device_put(arrays, [P("rows"), P(), P()])
    by_rows = jax.shard_map(ww.linear, in_specs=(P("rows"), P(), P()), out_specs=P("rows"))
    for function in (by_rows, ww.linear):
        for found, wanted in zip(slopes(function)(*parts), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-5)
"""


def test_sharded_arrays(cpu, device):
    if device is not cpu:
        pytest.skip("divides the CPU in two")
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | settings, check=True)


def test_traced_numbers_have_gradients():
    def slope(function, *arrays):
        return jax.jit(jax.grad(lambda number: function(number, *arrays).sum()))(0.5)

    a, b, c = values = OF["gemm"].values()
    found = slope(lambda n, *t: ww.gemm(*t, alpha=n, beta=3 * n, trans_a="T"), *arrays_of(values))
    assert found == pytest.approx((a.T @ b + 3 * c).sum())
    values = OF["correlate"].values()
    found = slope(lambda n, *t: ww.correlate(*t, mode="constant", cval=n), *arrays_of(values))
    framed = case("correlate", image=[], weights=[], mode="constant", cval=1)
    assert found == pytest.approx(
        framed.exact(torch.zeros(7, 6).double(), torch.tensor(values[1])).sum()
    )


def test_a_filter_on_the_host():
    call = OF["correlate"]
    image, weights = call.values()
    found = jax.jit(jax.grad(lambda x: call(x, weights.tolist()).sum()))(*arrays_of([image]))
    assert_near(np.asarray(found), call.gradients((image, weights), np.ones_like(image))[0], 1e-6)


@pytest.mark.parametrize(
    ("function", "refusal"),
    [
        (lambda x: ww.reduce(x, "max"), "x is being differentiated, but reduce .* op='max'"),
        (lambda x: ww.reduce(x, "argmin"), "reduce has no gradient for op='argmin'"),
        (lambda x: ww.scan(x, "min"), "scan has no gradient for op='min'"),
        (lambda x: ww.scan(x, dtype="int32"), "scan has no gradient for a result of integers"),
        (lambda x: ww.stencil(x, np.ones((3, 3))), "grid is being differentiated"),
        (lambda x: ww.stencil(jnp.ones((4, 4)), x), "weights is being differentiated"),
        (lambda x: ww.histogram(x, 4, (0, 1))[0], "histogram has no gradient"),
        (lambda x: ww.histogram(x, 4)[1], "x is being differentiated"),
        (lambda x: ww.top_experts(x, 2)[1], "top_experts has no gradient"),
        (lambda x: ww.quantize(x, "int8").scale, "quantize has no gradient"),
    ],
)
def test_what_has_no_gradient_is_refused(function, refusal):
    def total(x):
        return function(x).sum().astype("float32")

    x = jax.ShapeDtypeStruct((3, 3), "float32")
    for transform in (jax.grad, jax.jacfwd, lambda f: jax.grad(jax.jit(f))):
        with pytest.raises(ValueError, match=refusal):
            jax.eval_shape(transform(total), x)
    assert jax.eval_shape(jax.grad(lambda x: total(jax.lax.stop_gradient(x))), x).shape == x.shape


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ww.matmul(x, x),
        lambda x: ww.linear(x, jnp.ones((3, 3)), activation="relu"),
        functools.partial(ww.scan, op="max", axis=0),
    ],
)
def test_only_a_linear_call_has_a_transpose(function):
    x = jnp.ones((3, 3))
    with pytest.raises(ValueError, match="is not linear in"):
        jax.linear_transpose(function, x)(x)
