"""`ww.linear` inside PyTorch: autograd, autocast, the operator and tensor subclasses."""

import functools
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import warpwave as ww
import warpwave.torch
from tests.support.pytorch import assert_rounded, exact, operands
from tests.support.pytorch import place as place
from warpwave.ops.gemm.epilogue import ACTIVATIONS
from warpwave.runtime import dispatch
from warpwave.torch import fast_path
from warpwave.torch.operators import OPERATORS


def gradients(function, inputs, seed):
    return torch.autograd.grad(function(*inputs), [t for t in inputs if t.requires_grad], seed)


def assert_gradients(inputs, out_dtype=None, wrap=lambda function: function, **options):
    @wrap
    def ours(x, weight, bias=None, residual=None):
        return ww.linear(x, weight, bias, residual=residual, out_dtype=out_dtype, **options)

    seed = torch.randn_like(ours(*inputs))
    wide = [t.detach().double().requires_grad_(t.requires_grad) for t in inputs]
    expected = gradients(lambda *t: exact(*t, **options), wide, seed.double())
    types = [t.dtype for t in inputs if t.requires_grad]
    for found, wanted, dtype in zip(gradients(ours, inputs, seed), expected, types, strict=True):
        assert found.dtype == dtype
        slack = torch.finfo(found.dtype).eps * wanted.abs().max().item()
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=slack)


@pytest.mark.parametrize("out_dtype", [None, torch.float32])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_match_float64(place, activation, out_dtype):
    assert_gradients(operands(place, (2, 4), grad=True), out_dtype, activation=activation)


@pytest.mark.parametrize(
    ("activation", "gated"), [("relu", False), *((name, True) for name in ACTIVATIONS)]
)
def test_gradients_through_a_gate_and_a_residual(place, activation, gated):
    residual = torch.randn(2, 4, 12 if gated else 24, device=place, requires_grad=True)
    inputs = [*operands(place, (2, 4), grad=True), residual]
    assert_gradients(inputs, activation=activation, gated=gated)
    assert_gradients([*(t.detach() for t in inputs[:3]), residual], gated=gated)


def test_compiled_gradients_through_a_gate_and_a_residual(place):
    torch.compiler.reset()
    inputs = [*operands(place, grad=True), torch.randn(5, 12, device=place, requires_grad=True)]
    compiled = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    assert_gradients(inputs, wrap=compiled, activation="silu", gated=True)


def test_the_residual_is_not_saved_for_the_backward_pass(place):
    x, weight, _ = operands(place, grad=True)
    residual = x.new_ones(5, 24)
    result = ww.linear(x, weight, residual=residual)
    residual.zero_()
    result.sum().backward()
    assert_rounded(x.grad, weight.double().sum(0).expand_as(x))


def test_gradients_of_unusual_operands(place):
    x, weight, bias = operands(place, grad=True)
    assert_gradients([x, weight])
    assert_gradients([x.detach(), weight.detach(), bias])
    assert_gradients([x[0], weight, bias[0]])
    assert_gradients([x, weight[0]])


def test_no_rows_give_zero_gradients(place):
    x, weight, bias = operands(place, (0,), grad=True)
    ww.linear(x, weight, bias).sum().backward()
    assert x.grad.shape == x.shape
    assert not weight.grad.any() and not bias.grad.any()


def test_second_derivatives(place):
    def penalty_gradient(function, x, weight):
        (slope,) = torch.autograd.grad(function(x, weight).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weight)[0].double()

    x, weight, _ = operands(place, grad=True)
    found = penalty_gradient(lambda *t: ww.linear(*t, activation="silu"), x, weight)
    expected = penalty_gradient(lambda *t: exact(*t, activation="silu"), x, weight)
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_backward_runs_our_own_products(place, tmp_path):
    x, weight, _ = operands(place, grad=True)
    result = ww.linear(x, weight)
    with ww.record(tmp_path / "shapes.csv"):
        result.backward(torch.ones_like(result))
    rows = (tmp_path / "shapes.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1:4] for row in rows] == [["5", "32", "24"], ["24", "32", "5"]]


def test_a_warm_call_still_gets_its_gradient(place):
    x, weight, _ = operands(place, grad=True)
    with torch.no_grad():
        assert not ww.linear(x, weight).requires_grad
    assert not ww.linear(x.detach(), weight.detach()).requires_grad
    assert ww.linear(x, weight).requires_grad


def test_out_refuses_gradients(place):
    x, weight, _ = operands(place, grad=True)
    out = x.new_empty(5, 24)
    with pytest.raises(ValueError, match="out= has no gradient"):
        ww.linear(x, weight, out=out)
    with torch.no_grad():
        assert ww.linear(x, weight, out=out) is out
    with pytest.raises(ValueError, match="out= has no gradient"):
        ww.linear(x.detach(), weight.detach(), out=out.requires_grad_())


def test_autograd_notices_a_write_through_out(place):
    x, weight, _ = operands(place)
    out = x.new_ones(5, 24)
    loss = (out * torch.ones_like(out, requires_grad=True)).sum()
    ww.linear(x, weight, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(place):
    with torch.inference_mode():
        x, weight, _ = operands(place)
        result = ww.linear(x, weight)
        assert result.is_inference()
        assert torch.equal(ww.linear(x, weight, out=torch.empty_like(result)), result)


def test_a_forward_mode_tangent_is_refused(place):
    x, weight, _ = operands(place)
    ww.linear(x, weight)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        ww.linear(forward_ad.make_dual(x, torch.ones_like(x)), weight)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("grad", [False, True])
def test_autocast_casts_as_for_torch(place, dtype, grad):
    x, weight, bias = operands(place, dtype=torch.float32, grad=grad)
    x, weight = x.bfloat16(), torch.nn.Parameter(weight, grad)
    with torch.autocast(place.type, dtype):
        result = ww.linear(x, weight, bias)
        assert result.dtype == F.linear(x, weight, bias).dtype
    assert_rounded(result, exact(*(t.to(dtype) for t in (x, weight, bias))))
    if grad:
        result.sum().backward()
        expected = x.to(dtype).float().sum(0).expand_as(weight)
        torch.testing.assert_close(weight.grad, expected, rtol=2**-7, atol=1e-3)


def test_autocast_leaves_a_float32_residual_unrounded(place):
    x, weight, _ = operands(place, dtype=torch.float32)
    stream = 1000 + torch.rand(5, 24, device=place)
    expected = exact(x.bfloat16(), weight.bfloat16(), None, stream)
    with torch.autocast(place.type, torch.bfloat16):
        assert ww.linear(x, weight, residual=stream, out_dtype="float32", out=stream) is stream
    torch.testing.assert_close(stream.double(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_warm_call_may_update_its_residual_but_not_overlap_it(place, compiled):
    def update(x, weight, residual, out):
        return ww.linear(x, weight, residual=residual, out=out)

    x, weight, _ = operands(place)
    memory = torch.randn(6, 24, device=place).bfloat16()
    torch.compiler.reset()
    call = torch.compile(update, backend="aot_eager", fullgraph=True) if compiled else update
    for _ in range(2):
        stream = memory[:5]
        expected = exact(x, weight, None, stream)
        call(x, weight, stream, stream)
        assert_rounded(stream, expected)
    with pytest.raises(ValueError, match="residual"):
        update(x, weight, memory[1:], memory[:5])


def test_autocast_leaves_float64_and_the_vendors_float32_alone(place):
    x, weight, bias = operands(place)
    with torch.autocast(place.type, torch.bfloat16):
        result = ww.linear(x, weight, bias, out_dtype=torch.float32, variant="vendor")
        with pytest.raises(TypeError, match="x has dtype float64"):
            ww.linear(x.double(), weight)
    assert_rounded(result, exact(x, weight, bias))


@pytest.mark.parametrize(
    ("with_bias", "activation", "out_dtype"),
    [(False, None, None), (True, "relu", None), (True, "gelu", torch.float32)],
)
def test_opcheck(place, with_bias, activation, out_dtype):
    x, weight, bias = operands(place, (2, 4), grad=True)
    arguments = (x, weight, bias if with_bias else None, activation, out_dtype)
    verdicts = torch.library.opcheck(torch.ops.warpwave.linear, arguments)
    assert set(verdicts.values()) == {"SUCCESS"}


def test_the_plain_call_goes_round_the_dispatcher(place):
    x, weight, _ = operands(place)
    schema = OPERATORS["linear"].schema  # which decodes whatever the dispatcher passes on
    with mock.patch.object(schema, "decode", wraps=schema.decode) as decode:
        ww.linear(x, weight)
        with torch.autograd.profiler.profile():
            ww.linear(x, weight)
        assert not decode.called
        torch.ops.warpwave.linear(x, weight)
        assert decode.called


def test_meta_and_fake_tensors_give_the_shape():
    result = ww.linear(*operands("meta", (2, 3)), out_dtype="float32")
    assert (result.shape, result.dtype, result.is_meta) == ((2, 3, 24), torch.float32, True)
    with FakeTensorMode() as mode:
        result = ww.linear(*operands("cpu"))
    assert (result.shape, result.fake_mode) == ((5, 24), mode)


def test_tracers_and_vmap_see_the_operator(place):
    x, weight, _ = operands(place, (2, 4))
    traced = make_fx(lambda x, weight: ww.linear(x, weight))(x, weight)
    assert_rounded(traced(2 * x, weight), exact(2 * x, weight))
    assert_rounded(torch.vmap(lambda row: ww.linear(row, weight))(x), exact(x, weight))


def test_a_subclass_stays_one(place):
    class Tagged(torch.Tensor):
        pass

    x, weight, _ = operands(place)
    result = ww.linear(x.as_subclass(Tagged), weight)
    assert type(result) is Tagged
    assert_rounded(result, exact(x, weight))


def test_a_warm_call_notices_every_difference(place):
    x, weight, bias = operands(place, n=32)
    shifted = torch.cat([bias[:1], x.flatten()])[1:].view_as(x)
    for inputs in [
        (x, weight, bias),
        (x, weight),
        (x, weight.t()),
        (x.half(), weight.half()),
        (shifted, weight),
        (x, weight, shifted[0]),
        (x, weight, bias[:1]),
        (weight, weight),
    ] * 2:
        assert_rounded(ww.linear(*inputs), exact(*inputs))
    with torch.autocast(place.type, torch.float16):
        assert ww.linear(x, weight).dtype == torch.float16
    assert "warpwave" in make_fx(lambda x, weight: ww.linear(x, weight))(x, weight).code
    with pytest.raises(TypeError, match="lazily negated"):
        ww.linear(torch._neg_view(x), weight)
    with pytest.raises(ValueError, match="weight is on the device meta"):
        ww.linear(x, weight.to("meta"))
    with pytest.raises(TypeError, match="weight is a numpy array"):
        ww.linear(x, weight.cpu().float().numpy())


def test_a_warm_call_keeps_no_tensor_alive(place):
    tensors = operands(place)
    tensors.append(ww.linear(*tensors))
    references = list(map(weakref.ref, tensors))
    tensors.clear()
    assert [reference() for reference in references] == [None] * 4


def test_a_repeated_call_takes_the_shortcut(place, monkeypatch):
    inputs = operands(place)
    expected = ww.linear(*inputs)
    monkeypatch.delattr(dispatch, "launcher_for")
    assert torch.equal(ww.linear(*(t.clone() for t in inputs)), expected)


@pytest.mark.parametrize("route", ["plain", "gradient", "meta"])
def test_errors_are_the_same_on_every_route(place, route):
    x, weight, bias = operands("meta" if route == "meta" else place, grad=route == "gradient")
    elsewhere = operands("cpu" if route == "meta" else "meta")[1]
    for error, message, arguments, options in [
        (TypeError, "weight has dtype float16 but x has dtype bfloat16", (x, weight.half()), {}),
        (TypeError, "x has dtype int32", (x.int(), weight.int()), {}),
        (TypeError, "weight is of type list", (x, [1.0]), {}),
        (TypeError, "weight=None", (x, None), {}),
        (ValueError, "their last sizes differ", (x, weight.t()), {}),
        (ValueError, r"bias has shape \(3,\)", (x, weight, bias[:3]), {}),
        (ValueError, "weight is on .*(cpu|meta)", (x, elsewhere), {}),
        (ValueError, "activation='tanh'", (x, weight), {"activation": "tanh"}),
        (TypeError, "out_dtype='wide'", (x, weight), {"out_dtype": "wide"}),
    ]:
        with pytest.raises(error, match=message):
            ww.linear(*arguments, **options)


def test_a_tensor_that_is_given_twice_keeps_the_fast_path(place, monkeypatch):
    x, weight, _ = operands(place)
    first, second, third = (torch.ones(5, 24, device=place, dtype=x.dtype) for _ in range(3))
    expected = ww.linear(x, weight, residual=first, out=first)
    with monkeypatch.context() as patch:
        patch.setattr(fast_path, "call", lambda *_: pytest.fail("took the slow path"))
        assert torch.equal(ww.linear(x, weight, residual=second, out=second), expected)
    assert torch.equal(ww.linear(x, weight, residual=third, out=second), expected)


@pytest.mark.parametrize("gated", [False, True])
def test_the_gradients_of_rms_norm(place, gated):
    tensors = operands(place, (2, 3), 4, 6, torch.float64, grad=True)[:2]
    norm = torch.randn(6, device=place, dtype=torch.float64, requires_grad=True)

    def both(x, weight, norm):
        fused = ww.linear(x, weight, activation="silu", gated=gated, rms_weight=norm, rms_eps=0.1)
        return fused, ww.rms_norm(x, norm, 0.1)

    assert torch.autograd.gradcheck(both, (*tensors, norm))


def test_a_float32_x_gets_a_float32_gradient(place):
    x, weight, _ = operands(place, grad=True)
    x, norm = x.detach().float().requires_grad_(), weight[0].detach().requires_grad_()
    found = torch.autograd.grad(ww.linear(x, weight, rms_weight=norm).sum(), (x, weight, norm))
    normalized = torch.rms_norm(x.double(), norm.shape, norm.double(), 1e-6)
    expected = torch.autograd.grad(exact(normalized, weight).sum(), (x, weight, norm))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.03)
