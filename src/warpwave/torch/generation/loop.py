"""Greedy and sampled decoding, in place of transformers' loop.

The next step is queued before the host learns whether it is needed, so the GPU never waits for it.
Logits processors, stopping criteria and streamers are called as transformers calls them.
"""

import sys
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import Cache
from transformers.generation.utils import GenerateDecoderOnlyOutput

from warpwave.arrays.torch_internals import is_any_autocast_enabled, is_observed
from warpwave.torch.generation.caches import cache_obstacle
from warpwave.torch.generation.graphs import capturing
from warpwave.torch.generation.prefill import Prompt
from warpwave.torch.generation.request import Request
from warpwave.torch.generation.weights import Decoder

# The model's arguments that we honour, or that change no token. Another must be None or False.
_KNOWN_ARGUMENTS = ("attention_mask", "position_ids", "use_cache", "logits_to_keep", "tokenizer")


def call_obstacle(
    decoder: Decoder, tokens: Tensor, config: Any, arguments: dict[str, Any]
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
            if reason := cache_obstacle(value, decoder, len(tokens)):
                return reason
        elif name not in _KNOWN_ARGUMENTS and value is not None and value is not False:
            return f"it has the argument {name}"
    mask, positions = arguments.get("attention_mask"), arguments["position_ids"]
    given = [one for one in (tokens, mask, positions) if one is not None]
    if not tokens.numel() or any(one.device != decoder.embedding.device for one in given):
        return "its inputs are empty, or not on the model's device"
    past, (batch, given_length) = _past(arguments), tokens.shape
    # Some releases of transformers drop a mask without zeros.
    length = getattr(config, "_mask_length", given_length) if mask is None else mask.shape[-1]
    if length <= past or given_length not in (length, length - past):
        return "its input_ids do not fit its attention_mask and its cache"
    if positions.shape not in ((batch, length), (1, length)):
        return "its position_ids have another shape than its attention_mask"
    if mask is not None and not (mask.shape == (batch, length) and _is_left_padding(mask.bool())):
        return "its attention_mask has zeros elsewhere than on the left"
    return None


def _caches(arguments: dict[str, Any]) -> dict[str, Any]:
    """At most one. Releases of transformers differ in what they call it."""
    return {name: one for name, one in arguments.items() if isinstance(one, Cache)}


def _past(arguments: dict[str, Any]) -> int:
    return sum(int(cache.get_seq_length()) for cache in _caches(arguments).values())


def _prompt(tokens: Tensor, arguments: dict[str, Any]) -> Prompt:
    """With a cache that is not empty, `tokens` are either all of them or only the new ones."""
    mask, past = arguments.get("attention_mask"), _past(arguments)
    positions = arguments["position_ids"][:, past:]
    padding = None if mask is None or mask.all() else (mask == 0).sum(-1)
    return Prompt(tokens[:, -positions.shape[1] :], positions, padding, past)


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
    most_tokens, keeps = criteria.max_length or sys.maxsize, config.return_dict_in_generate
    caches, most_steps = _caches(arguments), most_tokens - tokens.shape[1] - 1
    prompt = _prompt(tokens, arguments)
    wanted = [
        one for one in caches.values() if keeps or prompt.past or vars(one).get("_is_user_defined")
    ]
    scores: Any = () if keeps and config.output_scores else None
    raw_logits: Any = () if keeps and config.output_logits else None
    pads = any(hasattr(one, "eos_token_id") for one in criteria)
    is_finished = tokens.new_zeros(len(tokens), dtype=torch.bool)
    with (
        torch.cuda.device(tokens.device) if tokens.is_cuda else nullcontext(),
        closing(Request(decoder, prompt, most_steps, *wanted)) as request,
    ):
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
