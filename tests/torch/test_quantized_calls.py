"""`quantize`, `dequantize` and `linear` on their results, among PyTorch's modes and compilers."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import warpwave as ww
from tests.support.pytorch import operands
from tests.support.pytorch import place as place

each = pytest.mark.parametrize


@each(("format", "stored", "top"), [("fp8", torch.float8_e4m3fn, 448), ("int8", torch.int8, 127)])
def test_the_bits_are_those_of_the_usual_recipe(place, format, stored, top):
    x = operands(place, (64,), k=1024)[0]
    q, wide = ww.quantize(x, stored), x.float().cpu()  # where PyTorch's division is exact
    scale = wide.abs().amax(-1, keepdim=True) / top
    levels = wide / scale if format == "fp8" else (wide / scale).round()
    assert q.dtype == format and torch.equal(q.scale.cpu(), scale)
    assert torch.equal(q.values.cpu().view(torch.uint8), levels.to(stored).view(torch.uint8))


@each("backend", ["aot_eager", "inductor"])
def test_a_compiled_graph_takes_makes_and_returns_quantised_arrays(place, backend):
    _, weight, norm = operands(place, n=256, k=256)
    fp8, int4 = ww.quantize(weight, "fp8", (128, 128)), ww.quantize(weight, "int4", zero_point=True)

    def layers(x, second):
        hidden = ww.linear(ww.quantize(x, "fp8", (1, 128), rms_weight=norm), fp8, activation="silu")
        return ww.quantize(ww.linear(hidden, second, residual=x), "int8", (2**30, 2**30))

    torch.compiler.reset()
    compiled = torch.compile(layers, backend=backend, fullgraph=True, dynamic=True)
    for rows in (5, 9):
        x = operands(place, (rows,), k=256)[0]
        with torch._dynamo.config.patch(error_on_recompile=True):
            found, expected = compiled(x, int4), layers(x, int4)
        assert repr(found) == repr(expected)
        assert torch.equal(ww.dequantize(found), ww.dequantize(expected))


@each("dtype", [torch.bfloat16, torch.float16])
@each("is_compiled", [False, True])
def test_autocast_casts_what_is_not_quantised(place, dtype, is_compiled):
    x, weight, bias = operands(place, dtype=torch.float32)
    q = ww.quantize(weight, "fp8")

    def both(x, bias):
        return ww.linear(x, q, bias), ww.linear(ww.quantize(x, "fp8"), q, bias)

    torch.compiler.reset()
    call = torch.compile(both, backend="aot_eager", fullgraph=True) if is_compiled else both
    expected = (
        both(x.to(dtype), bias.to(dtype))[0],
        ww.linear(ww.quantize(x, "fp8"), q, bias.to(dtype)),
    )
    for _ in range(2):  # cold and warm
        with torch.autocast(place.type, dtype):
            torch.testing.assert_close(call(x, bias), expected, rtol=0, atol=0)
    with pytest.raises(TypeError, match="x has dtype float32"):
        ww.linear(x, q)


@each("gated", [False, True])
def test_flops_are_those_of_the_dense_gemm(place, gated):
    x, weight, _ = operands(place, (2, 5))
    int4, fp8 = ww.quantize(weight, "int4"), ww.quantize(weight, "fp8")
    counts = []
    for work in (
        lambda: F.linear(x, weight),
        lambda: ww.linear(x, int4, gated=gated),
        lambda: ww.linear(ww.quantize(x, "fp8"), fp8, gated=gated),
    ):
        with FlopCounterMode(display=False) as counter:
            work()
        counts.append(counter.get_total_flops())
    assert counts == [2 * 10 * 24 * 32] * 3


def test_a_parameter_is_quantised_only_without_gradients(place):
    x, weight, bias = operands(place, grad=True)
    with pytest.raises(ValueError, match=r"a requires a gradient.*torch\.no_grad"):
        ww.quantize(weight, "int4")
    with torch.no_grad():
        q = ww.quantize(weight, "int4")
        assert not ww.linear(x, q, bias).requires_grad
    with pytest.raises(ValueError, match="bias requires a gradient, but quantized_linear has none"):
        ww.linear(x.detach(), q, bias)


@each("block", [None, (1, 128), (512, 512)])
def test_a_graph_replays_on_new_values(cuda, block):
    """The GEMM may read its weight before the PDL wait, but not one that was just made."""
    x, weight, norm = operands("cuda", n=512, k=512)

    def step():
        activations = ww.quantize(x, "fp8", block, rms_weight=norm)
        q = ww.quantize(weight, "fp8", block)
        return (
            ww.linear(activations, q),
            ww.linear(x, ww.quantize(weight, "int4")),
            ww.dequantize(q),
        )

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()
    for _ in range(3):
        x.normal_(), weight.mul_(-2)
        graph.replay()
        torch.testing.assert_close(results, step(), rtol=0, atol=0)
