"""The prompt's pass through a decoder: the fused GEMMs, and PyTorch's attention."""

import functools
import threading
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from warpwave import api
from warpwave.torch.generation.kernels import project
from warpwave.torch.generation.weights import Block, Decoder

# cuDNN's attention compiles a kernel for each new length.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_choosing_backends = threading.Lock()  # which are global


def rotary_at(decoder: Decoder, positions: Tensor) -> Tensor:
    """The model's own cosines and then its sines, in float32, along a new last axis."""
    cos, sin = decoder.rope(positions.new_empty(0, dtype=torch.float32), positions)
    return torch.cat([cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]], -1)


def prefill(
    decoder: Decoder, tokens: Tensor, positions: Tensor, starts: Tensor | None, caches: list[Tensor]
) -> Tensor:
    """Fills the caches, and returns the last token's hidden state. `starts` is for padding."""
    (batch, length), new = tokens.shape, decoder.embedding.new_empty
    # In 16 bits, the residual stream would have a larger error than all else together.
    hidden = functional.embedding(tokens.flatten(), decoder.embedding).float()
    cos, sin = rotary_at(decoder, positions)[:, :, None].chunk(2, -1)
    mask_of = functools.cache(functools.partial(_mask, tokens, starts))
    for block, cache in zip(decoder.blocks, caches, strict=True):
        qkv = project(block.qkv, hidden, new(len(hidden), block.qkv.columns))
        qkv = qkv.view(batch, length, -1, block.head_size)
        attended = _attend(block, qkv, cos, sin, cache[:, :, :, :length], mask_of)
        project(block.output, attended.reshape(len(hidden), -1), hidden, adds=True)
        gated = project(block.gate_up, hidden, new(len(hidden), block.gate_up.columns))
        project(block.down, gated, hidden, adds=True)
    return hidden.view(batch, length, -1)[:, -1]


def _attend(
    block: Block,
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cache: Tensor,
    mask_of: Callable[[int | None], Tensor | None],
) -> Tensor:
    query, key, value = qkv.split([block.heads, block.kv_heads, block.kv_heads], 2)
    if norm := block.qk_norm:
        api.rms_norm(query, norm["query_norm"], norm["eps"], out=query)
        api.rms_norm(key, norm["key_norm"], norm["eps"], out=key)
    low, high = qkv[:, :, : -block.kv_heads].chunk(2, -1)
    turned_low, turned_high = low * cos, low * sin
    torch.addcmul(turned_low, high, sin, value=-1, out=low)
    torch.addcmul(turned_high, high, cos, out=high)
    cache.copy_(qkv[:, :, block.heads :].unflatten(2, (2, -1)).permute(2, 0, 3, 1, 4))
    mask = mask_of(block.window)
    if mask is not None or (qkv.is_cuda and qkv.dtype == torch.float32):
        # The only fused kernel for these takes no groups.
        key, value = (
            one.repeat_interleave(block.heads // block.kv_heads, 2) for one in (key, value)
        )
    with _choosing_backends, sdpa_kernel(_BACKENDS):
        return functional.scaled_dot_product_attention(
            *(one.transpose(1, 2) for one in (query, key, value)),
            attn_mask=mask,
            is_causal=mask is None,
            scale=block.scale,
            enable_gqa=True,
        ).transpose(1, 2)


def _mask(tokens: Tensor, starts: Tensor | None, window: int | None) -> Tensor | None:
    """None where it is only causal."""
    length = tokens.shape[1]
    if starts is None and (window is None or length <= window):
        return None
    keys = torch.arange(length, device=tokens.device)
    queries = keys[:, None]
    mask = (keys <= queries) & (keys > queries - (window or length))
    # Padding attends to itself, since a row without any key would give NaN.
    return mask if starts is None else mask & (keys >= queries.minimum(starts[:, None, None, None]))
