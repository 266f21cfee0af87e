"""Every operation as a PyTorch operator: under each tracer, mode and transform."""

import functools

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import warpwave as ww
import warpwave.torch
from tests.support.pytorch import place as place
from warpwave.gradients import GRADIENTS
from warpwave.ops import all_ops
from warpwave.runtime import dispatch


def attend(query, keys, values):
    return ww.decode_attention(query, keys, values, keys[:, 0, :, 0].argmax(1) + 1, scale=0.5)


def append_and_attend(qkv, keys, values, rotary):
    lengths = keys[:, 0, :, 0].argmax(1) + 1
    caches = keys.clone(), values.clone()
    result = ww.fused_decode_attention(qkv, *caches, lengths, rotary, eps=0.1)
    return result + sum(caches).amax((1, 2))[:, None]


def parts_of(a, *arguments, **options):
    q = ww.quantize(a, *arguments, **options)
    return tuple(part for part in (q.values, q.scale, q.zero_point) if part is not None)


def int8(a):
    return ww.Quantized((20 * a).to(torch.int8), a[..., :16:8], (1, 16))


def int4(a):
    values, shape = (30 * a).abs().to(torch.uint8), (*a.shape[:-1], 64)
    return ww.Quantized.from_packed("int4", shape, (1, 32), values, a[..., ::16])


def grouped(x, weights):
    ends = (x[:3, 0] > 0).cumsum(0) + torch.arange(3, device=x.device)
    return ww.grouped_linear(x, weights, ends.int(), activation="relu", gated=True)


def mixed(x, gate_up, down, shares):
    return ww.moe(x, gate_up, down, shares.argsort(-1), shares)


LAPLACIAN = [[0, 1, 0], [1, -4.5, 1], [0, 1, 0]]
# By a name that starts with the operation's: a call, and the shapes of its tensors. None stands
# for the size that varies.
CASES = {
    "linear": (functools.partial(ww.linear, activation="relu"), (None, 32), (24, 32), (24,)),
    "linear, fused": (
        lambda x, weight, last: ww.linear(x, weight, activation="silu", gated=True, residual=last),
        *((None, 32), (48, 32), (None, 24)),
    ),
    "linear, normalizing": (
        lambda x, weight, norm: ww.linear(x, weight, rms_weight=norm, rms_eps=0.1),
        *((None, 32), (24, 32), (32,)),
    ),
    "rms_norm": (functools.partial(ww.rms_norm, eps=0.1), (None, 3, 16), (16,)),
    "decode_attention": (attend, (2, 4, 8), (2, 2, None, 8), (2, 2, None, 8)),
    "fused_decode_attention": (
        append_and_attend,
        *((2, 8, 8), (2, 2, None, 8), (2, 2, None, 8), (2, 8)),
    ),
    "quantize": (lambda a: parts_of(a, "int8", (4, 16)), (2, None, 40)),
    "quantize, normalizing": (
        lambda a, norm: parts_of(a, "int4", zero_point=True, rms_weight=norm, rms_eps=0.1),
        *((None, 160), (160,)),
    ),
    "dequantize": (lambda a: ww.dequantize(int4(a)), (None, 32)),
    "quantized_linear": (
        lambda x, weight: ww.linear(x.bfloat16(), int4(weight), activation="relu"),
        *((None, 64), (24, 32)),
    ),
    "quantized_linear, both": (
        lambda x, weight: ww.linear(int8(x), int8(weight), out_dtype=torch.float32),
        *((None, 32), (24, 32)),
    ),
    "grouped_linear": (grouped, (None, 32), (3, 48, 32)),
    "moe": (mixed, (None, 32), (3, 48, 32), (3, 32, 24), (None, 2)),
    "top_experts": (lambda logits: ww.top_experts(logits, 3, normalize=False)[::-1], (None, 16)),
    "matmul": (ww.matmul, (None, 4, 16), (16, 8)),
    "gemm": (
        functools.partial(ww.gemm, alpha=0.5, beta=2, trans_a="T"),
        *((16, None), (16, 8), (None, 8)),
    ),
    "reduce": (functools.partial(ww.reduce, axis=(0, 2), keepdims=True), (None, 4, 16)),
    "scan": (functools.partial(ww.scan, op="max", axis=1, exclusive=True), (None, 16)),
    "histogram": (functools.partial(ww.histogram, bins=8, range=(-2, 2.5)), (None, 16)),
    "transpose": (functools.partial(ww.transpose, axes=(2, 0, 1)), (None, 4, 16)),
    "conv2d": (
        functools.partial(ww.conv2d, stride=(2, 1), padding=1),
        *((2, 4, None, 8), (8, 4, 3, 3), (8,)),
    ),
    "correlate": (functools.partial(ww.correlate, mode="constant", cval=0.5), (None, 16), (2, 3)),
    "stencil": (functools.partial(ww.stencil, weights=LAPLACIAN, steps=2), (None, 16)),
    "life": (lambda cells: ww.life(cells > 0.5, 2, birth=(5, 6)), (None, 4, 16)),
}
SIZE, OTHER_SIZE = 11, 14
each_operation = pytest.mark.parametrize("name", CASES)
without_gradient = pytest.mark.parametrize(
    "name", sorted({n for n in CASES if n.partition(",")[0] not in (*GRADIENTS, "life")} | {"scan"})
)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "warpwave":
            self.calls.append((function, args))
        return function(*args, **kwargs or {})


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def case(name, place, size=SIZE):
    function, *shapes = CASES[name]
    tensors = [torch.randn([n or size for n in shape], device=place) for shape in shapes]
    return lambda *tensors: function(*tensors), tuple(tensors)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def assert_same_layout(found, expected):
    for one, other in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert (one.shape, one.stride(), one.dtype) == (other.shape, other.stride(), other.dtype)


def operator_of(name):
    return getattr(torch.ops.warpwave, name.partition(",")[0]).default


def operators_in(graph):
    return [str(node.target) for node in graph.nodes if "warpwave" in str(node.target)]


def cold_and_warm(call, tensors):
    dispatch.forget()
    yield
    call(*tensors)
    yield


def test_every_operation_has_a_case():
    assert {name.partition(",")[0] for name in CASES} == {op.name for op in all_ops()}


@each_operation
def test_opcheck(place, name):
    call, tensors = case(name, place)
    with Watching() as mode:
        call(*tensors)
    ((operator, arguments),) = mode.calls
    assert operator is operator_of(name)
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@each_operation
def test_one_compiled_graph_serves_every_size(place, name):
    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(case(name, place)[0], backend=backend, fullgraph=True, dynamic=True)
    for size in (SIZE, OTHER_SIZE):
        call, tensors = case(name, place, size)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same(compiled(*tensors), call(*tensors))
    assert operators_in(backend.graphs[-1].graph) == [str(operator_of(name))]


@pytest.mark.sweep
@each_operation
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "pre_dispatch"])
def test_make_fx(place, name, mode):
    call, tensors = case(name, place)
    options = {"pre_dispatch": True} if mode == "pre_dispatch" else {"tracing_mode": mode}
    others = case(name, place, OTHER_SIZE if mode == "symbolic" else SIZE)[1]
    for _ in cold_and_warm(call, tensors):
        traced = make_fx(call, **options)(*tensors)
        assert operators_in(traced.graph) == [str(operator_of(name))]
        assert_same(traced(*others), call(*others))


@each_operation
def test_a_tracer_never_records_a_result_as_a_constant(place, name):
    call, tensors = case(name, place)
    for _ in cold_and_warm(call, tensors):
        traced = make_fx(lambda: call(*tensors))()
        assert operators_in(traced.graph) == [str(operator_of(name))]


@pytest.mark.sweep
@each_operation
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_size(place, name, strict):
    call, tensors = case(name, place)
    size = torch.export.Dim("size", min=5, max=1024)
    dynamic = tuple({shape.index(None): size} if None in shape else {} for shape in CASES[name][1:])
    call(*tensors)
    program = torch.export.export(Module(call), tensors, dynamic_shapes=(dynamic,), strict=strict)
    assert operators_in(program.graph) == [str(operator_of(name))]
    others = case(name, place, OTHER_SIZE)[1]
    assert_same(program.module()(*others), call(*others))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
@each_operation
def test_torchscripts_tracer(place, name):
    (call, tensors), others = case(name, place), case(name, place)[1]
    if name == "histogram":  # TorchScript cannot record a list of Scalars
        with pytest.raises(RuntimeError, match="unsupported input list type"):
            torch.jit.trace(call, tensors)
        call = lambda x: ww.histogram(x, 8)  # noqa: E731
    for _ in cold_and_warm(call, tensors):
        assert_same(torch.jit.trace(call, tensors)(*others), call(*others))


@each_operation
def test_vmap_and_functionalize(place, name):
    (call, tensors), others = case(name, place), case(name, place)[1]
    stack = functools.partial(tree_map, lambda *items: torch.stack(items))
    if name == "fused_decode_attention":  # these take no custom operator that writes in place
        for transform in (torch.vmap, torch.func.functionalize):
            with pytest.raises(RuntimeError, match=name):
                transform(call)(*(stack(tensors, others) if transform is torch.vmap else tensors))
        return
    for _ in cold_and_warm(call, tensors):
        batched = torch.vmap(call)(*stack(tensors, others))
        assert_same(batched, stack(call(*tensors), call(*others)))
        assert_same(torch.func.functionalize(call)(*tensors), call(*tensors))


@each_operation
def test_modes_change_no_result(place, name):
    call, tensors = case(name, place)
    expected = call(*tensors)
    with torch.device("meta"):
        assert_same(call(*tensors), expected)
    with Watching() as outer, Watching() as inner:
        watched = call(*tensors)
    assert (len(outer.calls), len(inner.calls)) == (1, 1)
    assert_same(watched, expected)


@each_operation
def test_a_subclass_gets_the_operator(place, name):
    (call, tensors), others = case(name, place), case(name, place)[1]
    tagged = type("Tagged", (torch.Tensor,), {})
    for _ in cold_and_warm(call, tensors):
        # As DTensor and the quantised tensors, it keeps its values outside its own storage.
        pairs = call(*map(TwoTensor, tensors, others))
        assert_same(tree_map(lambda pair: pair.b, pairs), call(*others))
        found = call(tensors[0].as_subclass(tagged), *tensors[1:])
        assert {type(one) for one in tree_leaves(found)} == {tagged}
        assert_same(tree_map(lambda one: one.as_subclass(torch.Tensor), found), call(*tensors))


@each_operation
def test_meta_and_fake_tensors_give_the_layout(place, name):
    call, tensors = case(name, place)
    expected = call(*tensors)
    assert_same_layout(call(*(tensor.to("meta") for tensor in tensors)), expected)
    with FakeTensorMode() as mode:
        assert_same_layout(call(*map(mode.from_tensor, tensors)), expected)


@without_gradient
def test_a_missing_gradient_raises_on_every_route(place, name):
    call, tensors = case(name, place)
    traced = make_fx(call)(*tensors)
    refusal = f"(a gradient|tangent), but {name.partition(',')[0]} has (none|no forward mode)"
    torch.compiler.reset()
    for at, tensor in enumerate(tensors):

        def of_one(tensor, function=call, at=at):
            return tree_leaves(function(*tensors[:at], tensor, *tensors[at + 1 :]))[-1].sum()

        def with_tangent(tensor, function):
            with forward_ad.dual_level():
                of_one(forward_ad.make_dual(tensor.detach(), tensor.detach().clone()), function)

        routes = [
            of_one,
            functools.partial(of_one, function=traced),
            functools.partial(with_tangent, function=call),
            functools.partial(with_tangent, function=traced),
            torch.compile(of_one, backend="eager"),
            make_fx(lambda tensor: of_one(tensor)),
            torch.func.grad(of_one),
            lambda tensor: torch.func.jvp(of_one, (tensor.detach(),), (tensor.detach(),)),
        ]
        if name != "fused_decode_attention":  # which vmap refuses
            routes.append(lambda tensor: torch.vmap(of_one)(tensor[None]))
        for route in routes:
            with torch.no_grad():
                assert_same(of_one(torch.nn.Parameter(tensor)), of_one(tensor))
            with pytest.raises(ValueError, match=refusal):
                route(torch.nn.Parameter(tensor))


def test_the_released_schema_keeps_its_order():
    assert str(torch.ops.warpwave.linear.default._schema).startswith(
        "warpwave::linear(Tensor x, Tensor weight, Tensor? bias=None, str? activation=None,"
        " ScalarType? out_dtype=None, str? device=None, str? variant=None"
    )


def test_host_arrays_are_not_recorded_with_a_tensor_as_a_constant(cpu):
    with pytest.raises(TypeError, match="dispatch mode ProxyTorchDispatchMode"):
        make_fx(lambda weights: ww.correlate(np.ones((4, 4)), weights))(torch.ones(3, 3))
