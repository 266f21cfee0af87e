"""A model's weights as the fused operations take them.

All are views of its own parameters, and never those themselves. A graph holds their addresses, so
their memory has to last even if the model is moved or restored during a call.
"""

import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from warpwave.api import Quantized
from warpwave.torch.generation import merging
from warpwave.torch.generation.architectures import (
    ACTIVATIONS,
    Architecture,
    architecture_of,
    merged_layers,
)
from warpwave.torch.quantization.layer import QuantizedLinear

_merging = threading.Lock()


class Projection(NamedTuple):
    weight: Tensor | Quantized
    bias: Tensor | None
    options: dict[str, Any]  # of `ww.linear`
    input_block: tuple[int, int] | None = None  # if a prompt's many rows are quantised too

    @property
    def columns(self) -> int:
        """Of its result."""
        return self.weight.shape[0] // (2 if self.options.get("gated") else 1)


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
                merging.separate(layer)
    merging.remove_hooks(model)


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
        heads=_rows(qkv[0]) // attention.head_dim,
        kv_heads=_rows(qkv[1]) // attention.head_dim,
        head_size=attention.head_dim,
        window=operator.attrgetter(architecture.window)(attention) if architecture.window else None,
        scale=attention.scaling,
        qk_norm=qk_norm,
    )


def _rows(layer: Any) -> int:
    return len(layer.weight_values if isinstance(layer, QuantizedLinear) else layer.weight)


def _projection(layers: Sequence[Any], norm: Any = None, **options: Any) -> Projection:
    if norm is not None:
        options |= {"rms_weight": norm.weight.data, "rms_eps": norm.variance_epsilon}
    weight, bias = merging.merged(layers)
    input_block = layers[0].input_block if isinstance(weight, Quantized) else None
    return Projection(weight, bias, options, input_block)
