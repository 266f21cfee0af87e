"""`swap_linears` on transformers' own model classes, tiny and with random weights."""

import copy
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tests.support.pytorch import assert_rounded, events_of, exact, operands
from tests.support.pytorch import place as place
from tests.support.pytorch import without_onednn as without_onednn
from warpwave.torch import always_serve, report, restore, swap_linears

transformers = pytest.importorskip("transformers")
accelerate = pytest.importorskip("accelerate")
pytestmark = pytest.mark.usefixtures("without_onednn")

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
# Each model's class, what else its configuration needs, and the calls of linear layers in a pass.
MODELS = {
    "bert": ("BertModel", {"intermediate_size": 32, "vocab_size": 32}, 7),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 32, "bos_token_id": 0, "eos_token_id": 0}, 5),
    "vit": ("ViTModel", {"intermediate_size": 32, "image_size": 8, "patch_size": 4}, 7),
    "llama": ("LlamaForCausalLM", {"intermediate_size": 32, "vocab_size": 32}, 8),
    "falcon": ("FalconForCausalLM", {"vocab_size": 32, "bias": True}, 5),
}


def skip_where_conv1d_is_left(place):
    layer = transformers.Conv1D(1024, 1024).to(place, torch.bfloat16)
    with warnings.catch_warnings(action="ignore"):
        if any("would copy" in reason for reason in report(swap_linears(layer)).left):
            pytest.skip(f"needs kernels that read Conv1D's weights in place on {place}")


def tiny(name, place):
    if name == "gpt2":
        skip_where_conv1d_is_left(place)
    kind, options, _ = MODELS[name]
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SIZES, **options)).to(place, torch.bfloat16).eval()
    for weight in model.parameters():  # biases start at zero, which would hide a lost one
        weight.data += 0.1 * torch.randn_like(weight)
    if name == "vit":
        return model, torch.randn(1, 3, 8, 8, device=place, dtype=torch.bfloat16)
    return model, torch.randint(32, (1, 5), device=place)


def assert_near(ours, theirs, share=0.03):
    assert (ours.float() - theirs.float()).norm() <= share * theirs.float().norm()


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_every_layer_is_reached_counted_and_restored(place, name):
    model, inputs = tiny(name, place)
    classes, text = [type(module) for module in model.modules()], str(model)
    with FlopCounterMode(display=False) as plain:
        model(inputs)
    before = model(inputs)[0]

    summary = report(swap_linears(model))

    assert str(model) == text
    if name == "vit":
        assert 0.7 < summary.share < 1 and "Conv2d is no linear layer" in summary.left
    else:
        assert summary.share == 1
    with always_serve():
        assert_near(model(inputs)[0], before)
        assert events_of(lambda: model(inputs)) == ["warpwave::linear"] * MODELS[name][2]
        with FlopCounterMode(display=False) as swapped:
            model(inputs)
        assert swapped.get_total_flops() == plain.get_total_flops()
        assert torch.ops.warpwave.linear in swapped.get_flop_counts()["Global"]
        assert [type(module) for module in restore(model).modules()] == classes
        assert torch.equal(model(inputs)[0], before)


@pytest.mark.parametrize("name", MODELS)
def test_calls_that_stay_with_pytorch_keep_their_bits(place, name):
    model, inputs = tiny(name, place)  # too small for a CPU, and with gradients on a GPU
    before = model(inputs)[0]
    assert torch.equal(swap_linears(model)(inputs)[0], before)
    assert not events_of(lambda: model(inputs))


@pytest.mark.parametrize("name", ["gpt2", "falcon"])
def test_gradients_copies_and_compilation(place, name):
    model, inputs = tiny(name, place)
    swapped = pickle.loads(pickle.dumps(swap_linears(copy.deepcopy(model))))
    assert report(swapped).share == 1
    model(inputs, labels=inputs).loss.backward()
    with always_serve():
        swapped(inputs, labels=inputs).loss.backward()
    for ours, theirs in zip(swapped.parameters(), model.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, 0.1)
    torch.compiler.reset()
    mlp, x = swapped.transformer.h[0].mlp, operands(place)[0]
    compiled = torch.compile(mlp, backend="eager", fullgraph=True)
    assert torch.equal(compiled(x), model.transformer.h[0].mlp(x))
    with always_serve():
        assert torch.equal(compiled(x), mlp(x)) and len(events_of(lambda: compiled(x))) == 2


@torch.no_grad()
def test_a_square_conv1d_is_not_taken_for_a_linear_of_its_shape(place):
    skip_where_conv1d_is_left(place)
    place_and_type = {"device": place, "dtype": torch.bfloat16}
    conv = swap_linears(transformers.Conv1D(1024, 1024).to(**place_and_type))
    linear = swap_linears(nn.Linear(1024, 1024, **place_and_type))
    conv.bias.normal_()
    x = operands(place, (2, 8), k=1024)[0]
    for _ in range(2):
        assert_rounded(linear(x), exact(x, linear.weight, linear.bias))
        assert_rounded(conv(x=x), exact(x, conv.weight.t(), conv.bias))
    assert events_of(lambda: conv(x))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@torch.no_grad()
def test_generating(place, name):
    model, inputs = tiny(name, place)
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    theirs = model.generate(inputs, eos_token_id=None, **options)
    with always_serve():
        ours = swap_linears(model).generate(inputs, eos_token_id=None, **options)
    assert_near(ours.logits[0], theirs.logits[0])
    assert_near(ours.logits[1], restore(model)(ours.sequences[:, :-1]).logits[:, -1])


@pytest.mark.parametrize(("name", "blocks"), [("gpt2", "transformer.h"), ("llama", "model.layers")])
@torch.no_grad()
def test_a_model_that_was_loaded_with_a_device_map_and_offloaded(place, tmp_path, name, blocks):
    model, inputs = tiny(name, place)
    model.save_pretrained(tmp_path)
    home, trunk = place.index if place.type == "cuda" else "cpu", blocks.partition(".")[0]
    parts = [f"{trunk}.{part}" for part, _ in model.get_submodule(trunk).named_children()]
    device_map = dict.fromkeys([*parts, "lm_head"], home) | {blocks: "disk"}
    loaded = type(model).from_pretrained(
        tmp_path, device_map=device_map, offload_folder=tmp_path / "offload", dtype=torch.bfloat16
    )
    assert all(weight.is_meta for weight in loaded.get_submodule(blocks).parameters())
    before = loaded(inputs).logits

    assert report(swap_linears(loaded, max_m=5)).share == 1

    with always_serve():
        assert_near(loaded(inputs).logits, before)
        assert len(events_of(lambda: loaded(inputs))) == MODELS[name][2]
        assert not events_of(lambda: restore(loaded)(inputs))
        assert torch.equal(loaded(inputs).logits, before)


@pytest.mark.parametrize(
    ("steps", "is_served"),
    [
        ("swap hook", True),
        ("hook swap unhook", True),
        ("hook unhook swap", True),
        ("swap hook restore", False),
        ("swap hook unhook restore", False),
    ],
)
def test_hooks_may_come_and_go_in_any_order(place, steps, is_served):
    layer, x = nn.Linear(32, 24, device=place, dtype=torch.bfloat16), operands(place)[0]
    expected = exact(x, layer.weight, layer.bias)
    actions = {
        "swap": swap_linears,
        "restore": restore,
        "hook": lambda layer: accelerate.cpu_offload(layer, place),
        "unhook": accelerate.hooks.remove_hook_from_module,
    }
    for step in steps.split():
        actions[step](layer)
    with always_serve():
        assert bool(events_of(lambda: layer(x))) == bool(report(layer).share) == is_served
        torch.testing.assert_close(layer(x).double(), expected, rtol=0.02, atol=0.02)


def test_neither_library_is_imported_for_us():
    program = (
        "import sys, torch; from warpwave.torch import report, swap_linears;"
        "report(swap_linears(torch.nn.Linear(8, 8).half()));"
        "print({'transformers', 'accelerate'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "set()", done.stderr
