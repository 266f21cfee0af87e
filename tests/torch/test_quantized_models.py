"""`optimize(quantize=...)`, and the layers that it leaves."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn

import warpwave as ww
from tests.support.decoders import (
    MODELS,
    assert_same_bits,
    decoder,
    distance,
    generation_error,
    is_fused,
    logits_along,
    prompts,
    quantized_layers,
    transformers,
)
from tests.support.pytorch import events_of
from tests.support.pytorch import place as place
from warpwave.backends import get_device
from warpwave.torch import QuantizedLinear, from_pretrained, modules, optimize, report, restore
from warpwave.torch.generation.kernels import compile_ahead
from warpwave.torch.quantization import layer as quantized_layer
from warpwave.torch.quantization import quantizing

formats = pytest.mark.parametrize("format", ["fp8", "int4"])


@pytest.fixture(autouse=True)
def compile_only_what_runs(monkeypatch):
    monkeypatch.setattr(modules, "compile_ahead", lambda decoder: None)


@pytest.fixture
def with_8_bit_inputs(monkeypatch):
    monkeypatch.setattr(quantized_layer, "has_8_bit_mma", lambda format, device: True)


def trio(place, format, name="qwen2"):
    """The original, the quantised one, and a float32 one with the latter's weights."""
    plain = decoder(MODELS[name][0], place, torch.float16, **MODELS[name][1])
    model, exact = optimize(copy.deepcopy(plain), quantize=format), copy.deepcopy(plain).float()
    for name, layer in quantized_layers(model).items():
        exact.get_submodule(name).weight.data = ww.dequantize(layer.quantized, "float32")
    return plain, model, exact


@formats
def test_every_way_of_running_it(place, format):
    (plain, model, exact), inputs = trio(place, format), prompts(place, 6, 3)
    for name, layer in quantized_layers(model).items():
        error = distance(layer.weight.float(), plain.get_submodule(name).weight.float())
        assert layer.format == format and 0.01 < error < {"fp8": 0.03, "int4": 0.11}[format]
    assert len(quantized_layers(model)) == 14 and model.lm_head.weight.dtype == torch.float16
    assert generation_error(model, exact, inputs) < 0.005
    assert is_fused(lambda: model.generate(**inputs, max_new_tokens=2))
    beams = [logits_along(one, inputs, max_new_tokens=2, num_beams=2)[1] for one in (model, exact)]
    assert distance(*beams) < 0.005

    tokens = inputs["input_ids"][:1]
    for one in (model, exact):
        one(tokens, labels=tokens).loss.backward()
    for name in ("model.embed_tokens.weight", "model.layers.0.self_attn.v_proj.bias"):
        assert distance(*(one.get_parameter(name).grad for one in (model, exact))) < 0.01


@pytest.mark.parametrize(("columns", "expected"), [(64, None), (128, (1, 128)), (500, (1, 320))])
def test_inputs_are_quantised_only_in_blocks_that_tensor_cores_take(
    with_8_bit_inputs, cpu, columns, expected
):
    weight = ww.quantize(torch.randn(8, 320).half(), "int8", (1, columns))
    assert QuantizedLinear(weight, quantizes_input=True).input_block == expected


def test_only_many_rows_of_a_prompt_are_quantised(place, with_8_bit_inputs):
    _, model, exact = trio(place, "fp8")

    def quantizations(work):
        return events_of(work).count("warpwave::quantize")

    for lengths, count in (((64,), 0), ((65,), 8), ((1,) * 65, 8)):
        inputs = prompts(place, *lengths)
        assert quantizations(lambda: model.generate(**inputs, max_new_tokens=3)) == count  # noqa: B023
    inputs = prompts(place, 65)
    assert 0.005 < generation_error(model, exact, inputs) < 0.15
    assert quantizations(lambda: model(**inputs)) == 14
    assert distance(model(**inputs).logits, exact(**inputs).logits) < 0.15
    assert "fp8 weights, and fp8 inputs beyond 64 rows" in str(report(model))


@formats
def test_no_request_waits_for_the_compiler(place, monkeypatch, with_8_bit_inputs, format):
    device = get_device(str(place))
    monkeypatch.setattr(modules, "compile_ahead", compile_ahead)
    monkeypatch.setattr(device, "_kernels", {})
    model = optimize(decoder("Qwen3", place, num_hidden_layers=1), quantize=format)
    monkeypatch.setattr(device, "_load_kernel", lambda kernel: pytest.fail(f"compiled {kernel}"))
    for lengths in ((1,), (700,), (37, 2, 11), (2,) * 70, (300,) * 13 + (1,), (241,) * 17):
        tokens = model.generate(**prompts(place, *lengths), max_new_tokens=6)
        assert tokens.shape == (len(lengths), max(lengths) + 6)


@pytest.mark.parametrize("was_merged", [False, True])
def test_the_16_bit_weights_are_freed_as_it_goes(place, monkeypatch, was_merged):
    model = decoder("Llama", place, torch.float16)
    model = optimize(model) if was_merged else model
    layers = [one for one in model.model.modules() if isinstance(one, nn.Linear)]
    storages, alive = [weakref.ref(one.weight.untyped_storage()) for one in layers], []
    quantize = quantizing.quantized_weight

    def counting(*arguments):
        alive.append(sum(storage() is not None for storage in storages))
        return quantize(*arguments)

    monkeypatch.setattr(quantizing, "quantized_weight", counting)
    gc.disable()
    try:
        optimize(model, quantize="fp8")
    finally:
        gc.enable()
    assert all(count <= 14 - at + 2 * was_merged for at, count in enumerate(alive))
    assert len(alive) == 14 and not any(storage() for storage in storages)
    held = {one.weight_values.untyped_storage() for one in layers}
    assert len(held) == 8
    assert sum(map(len, held)) == sum(one.in_features * one.out_features for one in layers)


@formats
def test_copies_and_casts_keep_the_bits(place, format):
    (_, model, exact), inputs = trio(place, format), prompts(place, 6, 3)
    expected = logits_along(model, inputs, max_new_tokens=4)[1]
    moved = copy.deepcopy(model).cpu().to(place)
    cast = copy.deepcopy(model).to(torch.float32).half()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), moved, cast):
        assert_same_bits(other, model)
        assert is_fused(lambda: other.generate(**inputs, max_new_tokens=2))  # noqa: B023
    assert torch.equal(logits_along(moved, inputs, max_new_tokens=4)[1], expected)
    layer = model.model.layers[0].mlp.up_proj
    assert_same_bits(copy.deepcopy(layer).bfloat16().type(torch.float64), layer)
    assert generation_error(model.float(), exact, inputs) < 0.001
    assert "dequantised to torch.float32 in every call" in str(report(model))


def test_load_state_dict(place):
    (plain, model, _), inputs = trio(place, "fp8"), prompts(place, 6, 3)
    other = copy.deepcopy(plain)
    other.model.layers[0].self_attn.k_proj.weight.data.neg_()
    optimize(other, quantize="fp8").load_state_dict(model.state_dict())
    assert torch.equal(*(logits_along(one, inputs, max_new_tokens=3)[1] for one in (model, other)))
    for state in (plain.state_dict(), trio(place, "int4")[1].state_dict()):
        with pytest.raises(RuntimeError, match=r"q_proj\.weight is not quantised as this layer is"):
            other.load_state_dict(state, strict=False)
    with pytest.raises(RuntimeError, match="size mismatch"):
        plain.load_state_dict(model.state_dict(), strict=False)


@formats
def test_save_and_load(place, tmp_path, format):
    (_, model, _), inputs = trio(place, format, "llama 3"), prompts(place, 6, 3)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    loaded = from_pretrained(tmp_path, place)
    assert_same_bits(loaded, model)
    assert torch.equal(*(logits_along(one, inputs, max_new_tokens=3)[1] for one in (model, loaded)))
    with pytest.raises(RuntimeError, match="mismatched"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def gpt2():
    config = transformers.GPT2Config(n_embd=128, n_layer=1, n_head=2, vocab_size=200)
    return transformers.GPT2LMHeadModel(config), 4


def classifier():
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.BertConfig(**sizes, num_hidden_layers=1, vocab_size=200, num_labels=50)
    return transformers.BertForSequenceClassification(config), 7


def llava():
    """transformers saves its layers under other names."""
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**sizes),
        text_config=transformers.LlamaConfig(**sizes, vocab_size=200),
    )
    return transformers.LlavaForConditionalGeneration(config), 15


@pytest.mark.parametrize("build", [gpt2, classifier, llava])
def test_another_architecture(place, tmp_path, build):
    plain, count = build()
    plain, inputs = plain.to(place).half().eval(), prompts(place, 5)
    model = optimize(copy.deepcopy(plain), quantize="fp8")
    assert len(quantized_layers(model)) == count
    assert "every call, with fp8 weights" in str(report(model))
    assert 0 < distance(model(**inputs).logits.float(), plain(**inputs).logits.float()) < 0.1
    model.save_pretrained(tmp_path)
    assert_same_bits(from_pretrained(tmp_path, place), model)


def test_a_saved_layer_of_version_1_keeps_its_meaning(cpu):
    """Do not change these numbers: users' files hold such headers and this packing."""
    saved = {
        "weight": torch.tensor([1, 2, 1, 32, 1, 32, 0]),
        "weight_values": torch.tensor(
            [[0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE] + [0x33] * 8]
        ).byte(),
        "weight_scale": torch.tensor([[0.5]], dtype=torch.bfloat16),
        "weight_zero_point": torch.tensor([[3]], dtype=torch.uint8),
    }
    codes = [code for j in range(4) for code in (j, j + 4, j + 8, j + 12, 3, 3, 3, 3)]
    weight, quantizes_input = quantized_layer.saved_weight(saved)
    assert ww.dequantize(weight).tolist() == [[(code - 3) / 2 for code in codes]]
    state = QuantizedLinear(weight, quantizes_input=quantizes_input).state_dict()
    torch.testing.assert_close(dict(state), saved, rtol=0, atol=0)


def test_what_stays_in_16_bits(place):
    parts = {name: nn.Linear(64, 64) for name in ("plain", "tied", "twin", "gate")}
    parts["tied"].weight = parts["twin"].weight
    model = nn.ModuleDict(parts | {"attention": nn.MultiheadAttention(64, 2)})
    assert list(quantized_layers(optimize(model.to(place).half(), quantize="int4"))) == ["plain"]


def test_the_layer_under_autocast_and_torch_compile(place):
    weight = ww.quantize(torch.randn(64, 128, device=place).half(), "int8")
    layer, x = QuantizedLinear(weight, torch.randn(64, device=place).half()), torch.randn(5, 128)
    x = x.to(place).half()
    with torch.no_grad():
        assert torch.equal(layer(x), ww.linear(x, weight, layer.bias))
        assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))
        with torch.autocast(place.type, torch.float16):
            assert torch.equal(layer.float()(x.float()), layer(x))


def spoil_the_last_weight(model):
    model.model.layers[1].mlp.down_proj.weight.data[3, 5] = torch.nan


def add_an_adapter(model):
    model.peft_config = {"default": None}


@pytest.mark.parametrize(
    ("change", "quantize", "message"),
    [
        (nn.Module.float, "fp8", "is torch.float32: cast the model to bfloat16 or float16 first"),
        (spoil_the_last_weight, "int4", "layers.1.mlp.down_proj has NaN or infinity"),
        (add_an_adapter, "fp8", "has adapters"),
        (lambda model: optimize(model, quantize="fp8"), "int4", "q_proj is quantised already"),
        (nn.Module.eval, "int8", "quantize='int8': expected None"),
    ],
)
def test_a_refusal_changes_nothing(place, change, quantize, message):
    change(model := decoder("Llama", place, torch.float16))
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        optimize(model, quantize=quantize)
    assert_same_bits(model, before)
    assert list(map(type, model.modules())) == list(map(type, before.modules()))
    assert model.config == before.config


def test_report_and_restore(place):
    _, model, _ = trio(place, "int4")
    with pytest.raises(ValueError, match="its 16-bit weights are gone"):
        restore(model)
    fused = "greedy and sampled generate(), fused"
    sizes = {f"{fused}, with int4 weights": 2 * 128 * (3 * 256 + 3 * 192), fused: 200 * 128}
    assert report(model).served == sizes and report(model).share == 1
