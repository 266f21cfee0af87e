"""A call's KV caches. They grow, slide with their windows, and may continue transformers' cache."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import (
    Cache,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    StaticCache,
    StaticLayer,
    StaticSlidingWindowLayer,
)

from warpwave.core import round_up
from warpwave.torch.generation.weights import Decoder

# A cache has a multiple of this many positions, so that few kinds of call have to be prepared.
CAPACITY_STEP = 256
# It grows by a quarter, and at least by this. Each time the step is captured again.
LEAST_GROWTH = 1024
# Their keys and values start with the latest positions, in order.
_PLAIN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, StaticLayer, StaticSlidingWindowLayer)


def cache_obstacle(cache: Any, decoder: Decoder, batch: int) -> str | None:
    is_plain = type(cache) in (DynamicCache, StaticCache) and not cache.offloading
    if not is_plain or any(type(layer) not in _PLAIN_LAYERS for layer in cache.layers):
        return "its cache is quantised, offloaded or of a class of its own"
    if not (past := int(cache.get_seq_length())):
        return None
    place = decoder.embedding.dtype, decoder.embedding.device
    fits = len(cache.layers) == len(decoder.blocks) and all(
        layer.get_seq_length() == past
        and (layer.keys.dtype, layer.keys.device) == place
        and layer.keys.shape == (batch, block.kv_heads, layer.keys.shape[2], block.head_size)
        and layer.keys.shape[2] >= past - _oldest_seen(block.window, past)
        for layer, block in zip(cache.layers, decoder.blocks, strict=True)
    )
    return None if fits else "its cache was filled for another model, type or batch"


def _oldest_seen(window: int | None, position: int) -> int:
    return max(position + 1 - window, 0) if window else 0


class KVCache:
    """One block's. `states` is (2, B, Hkv, capacity, D), and starts at position `first`."""

    def __init__(
        self, decoder: Decoder, at: int, batch: int, most: int, theirs: Cache | None, past: int
    ) -> None:
        """It never needs more than `most` positions. `theirs` has the first `past` of them."""
        block, self._at, self._most, self._theirs = decoder.blocks[at], at, most, theirs
        self.window, self.first, self._handed = block.window, 0, past
        self.states: Any = decoder.embedding.new_empty(2, batch, block.kv_heads, 0, block.head_size)
        if theirs is not None and past:  # until `make_room`
            layer: Any = theirs.layers[at]
            self.states, self.first = (layer.keys, layer.values), max(past - layer.keys.shape[2], 0)

    @property
    def end(self) -> int:
        """The first position for which it has no room."""
        return self.first + int(self.states.shape[3])

    def span(self, start: int, end: int) -> Tensor:
        return self.states[:, :, :, start - self.first : end - self.first]

    def make_room(self, length: int, count: int) -> None:
        """For at least `count` positions after `length`. Drops those outside the window."""
        first = _oldest_seen(self.window, length)
        if first > self._handed:
            self.hand_over(length)
        old, kept, skipped = self.states, length - first, first - self.first
        spare = min(max((kept + count) // 4, LEAST_GROWTH), max(self._most - length - count, 0))
        batch, heads, _, size = old[0].shape
        capacity = round_up(kept + count + spare, CAPACITY_STEP)
        self.states, self.first = old[0].new_empty(2, batch, heads, capacity, size), first
        for part in range(2 if kept else 0):
            self.states[part, :, :, :kept] = old[part][:, :, skipped : skipped + kept]
        if self._theirs is not None and self._handed and not self.window:
            layer = self._theirs.layers[self._at]
            if type(layer) is DynamicLayer:  # so that the past takes its memory only once
                layer.keys, layer.values = self.span(0, self._handed)

    def slide(self, length: int) -> None:
        """Frees what a long prompt has left outside the window."""
        if _oldest_seen(self.window, length) - self.first >= CAPACITY_STEP:
            self.make_room(length, 1)

    def hand_over(self, length: int) -> None:
        """Gives transformers' cache the positions that it lacks."""
        if self._theirs is not None and length > self._handed:
            self._theirs.update(*self.span(self._handed, length), self._at)
        self._handed = length


class Ranges:
    """The slots that each sequence attends to, for all the caches that have one window."""

    def __init__(self, cache: KVCache, padding: Tensor, length: int) -> None:
        self._window, self._padding = cache.window, padding - cache.first
        self.starts = self._padding.clone()
        self.lengths = torch.full_like(padding, length - cache.first)

    def advance(self) -> None:
        self.lengths += 1
        if self._window:
            torch.sub(self.lengths, self._window, out=self.starts).clamp_(min=self._padding)
