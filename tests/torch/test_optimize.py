"""What `optimize` does to a model, and what it leaves to the ordinary path."""

import copy
import gc
import pickle
import sys
import weakref

import pytest
import torch
from torch import nn

from tests.support.decoders import decoder, errors, is_fused, logits_along, prompts, transformers
from tests.support.pytorch import place as place
from warpwave.torch import optimize, report, restore

huggingface_hub = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.filterwarnings("ignore:optimize serves none")


@pytest.fixture
def plain(place):
    return decoder("Qwen2", place, torch.float32, tie_word_embeddings=True)


@pytest.fixture
def model(plain):
    return optimize(copy.deepcopy(plain))


def storages(model):
    return {
        w.untyped_storage().data_ptr(): w.untyped_storage().nbytes() for w in model.parameters()
    }


def assert_fused_and_like(model, plain):
    inputs = prompts(model.device, 6, 3)
    assert errors(plain, model, inputs, max_new_tokens=4)[1] < 1e-5
    assert is_fused(lambda: model.generate(**inputs, max_new_tokens=2))


def test_merging_takes_no_memory_and_keeps_the_parameters(plain):
    model = copy.deepcopy(plain)
    parameters = list(model.parameters())
    assert optimize(optimize(model)) is model and report(model).share == 1
    assert list(map(id, parameters)) == list(map(id, model.parameters()))
    assert len(storages(model)) == len(storages(plain)) - 2 * 5
    assert sum(storages(model).values()) == sum(storages(plain).values())
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_save_pretrained(model, plain, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(model.device)
    assert loaded.config.architectures == ["Qwen2ForCausalLM"]
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert_fused_and_like(model, plain)


def save_with_accelerate(model, folder):
    pytest.importorskip("accelerate").Accelerator().save_model(model, folder)


def save_with_safetensors(model, folder):
    safetensors.save_model(model, folder / "model.safetensors")


@pytest.mark.parametrize(
    "save", [save_with_accelerate, save_with_safetensors, huggingface_hub.save_torch_model]
)
@pytest.mark.parametrize("part", ["", "model.layers.1"])
def test_no_saver_takes_merged_weights_for_tied_ones(place, tmp_path, save, part):
    plain = decoder("Qwen2", place, torch.float32)
    save(optimize(copy.deepcopy(plain)).get_submodule(part), tmp_path)
    saved = safetensors.load_file(tmp_path / "model.safetensors", str(place))
    expected = dict(plain.get_submodule(part).state_dict())
    torch.testing.assert_close(saved, expected, rtol=0, atol=0)


def test_a_state_dict_is_still_the_weights_themselves(model):
    weights = dict(model.named_parameters())
    state, variables = model.state_dict(), model.state_dict(keep_vars=True)
    for name, weight in weights.items():
        assert state[name].data_ptr() == weight.data_ptr() and variables[name] is weight
        assert state[name].untyped_storage().nbytes() == weight.nbytes
    expected = copy.deepcopy(state)
    model.half()  # which lets go of the merged tensors
    torch.testing.assert_close(state, expected, rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_optimized_too(model, plain, duplicate):
    assert_fused_and_like(duplicate(model), plain)


def scale_in_place(model):
    model.model.layers[1].self_attn.k_proj.weight.data.mul_(2)


def replace_a_parameter(model):
    layer = model.model.layers[0].mlp.up_proj
    layer.weight = nn.Parameter(-layer.weight)


def load_by_assignment(model):
    model.load_state_dict({n: w.flip(0) for n, w in model.state_dict().items()}, assign=True)


def cast_there_and_back(model):
    model.half().float()


def add_tokens(model):
    torch.manual_seed(0)
    model.resize_token_embeddings(203, mean_resizing=False)


def take_a_training_step(model):
    tokens = torch.arange(1, 9, device=model.device)[None]
    model(tokens, labels=tokens).loss.backward()
    torch.optim.SGD(model.parameters(), 0.01).step()


@pytest.mark.parametrize(
    "change",
    [
        *(scale_in_place, replace_a_parameter, load_by_assignment),
        *(cast_there_and_back, add_tokens, take_a_training_step),
    ],
)
def test_changed_weights_are_used(model, plain, change):
    assert_fused_and_like(model, plain)
    for one in (model, plain):
        change(one)
    assert_fused_and_like(model, plain)


def test_merging_in_inference_mode_leaves_the_weights_trainable(model):
    cast_there_and_back(model)
    with torch.inference_mode():
        assert is_fused(lambda: model.generate(**prompts(model.device, 4), max_new_tokens=8))
    take_a_training_step(model)
    assert model.model.layers[0].self_attn.q_proj.weight.grad.any()


def test_restore(model, plain):
    assert type(restore(model)) is type(plain) and b"warpwave" not in pickle.dumps(model)
    assert sorted(storages(model).values()) == sorted(storages(plain).values())
    for ours, theirs in zip(model.modules(), plain.modules(), strict=True):
        assert type(ours) is type(theirs) and vars(ours).keys() == vars(theirs).keys()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_dropping_a_model_frees_it_at_once(plain):
    model = optimize(copy.deepcopy(plain))
    model.generate(**prompts(model.device, 4), max_new_tokens=8)
    weight = weakref.ref(model.lm_head.weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


def add_a_hook(model):
    model.model.layers[1].mlp.register_forward_hook(lambda module, inputs, output: 2 * output)


def add_an_adapter(model):
    attention = model.model.layers[0].self_attn
    attention.v_proj = nn.Sequential(attention.v_proj, nn.Tanh())


def replace_a_forward(model):
    model.model.norm.forward = lambda hidden: hidden


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (add_a_hook, "model.layers.1.mlp has a hook"),
        (add_an_adapter, "model.layers.0.self_attn.v_proj is a torch.nn.modules.container.Seq"),
        (replace_a_forward, "model.norm has had its forward replaced"),
        (nn.Module.double, "the weights are float64"),
    ],
)
def test_a_changed_model_takes_the_ordinary_path(model, plain, change, reason):
    inputs, logits = prompts(model.device, 6), []
    for one in (model, plain):
        change(one)
        logits.append(logits_along(one, inputs, max_new_tokens=4)[1])
    assert torch.equal(*logits) and f"the ordinary path, because {reason}" in str(report(model))


def with_a_hole(model, inputs):
    inputs["attention_mask"][0, 2] = 0
    return inputs


def with_embeddings(model, inputs):
    return {"inputs_embeds": model.get_input_embeddings()(inputs["input_ids"]).detach()}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (lambda model, inputs: inputs | {"num_beams": 2}, "Beam search"),
        (lambda model, inputs: inputs | {"output_hidden_states": True}, "because it returns"),
        (with_a_hole, "because its attention_mask has zeros elsewhere"),
        (with_embeddings, "because it has the argument inputs_embeds"),
    ],
)
def test_another_call_takes_the_ordinary_path(model, plain, arguments, reason):
    inputs = arguments(plain, prompts(model.device, 6))
    ours, theirs = (logits_along(one, inputs, max_new_tokens=4)[1] for one in (model, plain))
    assert torch.equal(ours, theirs) and reason in str(report(model))
    assert_fused_and_like(model, plain)
    assert "because" not in str(report(model))


def test_another_architecture_is_only_swapped(place):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=200)
    plain = transformers.GPT2LMHeadModel(config).to(place).eval()
    model, inputs = optimize(copy.deepcopy(plain)), prompts(place, 5)
    assert "because GPT2LMHeadModel is none of LlamaForCausalLM" in str(report(model))
    assert type(model.lm_head) is not nn.Linear
    assert torch.equal(*(one.generate(**inputs, max_new_tokens=4) for one in (model, plain)))


@pytest.mark.parametrize("version", ["4.57.6", "5.9.0"])
def test_an_old_transformers_takes_the_ordinary_path(model, monkeypatch, version):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", version)
    assert not is_fused(lambda: model.generate(**prompts(model.device, 4), max_new_tokens=2))
    assert f"because transformers {version} is older than 5.17" in str(report(model))
