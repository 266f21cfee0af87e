"""Memory for the calls that a graph captures on CuPy's arrays.

CuPy's pool knows nothing of graphs. It would hand a captured call's scratch, or a result that the
caller has dropped, to a new array, which each replay would then overwrite. So, as in PyTorch, each
graph has a private pool that lives as long as it does. Within the graph, memory is used again.
"""

import collections
import threading
from typing import Any

import cupy

from warpwave.backends.cuda.captures import GraphLife, current_capture

_pools: collections.OrderedDict[int, tuple[Any, GraphLife]] = collections.OrderedDict()
_lock = threading.Lock()


def allocate(nbytes: int) -> Any:
    """A pointer to memory for work on the current stream, or None outside a capture."""
    stream = cupy.cuda.get_current_stream().ptr
    capture = current_capture(stream) if stream else None  # stream 0 cannot be captured
    if not (capture or _pools):
        return None
    with _lock:
        if not capture:
            _release_ended(2)  # each call looks at a few, so thousands of graphs slow none
            return None
        number, graph = capture
        if number not in _pools:
            _release_ended(len(_pools))
            pool = cupy.cuda.MemoryPool(cupy.get_default_memory_pool().malloc)
            _pools[number] = pool, GraphLife(graph)
        return _pools[number][0].malloc(nbytes)


def _release_ended(most: int) -> None:
    for _ in range(min(most, len(_pools))):
        number, (pool, life) = _pools.popitem(last=False)
        if life.has_ended():
            pool.free_all_blocks()
        else:
            _pools[number] = pool, life
