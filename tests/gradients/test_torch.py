"""PyTorch's gradients of every operation that has one, against float64."""

import functools

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.autograd.functional import jacobian
from torch.fx.experimental.proxy_tensor import make_fx

import warpwave as ww
import warpwave.torch
from tests.support import gradients as cases
from tests.support.gradients import TYPICAL, assert_near, case, random
from tests.support.pytorch import events_of
from tests.support.pytorch import place as place
from warpwave.gradients import GRADIENTS
from warpwave.torch import gradients

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
typical = pytest.mark.parametrize("call", TYPICAL, ids=lambda call: call.operation)
OF = {call.operation: call for call in TYPICAL}


@pytest.fixture
def variant(place):
    """A backward pass follows its forward pass to the vendor, so a CPU compiles no kernel."""
    return "vendor" if place.type == "cpu" else None


def tensors_of(values, place, dtype):
    return [torch.tensor(one, device=place).to(dtype).requires_grad_() for one in values]


def check(call, place, dtype, function=None, roundoff=None, **more):
    values = call.values(dtype.is_complex)
    tensors = tensors_of(values, place, dtype)
    result = (function or call)(*tensors, **more)
    seed = random(result.shape, 9, dtype.is_complex)
    found = torch.autograd.grad(result, tensors, torch.tensor(seed).to(result))
    roundoff = roundoff or torch.finfo(dtype).eps * (1 if dtype.itemsize == 2 else 32)
    for one, expected in zip(found, call.gradients(values, seed), strict=True):
        assert one.dtype == dtype
        assert_near(one.cpu().to(torch.tensor(expected)).numpy(force=True), expected, roundoff)


def test_every_gradient_has_a_case():
    assert OF.keys() == GRADIENTS.keys()


@typical
def test_on_our_own_kernels(place, call):
    check(call, place, torch.float32, variant="own")


@pytest.mark.parametrize(
    "call",
    [*cases.LINEARS, OF["rms_norm"], *cases.GEMMS, *cases.CORRELATIONS, *cases.PRIMITIVES],
    ids=str,
)
def test_first_and_second_derivatives_in_float64(place, variant, call):
    dtype = torch.complex128 if call in cases.GEMMS else torch.float64
    check(call, place, dtype, variant=variant)
    tensors = tensors_of(call.values(dtype.is_complex), place, dtype)
    if all(one.numel() for one in tensors):
        function = functools.partial(call, variant=variant)
        assert gradcheck(function, tensors, fast_mode=True)
        assert gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("call", cases.CONVOLUTIONS, ids=str)
def test_conv2d_and_its_second_derivatives(place, variant, call):
    def curvature(function, dtype):
        tensors = tensors_of(call.values(), place, dtype)
        slopes = torch.autograd.grad(function(*tensors).square().sum(), tensors, create_graph=True)
        return torch.autograd.grad(sum(one.square().sum() for one in slopes), tensors)

    check(call, place, torch.float32, variant=variant)
    if call.shapes["x"][0]:
        found = curvature(functools.partial(call, variant=variant), torch.float32)
        for one, expected in zip(found, curvature(call.exact, torch.float64), strict=True):
            assert_near(one.numpy(force=True), expected.numpy(force=True), 5e-3)  # allows TF32


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("call", cases.LONG_SUMS, ids=str)
def test_a_16_bit_gradient_is_rounded_once(place, variant, call, dtype):
    check(call, place, dtype, variant=variant)


def test_tf32_in_cudnn_costs_no_accuracy(cpu, monkeypatch):
    def truncating(routine):
        def truncated(one):
            is_operand = isinstance(one, torch.Tensor)
            return (one.view(torch.int32) >> 13 << 13).view(one.dtype) if is_operand else one

        return lambda *arguments: routine(*map(truncated, arguments))

    def errors():
        torch.manual_seed(0)
        tensors = [torch.randn(shape, requires_grad=True) for shape in call.shapes.values()]
        result = call(*tensors, variant="vendor")
        found = torch.autograd.grad(result, tensors, seed := torch.randn_like(result))
        wide = [one.detach().double().numpy() for one in (*tensors, seed)]
        pairs = zip(found, call.gradients(wide[:2], wide[2]), strict=True)
        return [np.abs(one.numpy() - exact).max() / np.abs(exact).max() for one, exact in pairs]

    call = cases.CONVOLUTIONS[0]
    for name in ("conv2d_input", "conv2d_weight"):
        monkeypatch.setattr(torch.nn.grad, name, truncating(getattr(torch.nn.grad, name)))
    assert min(errors()) > 1e-4
    monkeypatch.setattr(gradients, "_may_use_tf32", lambda tensor: True)
    assert max(errors()) < 2e-6


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_float32_conv2d_is_not_tf32(place, variant, layout, stride):
    shapes = (4, 32, 16, 16), (32, 32, 3, 3)
    tensors = [
        torch.randn(s, device=place).to(memory_format=layout).requires_grad_() for s in shapes
    ]
    result = ww.conv2d(*tensors, stride=stride, variant=variant)
    found = torch.autograd.grad(result, tensors, seed := torch.randn_like(result))
    exact = torch.conv2d(*(one.double() for one in tensors), stride=stride)
    for one, expected in zip(found, torch.autograd.grad(exact, tensors, seed), strict=True):
        assert (one - expected).norm() < 2e-5 * expected.norm()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("matmul", ["gemm"] * 2), *((name, [name]) for name in ("conv2d", "correlate", "scan"))],
)
def test_a_backward_pass_runs_our_operations(place, variant, name, expected):
    result = OF[name](*tensors_of(OF[name].values(), place, torch.float32), variant=variant)
    assert events_of(result.sum().backward) == [f"warpwave::{one}" for one in expected]


@pytest.mark.parametrize("call", cases.slow_but("matmul", "conv2d", "correlate"))
def test_one_compiled_graph_serves_every_size(place, variant, call):
    torch.compiler.reset()
    first = next(iter(call.shapes))
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *t: call(*t, variant=variant), backend=backend, fullgraph=True)

    def marked(*tensors):
        for name, tensor in zip(call.shapes, tensors, strict=True):
            if name in (first, "residual"):
                torch._dynamo.mark_dynamic(tensor, axis)
        return compiled(*tensors)

    axis = int("trans_a" in call.options)
    for size in (11, 14):
        grown = {
            name: (*shape[:axis], size, *shape[axis + 1 :])
            for name, shape in call.shapes.items()
            if name in (first, "residual")
        }
        check(call._replace(shapes=call.shapes | grown), place, torch.float32, marked)
    assert backend.frame_count == 1


@typical
def test_autocast_changes_only_linear(place, variant, call):
    roundoff = 2**-6 if call.operation == "linear" else None
    with torch.autocast(place.type, torch.bfloat16):
        check(call, place, torch.float32, roundoff=roundoff, variant=variant)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@typical
def test_torch_func(place, variant, call):
    def transforms(function, dtype):
        def loss(*tensors):
            return function(*tensors).square().sum()

        tensors = [one.detach() for one in tensors_of(call.values(), place, dtype)]
        batch, rest = torch.stack([tensors[0], 1 - tensors[0]]), tensors[1:]
        axes, slopes = (0, *[None] * len(rest)), torch.func.grad(loss, tuple(range(len(tensors))))
        leaf = batch.clone().requires_grad_()
        return (
            *torch.vmap(slopes, axes)(batch, *rest),
            torch.func.grad(lambda x: torch.vmap(loss, axes)(x, *rest).sum())(batch),
            torch.func.grad(lambda x: slopes(x, *rest)[0].square().sum())(tensors[0]),
            *torch.autograd.grad(torch.vmap(loss, axes)(leaf, *rest).sum(), leaf),
        )

    found = transforms(functools.partial(call, variant=variant), torch.float32)
    for one, expected in zip(found, transforms(call.exact, torch.float64), strict=True):
        assert_near(one.numpy(force=True), expected.numpy(force=True), 1e-4)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@typical
def test_vectorized_jacobians(place, variant, call, monkeypatch):
    monkeypatch.setattr(gradients, "_may_use_tf32", lambda tensor: True)
    tensors = tuple(tensors_of(call.values(), place, torch.float32))
    function = functools.partial(call, variant=variant)
    expected = jacobian(
        lambda *t: call.exact(*(one.double() for one in t)), tensors, vectorize=True
    )
    every = tuple(range(len(tensors)))
    found = (
        jacobian(function, tensors, vectorize=True),
        torch.func.jacrev(function, every)(*tensors),
    )
    torch.testing.assert_close(found, (expected, expected), rtol=1e-4, atol=1e-5, check_dtype=False)


def test_lazily_conjugated_operands_and_seeds(place, variant):
    call = case("matmul", a=[4, 3], b=[4, 2])
    tensors = tensors_of(call.values(True), place, torch.complex128)
    assert gradcheck(lambda a, b: call(a.mH, b.conj(), variant=variant).conj(), tensors)


def test_a_filter_on_the_host(place, variant):
    call = OF["correlate"]
    (image, weights), seed = call.values(), random(call.shapes["image"], 9)
    expected = call.gradients((image, weights), seed)
    (image,) = tensors_of([image], place, torch.float32)
    learnt = torch.tensor(weights, requires_grad=True)  # of another type, too
    for given in (weights.tolist(), weights, learnt):
        image.grad, result = None, call(image, given, variant=variant)
        weights[...] = 0 if given is weights else weights  # the call has kept its own copy
        result.backward(torch.tensor(seed).to(result))
        assert_near(image.grad.numpy(force=True), expected[0], 1e-6)
    assert_near(learnt.grad.numpy(), expected[1], 1e-6)


@pytest.mark.parametrize("name", ["matmul", "gemm", "conv2d", "correlate", "scan", "transpose"])
def test_only_what_the_backward_pass_reads_is_saved(place, variant, name):
    first, *others = tensors_of(OF[name].values(), place, torch.float32)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one.shape), id):
        OF[name](first, *(one.detach() for one in others), variant=variant)
    assert saved == [one.shape for one in others[:1]]


@pytest.mark.parametrize(
    ("function", "refusal"),
    [
        (lambda x: ww.reduce(x, "max"), "x requires a gradient, but reduce has none for op='max'"),
        (lambda x: ww.reduce(x, "argmin"), "reduce has none for op='argmin'"),
        (lambda x: ww.scan(x, "min"), "scan has none for op='min'"),
        (lambda x: ww.scan(x, dtype="int32"), "scan has none for a result of integers"),
        (lambda x: ww.gemm(x, x, alpha=x[0, 0]), "alpha requires a gradient, but gemm has none"),
        (lambda x: ww.gemm(*[x.detach()] * 3, beta=x[0, 0]), "beta requires a gradient"),
        (lambda x: ww.correlate(x, x, cval=x[0, 0]), "cval requires a gradient"),
        (lambda x: ww.stencil(x.detach(), x), "weights requires a gradient"),
        (lambda x: ww.correlate(x.detach(), x, out=x.detach().clone()), "out= has no gradient"),
        (lambda x: ww.transpose(x, out=x.detach().clone()), "out= has no gradient"),
    ],
)
def test_what_has_no_gradient_is_refused(place, function, refusal):
    torch.compiler.reset()
    x = torch.ones(3, 3, device=place, requires_grad=True)
    for route in (function, torch.func.grad(function)):
        with pytest.raises(ValueError, match=refusal):
            route(x)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=refusal):
        torch.compile(function, backend="eager", fullgraph=True)(x)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["sum", "max"])
def test_no_transform_hides_a_tangent(place, variant, name):
    def total(x):
        return ww.reduce(x, name, variant=variant)

    def outer(x):  # the inner transform sees a constant
        return torch.func.jvp(lambda y: y * total(x), (x,), (x,))[1]

    x = torch.ones(2, 3, device=place)
    traced = make_fx(total)(x)
    with pytest.raises(ValueError, match="no forward mode"), forward_ad.dual_level():
        total(forward_ad.make_dual(x, x.clone()))
    for function in (total, traced, torch.vmap(total), outer):
        with pytest.raises(ValueError, match="no forward mode"):
            torch.func.jvp(function, (x,), (x,))
    with pytest.raises(ValueError, match=r"no forward mode|has none"):
        torch.func.hessian(total)(x)


def test_no_transform_hides_a_missing_gradient(place, variant):
    def outer(x):
        return torch.func.grad(lambda y: y * ww.reduce(x, "max", variant=variant))(x[0])

    with pytest.raises(ValueError, match="reduce has none"):
        torch.func.grad(outer)(torch.ones(3, device=place))
