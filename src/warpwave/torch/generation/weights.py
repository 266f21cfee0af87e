"""A model's weights as the fused operations take them.

All are views of its own parameters, and never those themselves. A graph holds their addresses, so
their memory has to last even if the model is moved or restored during a call.
"""

import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from warpwave.arrays.torch_internals import state_dict_hooks
from warpwave.torch.generation.architectures import (
    ACTIVATIONS,
    Architecture,
    architecture_of,
    merged_layers,
)

_merging = threading.Lock()


class Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    options: dict[str, Any]  # of `ww.linear`

    @property
    def columns(self) -> int:
        """Of its result."""
        return len(self.weight) // (2 if self.options.get("gated") else 1)


class Block(NamedTuple):
    qkv: Projection
    output: Projection
    gate_up: Projection
    down: Projection
    heads: int
    kv_heads: int
    head_size: int
    window: int | None
    scale: float
    qk_norm: dict[str, Any]  # the arguments of `ww.fused_decode_attention`, if it has one


class Decoder(NamedTuple):
    embedding: Tensor
    blocks: list[Block]
    head: Projection
    rope: nn.Module


def decoder_of(model: Any) -> Decoder:
    """For a model without an `obstacle`. It merges the layers that are not merged."""
    architecture, body = architecture_of(model), model.model
    assert architecture
    with _merging:
        blocks = [
            _block(one, architecture) for one in body.layers[: model.config.num_hidden_layers]
        ]
    head = _projection([model.lm_head], body.norm)
    return Decoder(body.embed_tokens.weight.data, blocks, head, body.rotary_emb)


def unmerge(model: nn.Module) -> None:
    """Gives each parameter that is a part of a merged one its own storage again."""
    for block in model.modules():
        if hasattr(block, "self_attn") and hasattr(block, "mlp"):
            for layer in (layer for group in merged_layers(block) for layer in group):
                for one in layer.parameters():
                    if type(one) is nn.Parameter and one.untyped_storage().nbytes() > one.nbytes:
                        with torch.inference_mode(one.is_inference()):
                            one.data = one.data.clone()
    for hooks in map(state_dict_hooks, model.modules()):
        for key in [key for key, hook in hooks.items() if hook is _separate_storages]:
            del hooks[key]


def _separate_storages(layer: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    """Gives each part in a `state_dict` a storage that spans only its own share of the memory.

    Savers take tensors with one storage for tied ones: accelerate's would keep only the first.
    """
    for key in (f"{prefix}weight", f"{prefix}bias"):
        part: Any = state.get(key)
        if type(part) is Tensor and part.is_contiguous():
            storage, start = part.untyped_storage(), part.storage_offset() * part.itemsize
            if storage.nbytes() > part.nbytes:
                own = storage[start : start + part.nbytes]
                state[key] = part.new_empty(0).set_(own, 0, part.shape, part.stride())


def _block(block: Any, architecture: Architecture) -> Block:
    attention, mlp, (qkv, gate_up) = block.self_attn, block.mlp, merged_layers(block)
    gating = {"gated": True, "activation": ACTIVATIONS[type(mlp.act_fn).__name__]}
    qk_norm = {}
    if architecture.has_qk_norm:
        qk_norm = {
            "query_norm": attention.q_norm.weight.data,
            "key_norm": attention.k_norm.weight.data,
            "eps": attention.q_norm.variance_epsilon,
        }
    return Block(
        qkv=_projection(qkv, block.input_layernorm),
        output=_projection([attention.o_proj]),
        gate_up=_projection(gate_up, block.post_attention_layernorm, **gating),
        down=_projection([mlp.down_proj]),
        heads=len(qkv[0].weight) // attention.head_dim,
        kv_heads=len(qkv[1].weight) // attention.head_dim,
        head_size=attention.head_dim,
        window=operator.attrgetter(architecture.window)(attention) if architecture.window else None,
        scale=attention.scaling,
        qk_norm=qk_norm,
    )


def _projection(layers: Sequence[nn.Linear], norm: Any = None, **options: Any) -> Projection:
    for layer in layers if len(layers) > 1 else ():
        if _separate_storages not in state_dict_hooks(layer).values():
            layer.register_state_dict_post_hook(_separate_storages)
    weight = _merged([layer.weight for layer in layers])
    bias = None if layers[0].bias is None else _merged([layer.bias for layer in layers])
    if norm is not None:
        options |= {"rms_weight": norm.weight.data, "rms_eps": norm.variance_epsilon}
    return Projection(weight, bias, options)


def _merged(parts: Sequence[Tensor]) -> Tensor:
    """All their rows as one tensor. If they do not follow each other in memory, they are moved."""
    first, sizes = parts[0], [len(part) for part in parts]
    if len(parts) == 1:
        return first.data
    storage, end = first.untyped_storage().data_ptr(), first.data_ptr()
    for part in parts:
        place = part.untyped_storage().data_ptr(), part.data_ptr()
        if place != (storage, end) or not part.is_contiguous():
            break
        end += part.nbytes
    else:
        return first.data.as_strided((sum(sizes), *first.shape[1:]), first.stride())
    # Or a `generate` in inference mode would leave weights that cannot be trained.
    with torch.inference_mode(first.is_inference()):
        whole = torch.cat([part.data for part in parts])
        for part, rows in zip(parts, whole.split(sizes), strict=True):
            part.data = rows
    return whole
