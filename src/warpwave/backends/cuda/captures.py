"""Tells when a graph that is being captured, and everything made from it, has been destroyed."""

import ctypes
from typing import Any

from cuda.bindings import driver

from warpwave.backends.cuda.driver import check, entry_point, failure

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_SEMAPHORE_BYTES = 32  # sizeof(sem_t)
_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
_NO_DESTRUCTOR_SYNC = int(driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
_MOVE_REFERENCE = int(driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)


def current_capture(stream: int) -> tuple[int, Any] | None:
    """The number of the capture that the stream is part of, and its graph."""
    state, number, graph, *_ = check(driver.cuStreamGetCaptureInfo(stream))
    return (int(number), graph) if state == _CAPTURING else None


class GraphLife:
    """A CUDA user object, which the graph shares with its clones and executables.

    The driver runs its destructor on a thread of its own, even while Python exits. So that is
    the C library's `sem_post` and no Python function, and the semaphore is not Python's memory.
    """

    def __init__(self, graph: Any) -> None:
        self._semaphore = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES))
        _libc.sem_init(self._semaphore, 0, 0)
        handle, create = ctypes.c_void_p(), entry_point("cuUserObjectCreate")
        arguments = (self._semaphore, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC)
        if status := create(ctypes.byref(handle), *arguments):
            raise failure(status)
        check(driver.cuGraphRetainUserObject(graph, handle.value, 1, _MOVE_REFERENCE))

    def has_ended(self) -> bool:
        """True once no replay is running and none can start."""
        if self._semaphore and not _libc.sem_trywait(self._semaphore):
            _libc.free(self._semaphore)
            self._semaphore.value = None
        return not self._semaphore
