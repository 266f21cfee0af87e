"""Writes tiny checkpoints in other libraries' quantised formats, with none of our own code."""

import json
from functools import partial

import pytest
import torch
from torch import nn

from tests.support.decoders import decoder

safetensors = pytest.importorskip("safetensors.torch")

GROUP = 64
AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def words(codes, bits=4, places=None):
    """int32, packed along the last axis."""
    shifts = bits * torch.tensor(places or range(32 // bits))
    return (codes.long().unflatten(-1, (-1, 32 // bits)) << shifts).sum(-1).int()


def in_bytes(weight, name, dtype, block, scale_name="weight_scale", **more):
    """Each of these returns a layer's tensors and its exact weight."""
    (n, k), (rows, columns) = weight.shape, block
    grid = -(-n // rows), -(-k // columns)
    largest = 448 if dtype.is_floating_point else 127
    scale = (1 + torch.rand(grid)) * weight.abs().max() / largest
    spread = scale.repeat_interleave(rows, 0)[:n].repeat_interleave(columns, 1)[:, :k]
    values = (weight / spread).to(dtype)
    scale = scale.reshape(()) if min(block) >= 1000 else scale
    return {"weight": values, scale_name: scale, **more}, values.float() * spread


def packed_int8(weight, name):
    tensors, exact = in_bytes(weight, name, torch.int8, (1, GROUP))
    tensors["weight_packed"] = words(tensors.pop("weight").long() + 128, 8)
    return tensors | {"weight_shape": torch.tensor(weight.shape)}, exact


def int4(weight, name, is_symmetric, order_by):
    """Layers with an equal `order_by(name)` have the same order."""
    n, k = weight.shape
    group = torch.arange(k) // GROUP
    if order_by:
        seeded = torch.Generator().manual_seed(sum(order_by(name).encode()))
        group = group[torch.randperm(k, generator=seeded)]
    scale = ((1 + torch.rand(n, k // GROUP)) * weight.std() / 4).half()
    zero = torch.full(scale.shape, 8) if is_symmetric else torch.randint(6, 11, scale.shape)
    codes = ((weight / scale[:, group]).round() + zero[:, group]).clamp(0, 15)
    return codes, zero, scale, group.int(), (codes - zero[:, group]) * scale[:, group]


def parent(name):
    return name.rpartition(".")[0]


def gptq(weight, name, version=1, is_symmetric=False, order_by=None):
    is_symmetric = is_symmetric or "k_proj" in name  # so that merged layers differ in this
    codes, zero, scale, group, exact = int4(weight, name, is_symmetric, order_by)
    zeros = words(zero.T - int(version == 1))
    tensors = {"qweight": words(codes).T, "qzeros": zeros, "scales": scale.T, "g_idx": group}
    return tensors | {"bias": torch.zeros(len(weight)).half()}, exact


def awq(weight, name):
    codes, zero, scale, _, exact = int4(weight, name, False, None)
    qweight, qzeros = (words(one.T, places=AWQ_NIBBLES) for one in (codes, zero))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scale.T}, exact


def packed_int4(weight, name, is_symmetric=True, order_by=None):
    codes, zero, scale, group, exact = int4(weight, name, is_symmetric, order_by)
    tensors = {"weight_packed": words(codes), "weight_scale": scale}
    tensors |= {} if is_symmetric else {"weight_zero_point": words(zero.T).T}
    tensors |= {"weight_g_idx": group} if order_by else {}
    return tensors | {"weight_shape": torch.tensor(weight.shape)}, exact


def compressed(format, weights, inputs=None, targets=("Linear",), ignore=("lm_head",)):
    group = {"targets": targets, "weights": weights, "input_activations": inputs}
    settings = {"quant_method": "compressed-tensors", "format": format, "ignore": ignore}
    return settings | {"config_groups": {"group_0": group}, "quantization_status": "compressed"}


def mixed(weight, name):
    if "layers.0.mlp" in name:
        return None
    return fp8_rows(weight, name) if "self_attn" in name else packed_int4(weight, name)


FP8, INT8 = {"type": "float", "num_bits": 8}, {"type": "int", "num_bits": 8}
GROUPED = {"strategy": "group", "group_size": GROUP}
INT4 = {"type": "int", "num_bits": 4, **GROUPED}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM", "zero_point": True}
MIXED = compressed("mixed-precision", INT4, ignore=("lm_head", r"re:.*layers\.0\.mlp"))
MIXED["config_groups"]["group_1"] = {
    "targets": ["re:.*self_attn.*_proj$"],
    "format": "float-quantized",
    "weights": FP8 | {"strategy": "channel"},
    "input_activations": FP8,
}
fp8 = partial(in_bytes, dtype=torch.float8_e4m3fn)
fp8_rows = partial(fp8, block=(1, 1000))
# Each one's `quantization_config` and writer, and whether it quantises the inputs.
SCHEMES = {
    "fp8 blocks": (
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
        partial(fp8, block=(128, 128), scale_name="weight_scale_inv"),
        True,
    ),
    "fp8 tensors": (
        {"quant_method": "fp8", "activation_scheme": "static"},
        partial(fp8, block=(1000, 1000), input_scale=torch.tensor(0.1)),
        True,
    ),
    "compressed fp8": (
        compressed("float-quantized", FP8 | {"strategy": "channel"}),
        fp8_rows,
        False,
    ),
    "compressed int8": (
        compressed("int-quantized", INT8 | {"strategy": "channel"}, INT8),
        partial(in_bytes, dtype=torch.int8, block=(1, 1000)),
        True,
    ),
    "compressed packed int8": (compressed("pack-quantized", INT8 | GROUPED), packed_int8, False),
    "compressed int4": (compressed("pack-quantized", INT4), packed_int4, False),
    "compressed int4 actorder": (
        compressed("pack-quantized", INT4 | {"symmetric": False, "actorder": "group"}),
        partial(packed_int4, is_symmetric=False, order_by=parent),
        False,
    ),
    "compressed mixed": (MIXED, mixed, True),
    "gptq": (GPTQ, gptq, False),
    "gptq v2 desc_act": (
        GPTQ | {"checkpoint_format": "gptq_v2", "desc_act": True},
        partial(gptq, version=2, order_by=parent),
        False,
    ),
    "awq": (AWQ, awq, False),
}


def write(folder, settings, writer, shards=1, edit=None, model=None):
    """Returns the float32 model that the files stand for. `edit` may change their tensors."""
    model = model or decoder("Qwen2", "cpu", torch.float16, tie_word_embeddings=True)
    model.config.save_pretrained(folder)
    tensors = {name: one.data.clone() for name, one in model.named_parameters()}
    for name, layer in model.float().named_modules():
        is_chosen = isinstance(layer, nn.Linear) and name != "lm_head"
        if is_chosen and (written := writer(layer.weight.data, name)):
            del tensors[f"{name}.weight"]
            stored, layer.weight.data = written
            tensors = {f"{name}.{part}": one.clone() for part, one in stored.items()} | tensors
    if edit:
        edit(tensors)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    names = (
        [f"model-{at}.safetensors" for at in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    files = {key: names[at % shards] for at, key in enumerate(tensors)}  # which parts each layer
    for name in names:
        own = {key: one.contiguous() for key, one in tensors.items() if files[key] == name}
        safetensors.save_file(own, folder / name, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return model
