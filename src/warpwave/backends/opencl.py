"""OpenCL devices through PyOpenCL, the host's CPU among them."""

import contextlib
import ctypes
import functools
import mmap
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from warpwave.backends.base import (
    NO_NUMBERS,
    PROVEN_GPUS,
    Buffer,
    Device,
    Numbers,
    Runner,
    format_bytes,
    made_once,
)
from warpwave.backends.caller import caller
from warpwave.backends.forks import in_call
from warpwave.backends.opencl_files import kernels_of_file
from warpwave.backends.opencl_loader import new_kernel, platforms
from warpwave.backends.opencl_threads import InlineQueue, pool
from warpwave.backends.user_kernel import UserFile, require_suffix
from warpwave.compile.opencl import build_program
from warpwave.core import NULL, Kernel, Launch, Number, Plan, Pointer, Scalar, Target, round_up
from warpwave.errors import DeviceError, missing_extra

_pack_offset = struct.Struct("q").pack
_INTEL_CPU_PLATFORM = "Intel(R) OpenCL"


@dataclass(frozen=True, slots=True)
class BufferAddress:
    buffer: Any
    offset: int = 0
    nbytes: int = 0  # of a user's array, which may have to be copied for a user's kernel

    def __add__(self, nbytes: int) -> "BufferAddress":
        return BufferAddress(self.buffer, self.offset + nbytes)


@functools.cache
def discover() -> list["OpenCLDevice"]:
    if not (found := platforms()):
        absent = "no OpenCL runtime was found. A GPU's comes with its driver, and the CPU's"
        raise missing_extra(absent, "cpu")
    handles = [handle for platform in found for handle in platform.get_devices()]
    # Of several runtimes for the CPU, Intel's compiles our kernels best.
    cpus = sorted(filter(_is_cpu, handles), key=lambda h: "Intel" not in h.platform.name)
    return [
        OpenCLDevice("cpu" if handle in cpus[:1] else f"opencl:{index}", handle)
        for index, handle in enumerate(handles)
    ]


@functools.lru_cache(maxsize=32)
def device_of(context: Any, handle: Any) -> "OpenCLDevice":
    """A device in a user's own context, since programs cannot be shared between contexts."""
    names = [device.name for device in discover() if device.handle == handle]
    return OpenCLDevice(names[0] if names else "opencl", handle, context)


def _is_cpu(handle: Any) -> bool:
    # Simulators such as Oclgrind claim every type at once.
    return bool(handle.type & ~cl.device_type.DEFAULT == cl.device_type.CPU)


def _is_proven(handle: Any) -> bool:
    if handle.platform.name == "NVIDIA CUDA":
        return handle.name.strip() in PROVEN_GPUS
    if handle.platform.name == _INTEL_CPU_PLATFORM:  # the name of an old runtime for GPUs too
        return _is_cpu(handle)
    # Not PoCL, whose releases before 7 compile some loops with barriers wrongly.
    return bool(handle.platform.name == "Oclgrind")


def _arch(handle: Any) -> str:
    if _is_cpu(handle):
        return f"cpu-{handle.native_vector_width_float}"
    is_gpu = handle.type & ~cl.device_type.DEFAULT == cl.device_type.GPU
    return f"{'gpu' if is_gpu else 'other'}-{handle.vendor_id:x}"


class OpenCLDevice(Device):
    def __init__(self, name: str, handle: Any, context: Any = None) -> None:
        target = Target(
            api="opencl",
            arch=_arch(handle),
            name=handle.name.strip(),
            compute_units=handle.max_compute_units,
            shared_bytes=handle.local_mem_size,
            max_threads=handle.max_work_group_size,
            vector_floats=handle.native_vector_width_float,
            has_float64="cl_khr_fp64" in handle.extensions,
        )
        super().__init__(name, target)
        self.handle = handle
        self.is_proven = _is_proven(handle)
        self.survives_fork = handle.platform.name == _INTEL_CPU_PLATFORM
        self._can_limit_threads = handle.platform.name == _INTEL_CPU_PLATFORM and os.name == "posix"
        self.borrowing_limit = handle.max_mem_alloc_size - mmap.PAGESIZE
        self._given_context = context
        self._launching = threading.Lock()  # arguments are state of the kernel object
        self._idle_queues: list[InlineQueue] = []

    @made_once
    def stream(self) -> Any:
        return cl.CommandQueue(self.context, self.handle)

    @made_once
    def context(self) -> Any:
        return self._given_context or cl.Context([self.handle])

    @property
    def memory_bytes(self) -> int:
        return int(self.handle.global_mem_size)

    def require_room(self, sizes: Sequence[int]) -> None:
        limits = [
            (sum(sizes), self.memory_bytes, "the device has"),
            (max(sizes), self.handle.max_mem_alloc_size, "one buffer may hold"),
        ]
        for needed, limit, holder in limits:
            if needed > limit:
                raise DeviceError(
                    f"too large for the memory of {self}: it needs {format_bytes(needed)}"
                    f" and {holder} {format_bytes(limit)}"
                )

    def allocate(self, nbytes: int) -> Buffer:
        self.require_room([nbytes])  # some runtimes would fail only at the buffer's first use
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        except cl.Error as error:
            raise DeviceError(f"{self} cannot allocate {format_bytes(nbytes)}: {error}") from None
        return Buffer(BufferAddress(buffer))

    def allocate_scratch(self, nbytes: int) -> Buffer:
        if not self.shares_host_memory:
            return self.allocate(nbytes)
        # NumPy asks for huge pages. Faulting in small ones takes a fifth of a large GEMM's time.
        self.require_room([nbytes])
        memory = np.empty(nbytes + mmap.PAGESIZE, np.uint8)
        start = round_up(memory.ctypes.data, mmap.PAGESIZE)
        return Buffer(self.borrow(start, (0, max(nbytes, 1))), memory)

    def borrow(self, address: int, extent: tuple[int, int]) -> BufferAddress | int:
        if extent[0] == extent[1]:
            return 0
        # Runtimes copy a buffer that is not aligned, so start at the array's first page.
        start = (address + extent[0]) // mmap.PAGESIZE * mmap.PAGESIZE
        memory = (ctypes.c_char * (address + extent[1] - start)).from_address(start)
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        except cl.Error as error:
            raise DeviceError(f"{self} cannot use {format_bytes(len(memory))}: {error}") from None
        return BufferAddress(buffer, address - start)

    def as_bytes(self, address: BufferAddress, nbytes: int) -> NDArray[np.uint8]:
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        mapped: NDArray[np.uint8]
        mapped, _ = cl.enqueue_map_buffer(
            self.stream, address.buffer, flags, address.offset, nbytes, np.uint8
        )
        mapped.base.release(self.stream)  # type: ignore[union-attr]
        return mapped

    def fill(self, address: BufferAddress, byte: int, nbytes: int) -> None:
        with self._reporting():
            cl.enqueue_fill_buffer(
                self.stream, address.buffer, np.uint8(byte), address.offset, nbytes
            )

    def upload(self, address: BufferAddress, source: NDArray[Any]) -> None:
        if source.size:
            raw = source.reshape(-1).view(np.uint8)
            with self._reporting():
                cl.enqueue_copy(self.stream, address.buffer, raw, dst_offset=address.offset)

    def download(self, target: NDArray[Any], address: BufferAddress) -> None:
        if target.size:
            raw = target.reshape(-1).view(np.uint8)
            with self._reporting():
                cl.enqueue_copy(self.stream, raw, address.buffer, src_offset=address.offset)

    def wait_for(self, stream: Any) -> None:
        with self._reporting():
            stream.finish()

    def load_file(self, path: Path, options: Sequence[str]) -> UserFile:
        require_suffix(path, self, ".cl")
        return UserFile(kernels_of_file(path, options, self.context, self.handle))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """A kernel's fault shows in whichever call comes next."""
        try:
            yield
        except cl.Error as error:
            raise DeviceError(f"{self} failed: {error}") from None

    @contextlib.contextmanager
    def _inline_queue(self) -> Iterator[InlineQueue]:
        """One that no other thread is using."""
        try:
            queue = self._idle_queues.pop()
        except IndexError:
            queue = InlineQueue(self.context, self.handle)
        try:
            yield queue
        finally:
            self._idle_queues.append(queue)

    def load(self, plan: Plan, names: Sequence[str]) -> Runner:
        step_of = functools.cache(lambda launch: _Step(launch, self.kernel(launch.kernel), names))
        steps = list(map(step_of, plan.launches))  # a simulation repeats a few launches many times

        def enqueue(addresses: Sequence[BufferAddress], stream: Any, numbers: Numbers) -> None:
            with self._launching:
                event = None
                for step in steps:
                    event = step.enqueue(addresses, numbers, stream, event)

        def run(
            addresses: Sequence[BufferAddress], stream: Any, numbers: Numbers = NO_NUMBERS
        ) -> None:
            threads = caller.threads if self._can_limit_threads else None
            with in_call, self._reporting():
                if threads is None or threads >= self.target.compute_units:
                    pool.lift_limit()
                    enqueue(addresses, stream, numbers)
                elif threads == 1:
                    with self._inline_queue() as queue:
                        for step in steps:
                            step.run_on(queue, addresses, numbers)
                else:
                    with pool.limited_to(threads):
                        enqueue(addresses, stream, numbers)
                        stream.finish()

        return run

    def timer(self, enqueue: Callable[[], None], graph: bool = True) -> Callable[[], float]:
        def measure() -> float:
            self.synchronize()
            start = time.perf_counter()
            enqueue()
            self.synchronize()
            return 1e6 * (time.perf_counter() - start)

        return measure

    def _load_kernel(self, kernel: Kernel) -> "_SharedKernel":
        program = build_program(kernel, self.context, self.handle)
        return _SharedKernel(program, new_kernel(program, kernel.entry))


@dataclass(slots=True, eq=False)
class _SharedKernel:
    """One for all plans: a kernel object takes kilobytes, and each new one is slower to create."""

    program: Any
    handle: Any
    last_step: "_Step | None" = None  # whose scalars it holds


class _Step:
    """One launch of a plan. A pointer is two arguments: buffer and offset."""

    __slots__ = ("_kernel", "_numbers", "_pointers", "_scalars", "_sizes")

    def __init__(self, launch: Launch, kernel: _SharedKernel, names: Sequence[str]) -> None:
        self._kernel = kernel
        self._sizes = (launch.blocks * launch.threads,), (launch.threads,)
        self._scalars: list[tuple[int, bytes]] = []
        self._pointers: list[tuple[int, int | None]] = []
        self._numbers = []
        position = 0
        for argument in launch.arguments:
            if isinstance(argument, Scalar):
                self._scalars.append((position, argument.packed))
                position += 1
            elif argument == NULL:
                self._pointers.append((position, None))
                position += 2
            elif isinstance(argument, Number):
                self._numbers.append((position, argument))
                position += 1
            else:
                assert isinstance(argument, Pointer), "only CUDA has tensor maps"
                self._pointers.append((position, names.index(argument.name)))
                position += 2

    def enqueue(
        self, addresses: Sequence[BufferAddress], numbers: Numbers, queue: Any, after: Any
    ) -> Any:
        self._set_arguments(self._kernel, addresses, numbers)
        # A user's queue may be out of order.
        wait_for = None if after is None else [after]
        return cl.enqueue_nd_range_kernel(queue, self._kernel.handle, *self._sizes, None, wait_for)

    def run_on(
        self, queue: InlineQueue, addresses: Sequence[BufferAddress], numbers: Numbers
    ) -> None:
        shared = self._kernel
        if (own := queue.kernels.get(shared)) is None:
            handle = new_kernel(shared.program, shared.handle.function_name)
            own = queue.kernels[shared] = _SharedKernel(shared.program, handle)
        self._set_arguments(own, addresses, numbers)
        (work_items,), (group_size,) = self._sizes
        queue.run(own.handle, work_items, group_size)

    def _set_arguments(
        self, kernel: _SharedKernel, addresses: Sequence[BufferAddress], numbers: Numbers
    ) -> None:
        # `set_arg` takes bytes only after a C++ exception, which makes it 100 times as slow.
        set_buffer, set_bytes = kernel.handle.set_arg, kernel.handle._set_arg_buf
        if kernel.last_step is not self:
            kernel.last_step = None  # in case Ctrl-C leaves only some of them set
            for position, packed in self._scalars:
                set_bytes(position, packed)
            kernel.last_step = self
        for position, number in self._numbers:
            set_bytes(position, number.packed(numbers[number.name]))
        for position, slot in self._pointers:
            address = None if slot is None else addresses[slot]
            set_buffer(position, address.buffer if address else None)
            set_bytes(position + 1, _pack_offset(address.offset if address else 0))
