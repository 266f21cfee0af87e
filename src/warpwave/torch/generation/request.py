"""One call of `generate`: its caches, its buffers and its decode step.

Nothing outlives the call, so a model may be changed between calls and shared among threads.
"""

import torch
from torch import Tensor

from warpwave import api
from warpwave.core import round_up
from warpwave.torch.generation.graphs import captured
from warpwave.torch.generation.kernels import MOST_HEAD_ROWS, project
from warpwave.torch.generation.prefill import prefill, rotary_at
from warpwave.torch.generation.weights import Decoder

# The caches have a multiple of this many positions, so that few kinds of call have to be prepared.
CAPACITY_STEP = 256
# They grow by a quarter, and at least by this. Each time the step is captured again.
LEAST_GROWTH = 1024
# Fewer steps do not repay a capture.
_LEAST_GRAPH_STEPS = 4
# These change their frequencies with the length.
_DYNAMIC_ROPES = ("dynamic", "longrope")


class Request:
    def __init__(
        self,
        decoder: Decoder,
        tokens: Tensor,
        positions: Tensor,
        starts: Tensor | None,
        most_tokens: int,
    ) -> None:
        """Runs the prompt. `starts` counts each sequence's padding, if any has some."""
        self._decoder, self._most_tokens, (batch, self.length) = decoder, most_tokens, tokens.shape
        self._prompt_length, self._next_positions = self.length, positions[:, -1:] + 1
        self._has_dynamic_rope = any(name in decoder.rope.rope_type for name in _DYNAMIC_ROPES)
        self.graph: torch.cuda.CUDAGraph | None = None
        new = decoder.embedding.new_empty
        self._capacity = self._next_capacity()
        # For each block, its keys and its values.
        self.caches = [
            new(2, batch, block.kv_heads, self._capacity, block.head_size)
            for block in decoder.blocks
        ]
        self._hidden = prefill(decoder, tokens, positions, starts, self.caches).clone(
            memory_format=torch.contiguous_format
        )
        self._logits = new(batch, decoder.head.columns, dtype=torch.float32)
        project(decoder.head, self._hidden, self._logits, most=MOST_HEAD_ROWS)
        self._starts = (tokens.new_zeros(batch) if starts is None else starts).int()
        self._tokens = tokens.new_empty(batch, dtype=torch.int64)
        self._rotary_table: Tensor | None = None

    def logits(self) -> Tensor:
        """Of the latest token, in a tensor that the caller may keep and change."""
        return self._logits.clone()

    def step(self, tokens: Tensor) -> None:
        if self._rotary_table is None:
            self._allocate_buffers()
        if self.length == self._capacity:
            self._grow()
        if self._rotary_table is None:
            self._tabulate_rope()
        if self._has_dynamic_rope:
            self._rotary.copy_(self._rotary_from(self.length, 1))
        self._tokens.copy_(tokens)
        self.length += 1
        if self.graph:
            self.graph.replay()
            return
        self._launch_step()
        steps_left = min(self._most_tokens - 1, self._capacity) - self.length
        if self._hidden.is_cuda and steps_left >= _LEAST_GRAPH_STEPS:
            self.graph = captured(self._launch_step, self._hidden.device)

    def _launch_step(self) -> None:
        """Five launches a block, if the GEMMs fuse the norms. None depends on the length."""
        decoder, hidden = self._decoder, self._hidden
        hidden.copy_(decoder.embedding.index_select(0, self._tokens))
        if not self._has_dynamic_rope:
            torch.index_select(self._rotary_table, 0, self._lengths[:1], out=self._rotary)
        self._lengths += 1
        for window, starts in self._window_starts.items():
            torch.sub(self._lengths, window, out=starts).clamp_(min=self._starts)
        for block, (keys, values) in zip(decoder.blocks, self.caches, strict=True):
            qkv = project(block.qkv, hidden, self._buffer("qkv", block.qkv.columns))
            attended = self._buffer("attended", block.heads * block.head_size)
            api.fused_decode_attention(
                qkv.view(len(qkv), -1, block.head_size),
                *(keys, values, self._lengths, self._rotary[0]),
                starts=self._window_starts[block.window] if block.window else self._starts,
                scale=block.scale,
                out=attended.view(len(qkv), -1, block.head_size),
                **block.qk_norm,
            )
            project(block.output, attended, hidden, adds=True)
            gated = project(block.gate_up, hidden, self._buffer("gated", block.gate_up.columns))
            project(block.down, gated, hidden, adds=True)
        project(decoder.head, hidden, self._logits, most=MOST_HEAD_ROWS)

    def _allocate_buffers(self) -> None:
        """Only now, so that the first token does not wait for it."""
        blocks, starts = self._decoder.blocks, self._starts
        self._lengths = torch.full_like(starts, self.length)
        windows = {block.window for block in blocks if block.window}
        self._window_starts = {window: torch.empty_like(starts) for window in windows}
        self._rotary = self._logits.new_empty(1, len(starts), blocks[0].head_size)
        self._buffers: dict[tuple[str, int], Tensor] = {}

    def _buffer(self, name: str, columns: int) -> Tensor:
        """The first step makes them, before any capture."""
        if (name, columns) not in self._buffers:
            self._buffers[name, columns] = self._decoder.embedding.new_empty(
                len(self._hidden), columns
            )
        return self._buffers[name, columns]

    def _tabulate_rope(self) -> None:
        """By the position in the caches."""
        rows = 0 if self._has_dynamic_rope else self._capacity
        self._rotary_table = self._rotary.new_empty(rows, *self._rotary.shape[1:])
        if rows:
            self._rotary_table[self.length :] = self._rotary_from(self.length, rows - self.length)

    def _rotary_from(self, first: int, count: int) -> Tensor:
        steps = torch.arange(count, device=self._hidden.device) + (first - self._prompt_length)
        return rotary_at(self._decoder, self._next_positions + steps).transpose(0, 1)

    def _next_capacity(self) -> int:
        wanted = min(self.length + max(self.length // 4, LEAST_GROWTH), self._most_tokens - 1)
        return round_up(max(wanted, self.length + 1), CAPACITY_STEP)

    def _grow(self) -> None:
        self._capacity, self.graph, self._rotary_table = self._next_capacity(), None, None
        for at, old in enumerate(self.caches):
            self.caches[at] = old.new_empty(*old.shape[:3], self._capacity, old.shape[4])
            self.caches[at][:, :, :, : self.length] = old
