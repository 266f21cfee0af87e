"""Greedy and sampled decoding, in place of transformers' loop.

The next step is queued before the host learns whether it is needed, so the GPU never waits for it.
Logits processors, stopping criteria and streamers are called as transformers calls them.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, StaticCache
from transformers.generation.utils import GenerateDecoderOnlyOutput

from warpwave.arrays.torch_internals import is_any_autocast_enabled, is_observed
from warpwave.torch.generation.graphs import capturing
from warpwave.torch.generation.request import Request
from warpwave.torch.generation.weights import Decoder

# The model's arguments that we honour, or that change no token. Another must be None or False.
_KNOWN_ARGUMENTS = ("attention_mask", "position_ids", "use_cache", "logits_to_keep", "tokenizer")


def call_obstacle(
    tokens: Tensor, config: Any, arguments: dict[str, Any], device: torch.device
) -> str | None:
    """Why this call of a model that we cover has to take the ordinary path."""
    if config.output_attentions or config.output_hidden_states:
        return "it returns attentions or hidden states"
    if config.is_assistant or config.prefill_chunk_size:
        return "it assists another model, or has a prefill_chunk_size"
    if is_any_autocast_enabled() or is_observed():
        return "it runs under autocast, a tracer or a mode"
    for name, value in arguments.items():
        if isinstance(value, Cache):
            is_plain = type(value) in (DynamicCache, StaticCache) and not value.offloading
            if not is_plain or value.get_seq_length():
                return "its cache is quantised or offloaded, or already holds tokens"
        elif name not in _KNOWN_ARGUMENTS and value is not None and value is not False:
            return f"it has the argument {name}"
    mask, positions = arguments.get("attention_mask"), arguments.get("position_ids")
    given = [one for one in (tokens, mask, positions) if one is not None]
    if not tokens.numel() or positions is None or any(one.device != device for one in given):
        return "its inputs are empty, or not on the model's device"
    if positions.shape not in (tokens.shape, (1, tokens.shape[1])):
        return "its position_ids have another shape than its input_ids"
    if mask is not None and not (mask.shape == tokens.shape and _is_left_padding(mask.bool())):
        return "its attention_mask has zeros elsewhere than on the left"
    return None


def _is_left_padding(mask: Tensor) -> bool:
    return bool((mask[:, 1:] >= mask[:, :-1]).all() & mask[:, -1].all())


def decode(
    decoder: Decoder,
    tokens: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    streamer: Any,
    arguments: dict[str, Any],
) -> Any:
    mask, most_tokens = arguments.get("attention_mask"), criteria.max_length or sys.maxsize
    starts = None if mask is None or mask.all() else (mask == 0).sum(-1)
    keeps = config.return_dict_in_generate
    scores: Any = () if keeps and config.output_scores else None
    raw_logits: Any = () if keeps and config.output_logits else None
    pads = any(hasattr(one, "eos_token_id") for one in criteria)
    is_finished = tokens.new_zeros(len(tokens), dtype=torch.bool)
    with torch.cuda.device(tokens.device) if tokens.is_cuda else contextlib.nullcontext():
        request = Request(decoder, tokens, arguments["position_ids"], starts, most_tokens)
        while True:
            logits = request.logits()
            processed = processors(tokens, logits)
            scores = None if scores is None else (*scores, processed)
            raw_logits = None if raw_logits is None else (*raw_logits, logits)
            chosen = _sampled(processed) if config.do_sample else processed.argmax(-1)
            if pads:
                chosen = torch.where(is_finished, config._pad_token_tensor, chosen)
            tokens = torch.cat([tokens, chosen[:, None]], -1)
            is_finished = is_finished | criteria(tokens, scores)
            receive = _send_to_host(torch.stack([chosen, is_finished]))
            runs_ahead = request.graph is not None and tokens.shape[1] < most_tokens
            if runs_ahead:
                request.step(chosen)
            on_host, have_finished = receive()
            if streamer is not None:
                streamer.put(on_host.clone())  # which would otherwise keep pinned memory
            if have_finished.all():
                break
            if not runs_ahead:
                request.step(chosen)
    if streamer is not None:
        streamer.end()
    # Releases of transformers differ in what they call it.
    caches: Any = {name: one for name, one in arguments.items() if isinstance(one, Cache)}
    for cache in caches.values():
        if keeps or getattr(cache, "_is_user_defined", False):
            _hand_over(request, cache, tokens.shape[1] - 1)
    if keeps:
        return GenerateDecoderOnlyOutput(tokens, scores=scores, logits=raw_logits, **caches)
    return tokens


def _sampled(scores: Tensor) -> Tensor:
    probabilities = scores.softmax(-1)
    with capturing:
        return torch.multinomial(probabilities, 1).squeeze(1)


def _send_to_host(values: Tensor) -> Callable[[], Tensor]:
    """The function waits for these values, but for nothing that is queued after them."""
    if not values.is_cuda:
        return lambda: values
    copy = values.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream().record_event()
    return lambda: event.synchronize() or copy


def _hand_over(request: Request, cache: Cache, length: int) -> None:
    """One block at a time, so that the two caches never both take their full memory."""
    for at in range(len(request.caches)):
        keys, values = request.caches.pop(0)[:, :, :, :length]
        cache.update(keys, values, at)
