"""`from_pretrained` on checkpoints that the tests write."""

import copy
import functools

import pytest
import torch

from tests.support import checkpoints
from tests.support.checkpoints import AWQ, FP8, GPTQ, INT4, INT8, SCHEMES, compressed, write
from tests.support.decoders import (
    assert_same_bits,
    decoder,
    distance,
    generation_error,
    is_fused,
    prompts,
    quantized_layers,
    transformers,
)
from tests.support.pytorch import place as place
from warpwave import api
from warpwave.ops.quantization.host import E8M0_NAN
from warpwave.torch import from_pretrained, modules, optimize, report
from warpwave.torch.quantization import layer as quantized_layer
from warpwave.torch.quantization.quantizing import mark

DOWN = "model.layers.1.mlp.down_proj"


@pytest.fixture(autouse=True)
def compile_only_what_runs(monkeypatch):
    monkeypatch.setattr(modules, "compile_ahead", lambda decoder: None)


def assert_same_weights(model, exact):
    weights = {
        name: one.weight
        for name, one in copy.deepcopy(model).float().named_modules()
        if name.endswith("_proj")
    }
    for name, weight in weights.items():
        assert torch.equal(weight.cpu(), exact.get_submodule(name).weight.cpu()), name


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_quantised_checkpoint(place, tmp_path, scheme):
    settings, writer, quantizes_inputs = SCHEMES[scheme]
    exact = write(tmp_path, settings, writer, shards=1 + len(scheme) % 2 * 2).to(place)
    model, inputs = from_pretrained(tmp_path, place), prompts(place, 6, 3)
    layers = quantized_layers(model).values()
    assert len(layers) == (11 if "mixed" in scheme else 14) and model.dtype == torch.float16
    assert any(layer.quantizes_input for layer in layers) == quantizes_inputs
    assert model.lm_head.weight is model.model.embed_tokens.weight and not model.training
    assert_same_weights(model, exact)
    assert generation_error(model, exact, inputs) < 0.005
    assert is_fused(lambda: model.generate(**inputs, max_new_tokens=2))

    model.save_pretrained(tmp_path / "again")
    assert_same_bits(from_pretrained(tmp_path / "again", place), model)


@pytest.mark.parametrize(("scheme", "block"), [("fp8 blocks", 128), ("compressed int8", 192)])
def test_a_long_prompt_is_quantised_as_the_scheme_says(place, tmp_path, monkeypatch, scheme, block):
    monkeypatch.setattr(quantized_layer, "has_8_bit_mma", lambda format, device: True)
    exact = write(tmp_path, *SCHEMES[scheme][:2]).to(place)
    model = from_pretrained(tmp_path, place)
    assert model.get_submodule(DOWN).input_block == (1, block)
    assert 0.005 < generation_error(model, exact, prompts(place, 70)) < 0.15


def test_layers_in_different_orders_are_not_merged(place, tmp_path):
    writer = functools.partial(checkpoints.gptq, order_by=str)
    exact = write(tmp_path, GPTQ | {"desc_act": True}, writer).to(place)
    model = from_pretrained(tmp_path, place)
    assert "their columns in different orders" in str(report(model)) and report(model).share > 0.9
    assert generation_error(model, exact, prompts(place, 6, 3)) < 0.005


def test_another_architecture_with_a_quantised_head(place, tmp_path):
    config = transformers.PhiConfig(
        hidden_size=128,
        intermediate_size=192,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=200,
    )

    def quantize_the_head(tensors):
        del tensors["lm_head.weight"]
        stored, plain.lm_head.weight.data = checkpoints.awq(plain.lm_head.weight.data, "")
        tensors |= {f"lm_head.{part}": one for part, one in stored.items()}

    plain = transformers.PhiForCausalLM(config).half().eval()
    write(tmp_path, AWQ, checkpoints.awq, edit=quantize_the_head, model=plain).to(place)
    model, inputs = from_pretrained(tmp_path, place, dtype=torch.float16), prompts(place, 5)
    assert "lm_head" in quantized_layers(model) and report(model).share == 1
    assert distance(model(**inputs).logits, plain(**inputs).logits) < 0.005


def test_an_unquantised_checkpoint_and_the_options(place, tmp_path):
    plain = decoder("Llama", place, torch.float16)
    plain.generation_config.max_new_tokens = 3
    plain.save_pretrained(tmp_path / "inner")
    load = functools.partial(from_pretrained, tmp_path, place, subfolder="inner")
    model = load(attn_implementation="eager", rms_norm_eps=0.5)
    assert_same_bits(model, plain)
    assert (model.config._attn_implementation, model.config.rms_norm_eps) == ("eager", 0.5)
    assert is_fused(lambda: model.generate(**prompts(place, 4)))
    assert (
        model.generation_config.max_new_tokens == 3 and load(dtype="float32").dtype == torch.float32
    )
    assert_same_bits(load(quantize="int4"), optimize(plain, quantize="int4"))


def test_a_checkpoint_in_pytorchs_own_format(tmp_path):
    exact = write(tmp_path, *SCHEMES["gptq"][:2])
    path = tmp_path / "model.safetensors"
    torch.save(checkpoints.safetensors.load_file(path), tmp_path / "pytorch_model.bin")
    path.unlink()
    assert_same_weights(from_pretrained(tmp_path, "cpu"), exact)


def test_no_16_bit_weight_is_allocated(tmp_path):
    write(tmp_path, *SCHEMES["awq"][:2], model=decoder("Llama", "cpu", intermediate_size=2048))
    with torch.profiler.profile(profile_memory=True) as profile:
        from_pretrained(tmp_path, "cpu")
    sizes = {event.self_cpu_memory_usage / (128 * 2048) for event in profile.events()}
    assert 0.5 in sizes and not sizes & {2, 4}  # in bytes for each element of an MLP's weight


def test_transformers_keeps_its_own_quantizers(tmp_path):
    auto = transformers.quantizers.auto
    registries = auto.AUTO_QUANTIZER_MAPPING, auto.AUTO_QUANTIZATION_CONFIG_MAPPING
    write(tmp_path, *SCHEMES["gptq"][:2])
    from_pretrained(tmp_path, "cpu")
    for registry in registries:
        ours = [name for name, one in registry.items() if one.__module__.startswith("warpwave")]
        assert ours == ["warpwave-reader"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "hqq"}, "the method 'hqq'"),
        ({"load_in_4bit": True}, "the method 'bitsandbytes'"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "FP8 with fmt='e5m2'"),
        (GPTQ | {"bits": 3}, "GPTQ with bits=3"),
        (GPTQ | {"checkpoint_format": "marlin"}, "GPTQ with checkpoint_format='marlin'"),
        (AWQ | {"version": "gemv"}, "AWQ with version='gemv'"),
        (compressed("nvfp4-pack-quantized", FP8), "format='nvfp4-pack-quantized'"),
        (compressed("dense", INT8), "format='dense'"),
        (compressed("pack-quantized", INT4 | {"num_bits": 2}), "with int2 weights"),
        (compressed("int-quantized", INT8 | {"symmetric": False}), "asymmetric int8 weights"),
        (checkpoints.MIXED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (
            checkpoints.MIXED | {"transform_config": {"config_groups": {"R1": {}}}},
            "transform_config",
        ),
    ],
)
def test_a_scheme_that_we_lack_is_named_before_any_weight_is_needed(tmp_path, settings, message):
    transformers.LlamaConfig(quantization_config=settings).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"cannot read checkpoints of .*{message}"):
        from_pretrained(tmp_path, "cpu")


def without(key):
    return lambda tensors: tensors.pop(key)


def changed(key, change):
    return lambda tensors: tensors.update({key: change(tensors[key])})


def added(key):
    return lambda tensors: tensors.update({key: torch.ones(128)})


@pytest.mark.parametrize(
    ("scheme", "edit", "message"),
    [
        ("fp8 blocks", without(f"{DOWN}.weight_scale_inv"), f"{DOWN}.weight in .* no scales"),
        ("fp8 blocks", changed(f"{DOWN}.weight_scale_inv", torch.t), f"{DOWN}: .*scale has shape"),
        ("fp8 blocks", changed(f"{DOWN}.weight", torch.Tensor.half), "stored as torch.float16"),
        ("fp8 tensors", changed(f"{DOWN}.weight", lambda w: w[:64]), r"needs \(128, 192\)"),
        ("awq", changed(f"{DOWN}.scales", lambda scales: scales / 0), "NaN or infinity"),
        ("awq", without("model.norm.weight"), "lacks 1 tensors, such as model.norm.weight"),
        ("awq", added("model.layers.0.mlp.act_fn.scales"), "no place for .*act_fn.scales"),
        ("awq", added("model.layers.0.mlp.experts.0.qweight"), "mixtures of experts"),
        ("gptq", added(f"{DOWN}.bias"), "has a bias, and the model's layer has none"),
        ("gptq v2 desc_act", without(f"{DOWN}.g_idx"), f"lacks {DOWN}.g_idx"),
        ("compressed int4 actorder", without(f"{DOWN}.weight_zero_point"), "lacks .*zero_point"),
        ("compressed mixed", added("model.layers.0.mlp.up_proj.weight_scale"), "leaves it out"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, scheme, edit, message):
    write(tmp_path, *SCHEMES[scheme][:2], edit=edit)
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path, "cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "fp8"}, "quantised already"),
        ({"quantize": "int3"}, "quantize='int3'"),
        ({"quantization_config": GPTQ}, "quantization_config cannot be given"),
        ({"device_map": "auto"}, "device_map cannot be given"),
    ],
)
def test_bad_options(tmp_path, options, message):
    write(tmp_path, *SCHEMES["awq"][:2])
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path, **options)


def test_a_saved_layer_with_a_nan_among_its_mxfp4_scales_is_refused(tmp_path):
    model = decoder("Llama", "cpu")
    layer = model.get_submodule(DOWN)
    weight = api.quantize(layer.weight.data, "mxfp4")
    weight.scale[3, 0] = E8M0_NAN
    quantized_layer.QuantizedLinear.take_over(layer, weight, False, torch.bfloat16)
    mark(model)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"{DOWN}: its scales have NaN"):
        from_pretrained(tmp_path, "cpu")
