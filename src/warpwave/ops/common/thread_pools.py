"""The threads that an array library's routines have on the CPU."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any


def threads_of(library: str) -> int | None:
    """None for a library whose pool is unknown."""
    if library == "torch":
        return int(importlib.import_module("torch").get_num_threads())
    pools = _blas().lib_controllers if library == "numpy" else ()
    return min((pool.num_threads for pool in pools), default=None)


@contextlib.contextmanager
def with_threads(library: str, count: int) -> Iterator[None]:
    """Overrides OMP_NUM_THREADS and its like, in either direction, until the block ends."""
    with contextlib.ExitStack() as restore:
        if library == "torch":
            torch = importlib.import_module("torch")
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        elif library == "numpy":
            restore.enter_context(_blas().limit(limits=count))
        yield


@functools.cache
def _blas() -> Any:
    """Finding the loaded libraries takes milliseconds, and a warm call may ask."""
    return importlib.import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")
