"""Keeps Intel's OpenCL runtime for the CPU to a number of threads.

OpenCL's own way, a sub-device, pins its threads to the same first cores in every process, and the
waiting thread works beside them. This runtime's threads are oneTBB's, so we limit those instead.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from warpwave.errors import DeviceError

_THREAD_LOCAL_EXEC = 1 << 31  # a queue's property, from cl_intel_exec_by_local_thread
_ENQUEUE_SLOT = 59  # of clEnqueueNDRangeKernel, in cl_khr_icd's table of functions
_POINTER, _UINT = ctypes.c_void_p, ctypes.c_uint
_Enqueue = ctypes.CFUNCTYPE(
    ctypes.c_int, *[_POINTER] * 2, _UINT, *[_POINTER] * 3, _UINT, *[_POINTER] * 2
)


class InlineQueue:
    """Runs kernels on the thread that calls, so that several threads run theirs side by side."""

    def __init__(self, context: Any, handle: Any) -> None:
        self.kernels: dict[Any, Any] = {}  # its own copies, since arguments are their state
        self._queue = cl.CommandQueue(context, handle, _THREAD_LOCAL_EXEC)
        # PyOpenCL's own call would hold the GIL until the kernel ends.
        functions = ctypes.POINTER(_POINTER).from_address(self._queue.int_ptr)
        self._enqueue = _Enqueue(functions[_ENQUEUE_SLOT])

    def run(self, kernel: Any, work_items: int, group_size: int) -> None:
        sizes = [ctypes.byref(ctypes.c_size_t(size)) for size in (work_items, group_size)]
        if code := self._enqueue(
            self._queue.int_ptr, kernel.int_ptr, 1, None, *sizes, 0, None, None
        ):
            raise DeviceError(f"cpu failed: clEnqueueNDRangeKernel returned {code}")
        self._queue.finish()


class _GlobalControl(ctypes.Structure):
    """`tbb::global_control`. Parameter 0 is `max_allowed_parallelism`."""

    _fields_ = (("value", ctypes.c_size_t), ("reserved", _POINTER), ("parameter", ctypes.c_int))


class _Pool:
    """Like OpenMP, it grants each calling thread its own number, so their limits add up.

    The last limit stays until a call without one, because lifting it wakes every worker.
    """

    def __init__(self) -> None:
        self._lock, self._control, self._granted = threading.Lock(), _GlobalControl(), 0

    @contextlib.contextmanager
    def limited_to(self, threads: int) -> Iterator[None]:
        """The waiting thread counts as one. oneTBB keeps at least one worker beside it."""
        self._grant(threads)
        try:
            yield
        finally:
            self._grant(-threads)

    def lift_limit(self) -> None:
        if self._control.value:
            with self._lock:
                self._set_limit(self._granted)

    def _grant(self, threads: int) -> None:
        with self._lock:
            self._granted += threads
            self._set_limit(self._granted or self._control.value)

    def _set_limit(self, threads: int) -> None:
        """0 for none."""
        old, new = self._control, _GlobalControl(threads)
        if new.value != old.value:
            create, destroy = _control_functions()
            if new.value:
                create(ctypes.byref(new))
            self._control = new
            if old.value:
                destroy(ctypes.byref(old))


@functools.cache
def _control_functions() -> tuple[Any, Any]:
    """The constructor and destructor in the copy of oneTBB that the runtime has loaded."""
    try:
        tbb = ctypes.CDLL("libtbb.so.12", os.RTLD_NOLOAD)
    except OSError as error:
        raise DeviceError(f"cannot limit the threads of cpu: {error}") from None
    name = "_ZN3tbb6detail2r1{}ERNS0_2d114global_controlE"
    return tbb[name.format("6create")], tbb[name.format("7destroy")]


pool = _Pool()
atexit.register(pool.lift_limit)  # oneTBB must not outlive the structure that it points to
