"""What must never reach a kernel, for every operation, cold and warm."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import warpwave as ww
from tests.support.calls import CALLS, converted, first_result, leading_array, with_leading_array
from tests.support.pytorch import operands
from tests.support.pytorch import place as place
from warpwave.arrays import get_library
from warpwave.runtime import dispatch
from warpwave.torch import always_serve, policy, swap_linears


def call_on(name, place):
    """A function of the first operand, and that operand."""
    function, first, *rest = converted(name, lambda one: torch.tensor(one, device=place))
    return (
        lambda x: first_result(function(with_leading_array(first, x), *rest)),
        leading_array(first),
    )


def refused_cold_and_warm(good, bad, error, words):
    dispatch.forget()
    for _ in range(2):
        with pytest.raises(error, match=words):
            bad()
        good()


def shrunk(tensor, kept, offset=0):
    """A copy in a storage that then loses all but a share of its bytes."""
    whole = tensor.new_empty(offset + tensor.numel())
    view = whole[offset:].view(tensor.shape).copy_(tensor)
    whole.untyped_storage().resize_(int(kept * whole.nbytes))
    return view


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("kept", "offset"), [(0, 0), (0, 64), (0.9, 1 << 16)])
def test_a_tensor_whose_storage_is_gone_is_refused(place, name, kept, offset):
    call, x = call_on(name, place)
    bad = functools.partial(call, shrunk(x, kept, offset))
    refused_cold_and_warm(lambda: call(x), bad, ValueError, "bytes of storage")


@pytest.mark.parametrize("freed", ["weight", "bias", "out"])
def test_any_operand_may_be_the_freed_one(place, freed):
    x, weight, bias = operands(place)
    good = {"weight": weight, "bias": bias} | (
        {"out": x.new_empty(5, 24)} if freed == "out" else {}
    )
    bad = good | {freed: shrunk(good[freed], 0)}
    calls = (functools.partial(ww.linear, x, **arguments) for arguments in (good, bad))
    refused_cold_and_warm(*calls, ValueError, f"{freed} has 0 bytes of storage")


def test_a_tensor_of_zeros_without_memory_is_refused(place):
    with pytest.raises(ValueError, match="x has 0 bytes of storage"):
        ww.reduce(torch._efficientzerotensor(8, device=place))


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("weights", lambda image, weights: ww.correlate(image.cpu().numpy(), weights)),
        ("weights", ww.stencil),
        ("bins", lambda x, edges: ww.histogram(x, edges[0])),
        ("range", lambda x, ends: ww.histogram(x, 4, (ends[0, 0], ends[0, 2]))),
    ],
)
def test_an_argument_that_is_read_on_the_host_loses_no_gradient(place, argument, call):
    image = torch.randn(9, 12, device=place)
    values = torch.arange(9.0, device=place).view(3, 3)
    with pytest.raises(ValueError, match=f"{argument} requires a gradient"):
        call(image, nn.Parameter(values))
    with forward_ad.dual_level(), pytest.raises(ValueError, match=f"{argument} has a forward-mode"):
        call(image, forward_ad.make_dual(values, values.clone()))
    with torch.no_grad():
        found = first_result(call(image, nn.Parameter(values)))
    assert (found == first_result(call(image, values))).all()


def test_the_operator_itself_drops_no_tangent(place):
    x, weight, _ = operands(place)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="x has a forward-mode"):
        torch.ops.warpwave.linear(forward_ad.make_dual(x, x.clone()), weight)


@pytest.mark.filterwarnings("ignore:swap_linears serves none")
@pytest.mark.parametrize("odd", ["float32", "one bias", "one row"])
def test_a_direct_call_does_not_change_what_a_layer_does(place, monkeypatch, odd):
    dtype = torch.float32 if odd == "float32" else torch.bfloat16
    layer = swap_linears(nn.Linear(32, 24, device=place, dtype=dtype)).requires_grad_(False)
    if odd == "one bias":
        layer.bias = nn.Parameter(layer.bias[:1].clone(), False)
    elif odd == "one row":
        layer.weight, layer.bias = nn.Parameter(layer.weight[0].clone(), False), None
    x = operands(place, dtype=dtype)[0]
    ww.linear(x, layer.weight, layer.bias)
    monkeypatch.setattr(nn.functional, "linear", lambda *operands: "PyTorch's")
    with always_serve():
        assert layer(x) == "PyTorch's"


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (ww.reduce, {"axis": 1}, {"axis": 1.0}),
        (ww.reduce, {"axis": 1}, {"axis": True}),
        (ww.reduce, {"axis": (0, 1)}, {"axis": (0, 1.0)}),
        (ww.scan, {"axis": np.int64(1)}, {"axis": np.float64(1)}),
        (ww.transpose, {"axes": [1, 0]}, {"axes": [True, False]}),
    ],
)
def test_an_option_that_only_equals_a_good_one_is_refused_when_warm(cpu, function, good, bad):
    calls = (functools.partial(function, np.ones((2, 3)), **options) for options in (good, bad))
    refused_cold_and_warm(*calls, TypeError, "expected a whole number")


def test_an_option_that_is_a_tensor_is_read_on_every_call(cpu):
    x, axis = np.arange(4.0).reshape(2, 2), torch.tensor(0)
    assert ww.reduce(x, axis=axis).tolist() == [2, 4]
    assert ww.reduce(x, axis=axis.add_(1)).tolist() == [1, 5]


def test_masked_weights_do_not_lose_their_mask(cpu):
    with pytest.raises(TypeError, match="weights is a masked array"):
        ww.stencil(np.ones((4, 4)), np.ma.masked_equal(np.eye(3), 1))


def test_under_pytorch_for_rocm_cuda_means_hip(monkeypatch, request):
    asked = []
    monkeypatch.setattr(torch.version, "hip", "7.2")
    monkeypatch.setattr(policy, "get_device", lambda name: asked.append(str(name)) or name)
    policy.backend_of.cache_clear()
    request.addfinalizer(policy.backend_of.cache_clear)
    assert policy.backend_of(torch.device("cuda", 1)) == "hip:1"
    assert asked == ["hip:1"]
    assert get_library("torch").device_name(torch.device("cpu")) == "cpu"
    with pytest.raises(ww.DeviceError, match="no device hip:99"):
        ww.reduce(torch.ones(4), device=torch.device("cuda", 99))
    with pytest.raises(ww.DeviceError, match="no device hip:99"):
        ww.load(__file__, torch.device("cuda", 99))
