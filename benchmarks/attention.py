"""`ww.decode_attention` on full caches, beside the fastest of PyTorch's attention kernels.

    python benchmarks/attention.py [--positions 8192]

PyTorch gets no mask. It tries each back end, with a group's query heads as heads and as rows.
"""

import argparse
import contextlib
import functools
import itertools
import math
import statistics
import warnings

import torch
from layers import PLACE, microseconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import warpwave as ww
from warpwave.verify.harness import ROTATION_BYTES

# Sequences, query heads, KV heads and head size.
SHAPES = [(1, 32, 8, 64), (16, 32, 8, 64), (1, 32, 8, 128), (16, 32, 8, 128), (1, 12, 2, 128)]
SHAPES += [(4, 32, 32, 96), (4, 8, 4, 256)]
BACKENDS = (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
ROUNDS, LEAST_CALLS = 7, 4


def by_torch(backend, as_rows, query, keys, values):
    shaped = query.unflatten(1, (keys.shape[1], -1)) if as_rows else query[:, :, None]
    with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
        return scaled_dot_product_attention(shaped, keys, values, enable_gqa=not as_rows)


def captured(attend, query, caches):
    attend(query, *caches[0])  # which raises if that back end cannot do it
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    results = [attend(query, *cache) for cache in caches]
    graph.capture_end()
    return graph, results[0]


def compare(batch, heads, kv_heads, size, positions):
    shape, query = (2, batch, kv_heads, positions, size), torch.randn(batch, heads, size, **PLACE)
    copies = max(math.ceil(ROTATION_BYTES / 2 / math.prod(shape)), LEAST_CALLS)
    caches = [torch.randn(shape, **PLACE) for _ in range(copies)]
    lengths = torch.full((batch,), positions, device=query.device)
    runs = {
        "ours": captured(functools.partial(ww.decode_attention, lengths=lengths), query, caches)
    }
    for backend, as_rows in itertools.product(BACKENDS, (False, True)):
        with contextlib.suppress(RuntimeError):
            attend = functools.partial(by_torch, backend, as_rows)
            runs[backend.name + " on rows" * as_rows] = captured(attend, query, caches)
    turns = [{name: microseconds(run[0]) for name, run in runs.items()} for _ in range(ROUNDS + 1)]
    times = {name: statistics.median(turn[name] for turn in turns[1:]) / copies for name in runs}
    ours, peer = times.pop("ours"), min(times, key=times.get)
    torch.testing.assert_close(runs["ours"][1], runs[peer][1].view_as(query), rtol=0.02, atol=2e-3)
    rate = caches[0].nbytes / ours / 1e6
    print(
        f"{batch:2} × {heads:2}/{kv_heads:<2} × {size:3}: {ours:6.1f} µs, {rate:.2f} TB/s,"
        f" {times[peer] / ours:.2f}× {peer}"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--positions", type=int, default=8192)
    options = parser.parse_args(arguments)
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        for shape in SHAPES:
            compare(*shape, options.positions)


if __name__ == "__main__":
    main()
