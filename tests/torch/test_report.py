"""`report`, `restore`, and the warning of a swap that can serve nothing."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from tests.support.pytorch import assert_rounded, events_of, exact, operands
from tests.support.pytorch import place as place
from tests.support.pytorch import without_onednn as without_onednn
from warpwave.torch import always_serve, report, restore, swap_linears

pytestmark = [
    pytest.mark.usefixtures("without_onednn"),
    pytest.mark.filterwarnings("error:swap_linears"),
]


class Labelled(nn.Linear):
    pass


class Doubling(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


def test_every_matrix_weight_is_counted_once_with_its_reason(place):
    model = nn.ModuleDict(
        {
            "embedding": nn.Embedding(64, 32),
            "positions": nn.Embedding(1000, 32),
            "head": nn.Linear(32, 64),
            "twin": nn.Linear(32, 64),
            "norm": nn.LayerNorm(32),
            "patches": nn.Conv2d(2, 8, 4),
            "doubling": Doubling(32, 16),
            "attention": nn.MultiheadAttention(16, 2),
            "patched": nn.Linear(8, 8),
            "orthogonal": parametrizations.spectral_norm(nn.Linear(8, 16)),
        }
    ).to(place, torch.bfloat16)
    model["head"].weight = model["twin"].weight = model["embedding"].weight
    model["patched"].forward = torch.neg
    model["wide"] = nn.Linear(32, 4, device=place)
    assert report(model).share == 0 and "have not been swapped" in str(report(model))

    summary = report(swap_linears(model))

    sizes = {"Conv2d": 256, "Doubling": 512, "MultiheadAttention": 1024, "replaced": 64}
    sizes |= {"parametrised": 128, "float32": 128}
    assert {w: n for w in sizes for reason, n in summary.left.items() if w in reason} == sizes
    assert summary.share == 2048 / (2048 + sum(sizes.values()))
    assert str(summary).startswith("warpwave serves 49.2% of the matrix weights.")
    assert all(text in str(summary) for text in (*summary.served, *summary.left))


@torch.no_grad()
def test_the_rows_that_it_names_are_those_that_we_take(place):
    layer = swap_linears(nn.Linear(512, 512, device=place, dtype=torch.bfloat16))
    (text,) = report(layer).served
    edge = max(int(word) for word in text.replace(",", "").split() if word.isdigit())
    beyond = edge - 1 if "or more" in text else 2 * edge
    for count, expected in ((edge, ["warpwave::linear"]), (beyond, [])):
        x = operands(place, (count,), k=512)[0]
        assert events_of(lambda x=x: layer(x)) == expected


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda place: nn.Linear(8, 8, device=place), "the weights are float32"),
        (lambda place: nn.Linear(8, 8, device="meta").half(), "on the device meta"),
        (lambda place: Doubling(8, 8, device=place).half(), "Doubling has a forward of its own"),
        (lambda place: nn.ReLU(), "no linear layers"),
    ],
)
def test_a_swap_that_serves_nothing_says_why(place, make, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        swap_linears(make(place))
    assert [warning.filename for warning in caught] == [__file__]


def test_it_follows_a_later_cast(place):
    with pytest.warns(UserWarning):
        layer = swap_linears(nn.Linear(8, 8, device=place))
    with torch.autocast(place.type, torch.bfloat16):
        assert report(layer).share == (place.type == "cpu")
    assert (report(layer).share, report(layer.half()).share) == (0, 1)


def test_restore_undoes_the_swap_and_nothing_else(place):
    kinds = [nn.Linear, Labelled, Doubling]
    model = nn.Sequential(*(kind(32, 32) for kind in kinds)).to(place, torch.bfloat16)
    x, members = operands(place)[0], [set(vars(layer)) for layer in model]
    before = model(x)
    assert restore(restore(swap_linears(model))) is model
    assert [type(layer) for layer in model] == kinds and report(model).share == 0
    assert [set(vars(layer)) for layer in model] == members
    with always_serve():
        assert torch.equal(model(x), before) and not events_of(lambda: model(x))


def test_a_weight_that_is_computed_after_the_swap_is_used_and_restored(place):
    pruned, normed = (swap_linears(nn.Linear(32, 24).to(place, torch.bfloat16)) for _ in range(2))
    prune.l1_unstructured(pruned, "weight", 0.5)
    parametrizations.weight_norm(normed)
    x = operands(place)[0]
    with always_serve():
        for layer in (pruned, normed):
            assert_rounded(layer(x), exact(x, layer.weight, layer.bias))
            assert events_of(lambda layer=layer: layer(x))
            assert not events_of(lambda layer=layer: restore(layer)(x))
    assert type(parametrize.remove_parametrizations(normed, "weight")) is nn.Linear


def test_lazy_scripted_and_sparse_layers_do_not_stop_it(place):
    model = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 8)]).to(place, torch.bfloat16)
    model[1].weight = nn.Parameter(model[1].weight.detach().to_sparse())
    model.append(nn.LazyLinear(8))
    assert report(swap_linears(model, max_m=1)).share == 0.5
    if hasattr(torch.jit, "script"):
        model.append(torch.jit.script(nn.Linear(16, 8)))
        assert report(swap_linears(model)).share == 0.25


@pytest.mark.parametrize("function", [report, restore])
def test_only_a_module_is_taken(function):
    with pytest.raises(TypeError, match="model is of type list"):
        function([])
