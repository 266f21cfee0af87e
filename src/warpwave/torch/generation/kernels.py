"""A decoder's GEMMs, and the compilation of all that it can launch."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from warpwave import api
from warpwave.api.questions import call_of, compile_or_raise, kernels_for
from warpwave.runtime.call import Call
from warpwave.torch.generation.step_variants import step_variants
from warpwave.torch.generation.weights import Block, Decoder, Projection

# More rows go through in pieces, so that every kernel is one that was compiled ahead.
MOST_ROWS, MOST_HEAD_ROWS = 4096, 128


def project(
    projection: Projection,
    x: Tensor,
    out: Tensor,
    adds: bool = False,
    most: int = MOST_ROWS,
    variant: str = "own",
) -> Tensor:
    """Into `out`, or with `adds` on to it."""
    if len(x) > most:
        for rows, results in zip(x.split(most), out.split(most), strict=True):
            project(projection, rows, results, adds, most)
    else:
        _linear(api.linear, projection, x, out, adds, variant=variant)
    return out


def _linear(
    function: Any, projection: Projection, x: Tensor, out: Tensor, adds: bool, **more: str
) -> Any:
    weight, bias, options = projection
    result = {"out": out, "out_dtype": out.dtype, "residual": out if adds else None}
    return function(x, weight, bias, **options, **result, **more)


def compile_ahead(decoder: Decoder) -> None:
    distinct = {_kind(block): block for block in decoder.blocks}.values()
    calls = [call for block in distinct for call in _block_calls(block)]
    calls.append((_linear_call(decoder.head, False, torch.float32), MOST_HEAD_ROWS, "own"))
    kernels = (kernel for call in calls for kernel in kernels_for(*call))
    compile_or_raise(calls[0][0].device, kernels)


def _kind(block: Block) -> tuple[object, ...]:
    return tuple((one.weight.shape, one.bias is None) for one in block[:4])


def _linear_call(projection: Projection, adds: bool, out_dtype: torch.dtype | None = None) -> Any:
    """It either reads the residual stream, which is float32, or adds to it."""
    weight = projection.weight
    x = weight.new_empty(1, weight.shape[1], dtype=None if adds else torch.float32)
    out = weight.new_empty(1, projection.columns, dtype=torch.float32 if adds else out_dtype)
    return _linear(functools.partial(call_of, api.linear), projection, x, out, adds)


def _block_calls(block: Block) -> Iterator[tuple[Call, int, str]]:
    """Each with its `max_m` and its variant."""
    new, size = block.qkv.weight.new_empty, block.head_size
    qkv, bound = new(2, block.heads + 2 * block.kv_heads, size), new(1, dtype=torch.int32)
    cache, rotary = new(1, block.kv_heads, 1, size), new(1, size, dtype=torch.float32)
    arrays = qkv[:1], cache, cache, bound, rotary
    yield call_of(api.fused_decode_attention, *arrays, starts=bound, **block.qk_norm), 1, "own"
    for rows in (1, 2) * bool(block.qk_norm):  # one token's heads have a single stride
        yield (
            call_of(api.rms_norm, qkv[:rows, : block.heads], block.qk_norm["query_norm"]),
            0,
            "own",
        )
    linears = list(map(_linear_call, block[:4], (False, True, False, True)))
    for call, in_step in zip(
        linears, step_variants(block, 1, linears[0].device.target), strict=True
    ):
        yield from ((call, MOST_ROWS, "own"), (call, 0, in_step))
