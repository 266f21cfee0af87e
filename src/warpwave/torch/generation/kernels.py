"""A decoder's GEMMs, and the compilation of all that it can launch."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from warpwave import api
from warpwave.torch.generation.weights import Block, Decoder, Projection

# More rows go through in pieces, so that every kernel is one that was compiled ahead.
MOST_ROWS, MOST_HEAD_ROWS = 4096, 128


def project(
    projection: Projection, x: Tensor, out: Tensor, adds: bool = False, most: int = MOST_ROWS
) -> Tensor:
    """Into `out`, or with `adds` on to it."""
    if len(x) > most:
        for rows, results in zip(x.split(most), out.split(most), strict=True):
            project(projection, rows, results, adds, most)
    else:
        _linear(api.linear, projection, x, out, adds)
    return out


def _linear(call: Any, projection: Projection, x: Tensor, out: Tensor, adds: bool) -> None:
    weight, bias, options = projection
    result = {"out": out, "out_dtype": out.dtype, "residual": out if adds else None}
    call(x, weight, bias, **options, **result, variant="own")


def compile_ahead(decoder: Decoder) -> None:
    distinct = {_kind(block): block for block in decoder.blocks}.values()
    jobs = [job for block in distinct for job in _block_jobs(block)]
    jobs.append(_linear_job(decoder.head, False, MOST_HEAD_ROWS, torch.float32))
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()


def _kind(block: Block) -> tuple[object, ...]:
    return tuple((one.weight.shape, one.bias is None) for one in block[:4])


def _linear_job(
    projection: Projection, adds: bool, most: int, out_dtype: torch.dtype | None = None
) -> Callable[[], None]:
    """It either reads the residual stream, which is float32, or adds to it."""
    weight, prepare = projection.weight, functools.partial(api.prepare, api.linear, max_m=most)
    x = weight.new_empty(1, weight.shape[1], dtype=None if adds else torch.float32)
    out = weight.new_empty(1, projection.columns, dtype=torch.float32 if adds else out_dtype)
    return functools.partial(_linear, prepare, projection, x, out, adds)


def _block_jobs(block: Block) -> Iterator[Callable[[], None]]:
    yield from (_linear_job(one, False, MOST_ROWS) for one in (block.qkv, block.gate_up))
    yield from (_linear_job(one, True, MOST_ROWS) for one in (block.output, block.down))
    new, size = block.qkv.weight.new_empty, block.head_size
    qkv, bound = new(2, block.heads + 2 * block.kv_heads, size), new(1, dtype=torch.int32)
    cache, rotary = new(1, block.kv_heads, 1, size), new(1, size, dtype=torch.float32)
    arrays, options = (qkv[:1], cache, cache, bound, rotary), {"starts": bound, **block.qk_norm}
    yield functools.partial(api.prepare, api.fused_decode_attention, *arrays, **options, max_m=1)
    for rows in (1, 2) * bool(block.qk_norm):  # one token's heads have a single stride
        heads = qkv[:rows, : block.heads]
        yield functools.partial(api.prepare, api.rms_norm, heads, block.qk_norm["query_norm"])
