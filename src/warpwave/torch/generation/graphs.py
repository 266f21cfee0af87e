"""Captures a decode step as a CUDA graph."""

import functools
import threading
from collections.abc import Callable

import torch

# While one thread captures, PyTorch lets no other draw random numbers on that GPU.
capturing = threading.Lock()
# By the stream that replays it. The next graph takes over its scratch memory: PyTorch would keep a
# pool for each graph until memory runs out.
_latest: dict[torch.cuda.Stream, torch.cuda.CUDAGraph] = {}


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def captured(step: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph:
    """Unlike `torch.cuda.graph`, this neither waits for the GPU nor empties the allocator."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    with capturing, torch.cuda.stream(_side_stream(device)):
        pool = _latest[stream].pool() if stream in _latest else None
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        _latest[stream] = graph
    return graph
