"""Tiny decoders of transformers' own classes, and how far their logits are from float32's."""

import copy

import pytest
import torch

from tests.support.pytorch import events_of
from warpwave.torch import QuantizedLinear, optimize

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 200,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "pad_token_id": 0,
    "eos_token_id": None,
}
ROPE = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 32, "long_factor": [3.0] * 32}
SOME_SLIDING = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
MODELS = {
    "llama": ("Llama", {}),
    "llama with biases": (
        "Llama",
        {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
    ),
    "llama 3": ("Llama", {"rope_parameters": ROPE | LLAMA3, "tie_word_embeddings": True}),
    "dynamic rope": (
        "Llama",
        {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 16},
    ),
    "longrope": ("Llama", {"rope_parameters": ROPE | LONGROPE, "max_position_embeddings": 64}),
    "mistral": ("Mistral", {"sliding_window": 8}),
    "qwen2": ("Qwen2", {"rope_parameters": ROPE | {"rope_type": "yarn"}, **SOME_SLIDING}),
    "qwen3": ("Qwen3", {"rms_norm_eps": 0.1, **SOME_SLIDING}),
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3}
QWEN3_MOE = EXPERTS | {"moe_intermediate_size": 64, "rms_norm_eps": 0.1}
OLMOE = EXPERTS | {"intermediate_size": 64, "head_dim": 32}  # as its norms' sizes assume
MIXTURES = {
    "mixtral": ("Mixtral", {"num_local_experts": 4, "intermediate_size": 64, "sliding_window": 8}),
    "qwen3 moe": ("Qwen3Moe", QWEN3_MOE | {"norm_topk_prob": True}),
    "qwen3 moe with dense layers": (
        "Qwen3Moe",
        QWEN3_MOE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": 6},
    ),
    "olmoe": ("Olmoe", OLMOE | {"rms_norm_eps": 0.1, "attention_bias": True}),
    "olmoe with a clip": ("Olmoe", OLMOE | {"clip_qkv": 1.0, "norm_topk_prob": True}),
}


def decoder(family, place, dtype=torch.bfloat16, **options):
    """No norm's weight is 1 and no bias 0, and the attention is far from uniform."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, weight in model.named_parameters():
        deviation = weight.shape[-1] ** -0.5 if weight.ndim >= 2 else 0.3
        weight.data.normal_(float("norm" in name), deviation)
    return model.to(place)


def pair(place, name="llama", dtype=torch.float32):
    family, options = (MODELS | MIXTURES)[name]
    plain = decoder(family, place, dtype, **options)
    return plain, optimize(copy.deepcopy(plain))


def prompts(place, *lengths):
    """Padded on the left."""
    tokens = torch.randint(1, SIZES["vocab_size"], (len(lengths), max(lengths)))
    mask = torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]
    return {"input_ids": (tokens * mask).to(place), "attention_mask": mask.long().to(place)}


def is_fused(work):
    return "warpwave::fused_decode_attention" in events_of(work)


def logits_along(model, inputs, sequences=None, **options):
    """The tokens that `generate` chose and its logits. With `sequences`, it has to choose those."""

    def force(so_far, scores):
        following = sequences[:, so_far.shape[1], None]
        return torch.full_like(scores, -torch.inf).scatter(1, following, 0)

    forcing = [] if sequences is None else [force]
    found = model.generate(
        **inputs,
        **{"do_sample": False, "output_logits": True, "return_dict_in_generate": True} | options,
        logits_processor=transformers.LogitsProcessorList(forcing),
    )
    return found.sequences, torch.stack(found.logits)


def errors(plain, optimized, inputs, **options):
    """Of the two models' logits against the plain one's in float32, along the same tokens."""
    sequences, ours = logits_along(optimized, inputs, **options)
    _, theirs = logits_along(plain, inputs, sequences, **options)
    _, exact = logits_along(copy.deepcopy(plain).float(), inputs, sequences, **options)
    return [((one - exact).norm() / exact.norm()).item() for one in (theirs, ours)]


def quantized_layers(model):
    return {name: one for name, one in model.named_modules() if isinstance(one, QuantizedLinear)}


def distance(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def generation_error(model, exact, inputs, **options):
    sequences, ours = logits_along(model, inputs, max_new_tokens=4, **options)
    return distance(ours, logits_along(exact, inputs, sequences, max_new_tokens=4)[1])


def assert_same_bits(model, other):
    first, second = model.state_dict(), other.state_dict()
    assert first.keys() == second.keys()
    for name, one in first.items():
        assert (one.dtype, one.shape) == (second[name].dtype, second[name].shape), name
        bits = (tensor.flatten().view(torch.uint8).cpu() for tensor in (one, second[name]))
        assert torch.equal(*bits), name
