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
from warpwave.torch.experts.weights import MoeArguments, activation_name, moe_arguments
from warpwave.torch.generation import merging
from warpwave.torch.generation.architectures import (
    Architecture,
    architecture_of,
    is_mixture,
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


class Norm(NamedTuple):
    weight: Tensor
    eps: float


class Mlp(NamedTuple):
    gate_up: Projection
    down: Projection


class Mixture(NamedTuple):
    norm: Norm
    router: Tensor
    top_k: int
    normalizes: bool  # whether a token's weights add up to 1
    experts: MoeArguments


class Block(NamedTuple):
    qkv: Projection
    output: Projection
    mlp: Mlp | Mixture
    heads: int
    kv_heads: int
    head_size: int
    window: int | None
    scale: float
    qk_norm: dict[str, Any]  # the arguments of `ww.fused_decode_attention`, if it has one
    norms_of_all_heads: tuple[Norm, ...]  # of the queries and of the keys, if it has these instead
    clip: float | None  # the bound on its queries, keys and values

    @property
    def projections(self) -> tuple[Projection, ...]:
        """Each one that reads the residual stream is followed by one that adds to it."""
        return self.qkv, self.output, *(self.mlp if isinstance(self.mlp, Mlp) else ())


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
    attention, qkv = block.self_attn, merged_layers(block)[0]
    qk_norm, has_wide_norms = {}, architecture.qk_norm == "all heads"
    if architecture.qk_norm == "each head":
        qk_norm = {
            "query_norm": attention.q_norm.weight.data,
            "key_norm": attention.k_norm.weight.data,
            "eps": attention.q_norm.variance_epsilon,
        }
    return Block(
        qkv=_projection(qkv, block.input_layernorm),
        output=_projection([attention.o_proj]),
        mlp=_mixture(block) if is_mixture(block.mlp) else _mlp(block),
        heads=_rows(qkv[0]) // attention.head_dim,
        kv_heads=_rows(qkv[1]) // attention.head_dim,
        head_size=attention.head_dim,
        window=_setting(attention, architecture.window),
        scale=attention.scaling,
        qk_norm=qk_norm,
        norms_of_all_heads=(_norm(attention.q_norm), _norm(attention.k_norm))
        if has_wide_norms
        else (),
        clip=_setting(attention, architecture.clip),
    )


def _setting(attention: nn.Module, path: str | None) -> Any:
    return operator.attrgetter(path)(attention) if path else None


def _norm(module: Any) -> Norm:
    return Norm(module.weight.data, module.variance_epsilon)


def _mlp(block: Any) -> Mlp:
    gating = {"gated": True, "activation": activation_name(type(block.mlp.act_fn))}
    gate_up = _projection(merged_layers(block)[1], block.post_attention_layernorm, **gating)
    return Mlp(gate_up, _projection([block.mlp.down_proj]))


def _mixture(block: Any) -> Mixture:
    router, experts = block.mlp.gate, moe_arguments(block.mlp.experts)
    assert isinstance(experts, MoeArguments)
    normalizes = bool(getattr(router, "norm_topk_prob", True))  # Mixtral's always does
    norm = _norm(block.post_attention_layernorm)
    return Mixture(norm, router.weight.data, router.top_k, normalizes, experts)


def _rows(layer: Any) -> int:
    return len(layer.weight_values if isinstance(layer, QuantizedLinear) else layer.weight)


def _projection(layers: Sequence[Any], norm: Any = None, **options: Any) -> Projection:
    if norm is not None:
        options |= {"rms_weight": norm.weight.data, "rms_eps": norm.variance_epsilon}
    weight, bias = merging.merged(layers)
    input_block = layers[0].input_block if isinstance(weight, Quantized) else None
    return Projection(weight, bias, options, input_block)
