"""`swap_linears`: what changes, and all that does not."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import warpwave as ww
from tests.support.pytorch import assert_rounded, exact, operands
from tests.support.pytorch import place as place
from warpwave.backends import get_device
from warpwave.runtime import dispatch
from warpwave.torch import always_serve, policy, swap_linears

pytestmark = pytest.mark.filterwarnings("ignore:swap_linears serves none")


class Labelled(nn.Linear):
    label = "kept"


class Doubling(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.fixture
def ran(monkeypatch):
    """The problems that have reached us, which the policy does not hold back here."""
    problems = []
    monkeypatch.setattr(dispatch, "observers", [lambda problem, _: problems.append(problem)])
    with always_serve():
        yield problems


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_the_model_stays_what_it_was(place, ran):
    model = nn.Sequential(nn.Embedding(24, 32), nn.Linear(32, 24)).to(place, torch.bfloat16)
    embedding, head = model
    head.weight = embedding.weight
    hooked = []
    head.register_forward_hook(lambda layer, inputs, output: hooked.append(output))
    parameters, state = list(model.parameters()), copy.deepcopy(model.state_dict())

    assert swap_linears(swap_linears(model)) is model

    assert model[1] is head and isinstance(head, nn.Linear) and head.weight is embedding.weight
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    tokens = torch.arange(5, device=place)
    result = model(tokens)
    assert hooked[0] is result and len(ran) == 1
    assert_rounded(result, exact(embedding(tokens), head.weight, head.bias))
    result.sum().backward()
    assert head.bias.grad.tolist() == [5] * 24


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("kind", [nn.Linear, Labelled])
def test_a_copy_of_a_lone_layer_is_swapped_and_independent(place, ran, kind, duplicate):
    layer = swap_linears(kind(32, 24, device=place, dtype=torch.bfloat16))
    twin, x = duplicate(layer), operands(place)[0]
    expected = exact(x, layer.weight, layer.bias)
    nn.init.zeros_(layer.weight)
    assert isinstance(twin, kind)
    assert_rounded(twin(x), expected)
    assert len(ran) == 1


def test_a_layer_is_served_whenever_its_type_allows(place, ran):
    layer, x = swap_linears(nn.Linear(32, 24, device="meta"), max_m=8), operands(place)[0]
    assert layer(torch.empty(5, 32, device="meta")).shape == (5, 24)
    layer.to_empty(device=place).reset_parameters()
    assert torch.equal(layer(x.float()), nn.functional.linear(x.float(), layer.weight, layer.bias))
    assert not ran
    with torch.autocast(place.type, torch.float16):
        assert layer(x.float()).dtype == torch.float16
    layer.to(torch.bfloat16)(x)
    assert [problem.dtype for problem in ran] == ["float16", "bfloat16"]


def with_own_forward(layer):
    layer.forward = torch.neg
    return layer


def with_quantised_weight(layer):
    class Quantised(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is nn.functional.linear:
                return function(args[0], args[1].as_subclass(torch.Tensor).bfloat16() / 100)
            return super().__torch_function__(function, types, args, kwargs)

    codes = (100 * layer.weight.detach()).to(torch.int8).as_subclass(Quantised)
    layer.weight = nn.Parameter(codes, requires_grad=False)
    return layer


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (Doubling, lambda layer: layer),
        (nn.Linear, with_own_forward),
        (nn.Linear, with_quantised_weight),
        (nn.Linear, parametrizations.weight_norm),
    ],
)
def test_a_layer_that_we_cannot_serve_works_as_before(place, ran, kind, change):
    layer, x = change(kind(32, 24, device=place, dtype=torch.bfloat16)), operands(place)[0]
    before = layer(x)
    assert torch.equal(swap_linears(layer, max_m=8)(x), before)
    assert not ran
    if parametrize.is_parametrized(layer):
        assert type(parametrize.remove_parametrizations(layer, "weight")) is nn.Linear


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_inputs_that_we_cannot_serve_get_torchs_answer(place, ran):
    layer = swap_linears(nn.Linear(32, 24, device=place, dtype=torch.bfloat16))
    x = operands(place)[0]
    before = nn.functional.linear(x, layer.weight, layer.bias)
    assert torch.equal(torch.func.jvp(layer, (x,), (x,))[0], before)
    assert torch.equal(torch.fx.symbolic_trace(layer)(x), before)
    if hasattr(torch.jit, "script"):
        assert torch.equal(torch.jit.script(layer)(x), before)
    for wrong in (x.half(), x[:, :8]):
        with pytest.raises(RuntimeError):
            layer(wrong)
    assert not ran


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="needs TorchScript")
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("kind", [nn.Linear, Labelled])
def test_a_layer_that_has_run_can_be_scripted(kind):
    layer, x = swap_linears(kind(32, 24)), torch.ones(2, 32)
    before = layer(x)
    assert torch.equal(torch.jit.script(layer)(x), before)


def test_a_device_without_a_back_end_falls_to_torch(monkeypatch, request, ran):
    def absent(device):
        raise ww.DeviceError("no runtime")

    monkeypatch.setattr(policy, "get_device", absent)
    policy.backend_of.cache_clear()
    request.addfinalizer(policy.backend_of.cache_clear)
    layer, x = swap_linears(nn.Linear(32, 24, dtype=torch.bfloat16)), operands("cpu")[0]
    assert torch.equal(layer(x), nn.functional.linear(x, layer.weight, layer.bias))
    assert not ran


def test_nothing_compiles_after_max_m(place, monkeypatch):
    device = get_device(place)
    monkeypatch.setattr(device, "_kernels", {})
    layer = swap_linears(nn.Linear(32, 24, device=place, dtype=torch.bfloat16), max_m=20)
    prepared = set(device._kernels)
    with always_serve():
        for m in range(1, 21):
            layer(operands(place, (m,))[0])
    assert prepared and set(device._kernels) == prepared


def test_bad_arguments_change_nothing():
    layer = nn.Linear(4, 4)
    with pytest.raises(ValueError, match="max_m=0"):
        swap_linears(layer, max_m=0)
    with pytest.raises(TypeError, match="model is of type list"):
        swap_linears([layer])
    assert type(layer) is nn.Linear
