"""One NVIDIA GPU.

Our own memory and stream are in the primary context, which PyTorch and CuPy use too. Kernels are
loaded without a context, so that they run in whichever one the caller's stream belongs to.
"""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuda.bindings import driver
from cuda.core import Device as Card
from cuda.core import ObjectCode
from numpy.typing import NDArray

from warpwave.backends.base import (
    PROVEN_GPUS,
    Buffer,
    Device,
    Runner,
    Unsupported,
    format_bytes,
    made_once,
)
from warpwave.backends.cuda.driver import (
    RELAXED_CAPTURE,
    check,
    current,
    is_current_device,
)
from warpwave.backends.cuda.launch import CudaRunner
from warpwave.backends.user_kernel import (
    Geometry,
    Parameter,
    UserFile,
    UserKernel,
    UserVariable,
    read_source,
    require_suffix,
)
from warpwave.compile import nvrtc
from warpwave.compile.cuda_users import compile_user_file
from warpwave.core import Int64, Kernel, Launch, Plan, Target
from warpwave.errors import DeviceError
from warpwave.installation.cuda_advice import driver_trouble, obstacle
from warpwave.installation.cuda_stack import read_capabilities, read_stack, release_of

_ATTRIBUTE = driver.CUfunction_attribute
_DELAY_CYCLES = 300_000  # about 150 µs, several times what launching a graph takes
_DELAY = Launch(
    Kernel.of(Path(__file__).with_name("delay.cu"), "delay"), 1, 1, (Int64(_DELAY_CYCLES),)
)
# What the whole suite has run on. Another ptxas may schedule `wgmma` wrongly.
_PROVEN_COMPILER = "NVRTC 13.0"
# Host memory that kernels can address, in every context.
_MAPPED = driver.CU_MEMHOSTALLOC_DEVICEMAP | driver.CU_MEMHOSTALLOC_PORTABLE
# Spilling starts before the GPU is quite full, since kernels' code and stacks cannot spill.
_SPARE_BYTES = 256 * 2**20


class _Spilling(threading.local):
    is_allowed = False


_spilling = _Spilling()


def discover() -> list["CudaDevice | Unsupported"]:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:  # the bindings find no driver, or one from before CUDA 12
        raise DeviceError(obstacle(read_stack()) or driver_trouble(None)) from None
    if status:
        raise DeviceError(driver_trouble(status.name))
    release = release_of(check(driver.cuDriverGetVersion()))
    found = read_capabilities()
    stack = replace(read_stack(), driver=release, nvrtc=nvrtc.release(), capabilities=found)
    if reason := obstacle(stack):
        raise DeviceError(reason)
    return list(map(_if_supported, map(CudaDevice, range(check(driver.cuDeviceGetCount())))))


def _if_supported(device: "CudaDevice") -> "CudaDevice | Unsupported":
    reason = nvrtc.unsupported_reason(device.target)
    return Unsupported(device.name, reason) if reason else device


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        card = Card(index)
        properties = card.properties
        target = Target(
            api="cuda",
            # Only the "a" target has wgmma.
            arch="sm_90a" if card.arch == "90" else f"sm_{card.arch}",
            name=card.name,
            compute_units=properties.multiprocessor_count,
            shared_bytes=properties.max_shared_memory_per_block_optin,
            max_threads=properties.max_threads_per_block,
        )
        super().__init__(f"cuda:{index}", target)
        self.index = index
        self.is_proven = card.name in PROVEN_GPUS and nvrtc.version() == _PROVEN_COMPILER
        self._handle = check(driver.cuDeviceGet(index))
        self._modules: list[Any] = []

    @made_once
    def _context(self) -> Any:
        """Made on first use: a context takes hundreds of megabytes on its GPU."""
        return check(driver.cuDevicePrimaryCtxRetain(self._handle))

    def _call(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        with current(self._context):
            return check(function(*arguments))

    def _call_as_caller(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        """For a caller's stream, since stream 0 is another one in each context."""
        if is_current_device(int(self._handle)):
            return check(function(*arguments))
        return self._call(function, *arguments)

    @made_once
    def stream(self) -> int:
        non_blocking = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        return int(self._call(driver.cuStreamCreate, non_blocking.value))

    @property
    def memory_bytes(self) -> int:
        return int(check(driver.cuDeviceTotalMem(self._handle)))

    def require_room(self, sizes: Sequence[int]) -> None:
        if not _spilling.is_allowed and sum(sizes) > (free := self._free_bytes()):
            raise DeviceError(
                f"too large for the memory of {self}: it needs {format_bytes(sum(sizes))}"
                f" and {format_bytes(free)} are free"
            )

    def _free_bytes(self) -> int:
        return int(self._call(driver.cuMemGetInfo)[0])

    def allocate(self, nbytes: int) -> Buffer:
        if _spilling.is_allowed and nbytes + _SPARE_BYTES > self._free_bytes():
            host = int(self._call(driver.cuMemHostAlloc, max(nbytes, 1), _MAPPED))
            buffer = Buffer(int(self._call(driver.cuMemHostGetDevicePointer, host, 0)))
            self._release_with(buffer, driver.cuMemFreeHost, host)
        else:
            buffer = Buffer(int(self._call(driver.cuMemAlloc, max(nbytes, 1))))
            self._release_with(buffer, driver.cuMemFree, buffer.address)
        return buffer

    @contextlib.contextmanager
    def spilling_to_host(self) -> Iterator[None]:
        before, _spilling.is_allowed = _spilling.is_allowed, True
        try:
            yield
        finally:
            _spilling.is_allowed = before

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        self._call(driver.cuMemsetD8Async, address, byte, nbytes, self.stream)

    def upload(self, address: int, source: NDArray[Any]) -> None:
        host = source.ctypes.data
        self._call(driver.cuMemcpyHtoDAsync, address, host, source.nbytes, self.stream)
        self.synchronize()

    def download(self, target: NDArray[Any], address: int) -> None:
        host = target.ctypes.data
        self._call(driver.cuMemcpyDtoHAsync, host, address, target.nbytes, self.stream)
        self.synchronize()

    def wait_for(self, stream: int) -> None:
        call = self._call if stream == self.stream else self._call_as_caller
        call(driver.cuStreamSynchronize, stream)

    def load_file(self, path: Path, options: Sequence[str]) -> UserFile:
        require_suffix(path, self, ".cu", ".hip")
        code = compile_user_file(read_source(path), path, self.target.arch, options)
        module, kernels = self._module_of(code.cubin), []
        for symbol, parameters in code.kernels.items():
            kernel = self._kernel_in(module, symbol)
            threads = self._attribute(kernel, _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
            static = self._attribute(kernel, _ATTRIBUTE.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
            listed = [Parameter(size, None, "", written) for size, written in parameters]
            launch = functools.partial(self._launch_user_kernel, kernel)
            one = UserKernel(symbol, listed, threads, static, launch)
            kernels.append(one.with_types(code.parameter_types.get(symbol, ())))
        variables = {
            symbol: UserVariable(
                size,
                code.variable_types.get(symbol, ""),
                functools.partial(self._locate, module, symbol, is_managed),
            )
            for symbol, (size, is_managed) in code.variables.items()
        }
        return UserFile(kernels, variables)

    def _locate(self, module: Any, symbol: str, is_managed: bool) -> int:
        """Each context has its own copy, and the caller's is the one that its launches use."""
        self._call_as_caller(driver.cuCtxSynchronize)
        find = driver.cuLibraryGetManaged if is_managed else driver.cuLibraryGetGlobal
        return int(self._call_as_caller(lambda: find(module.handle, symbol.encode())[:2]))

    def _launch_user_kernel(
        self, kernel: int, geometry: Geometry, values: Sequence[Any], stream: int
    ) -> None:
        cells = [
            ctypes.create_string_buffer(value)
            if isinstance(value, bytes)
            else ctypes.c_uint64(value)
            for value in values
        ]
        pointers = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        sizes = (*geometry.grid, *geometry.block, geometry.shared_bytes)
        arguments = (*sizes, stream, ctypes.addressof(pointers), 0)
        self._call_as_caller(driver.cuLaunchKernel, kernel, *arguments)

    def load(self, plan: Plan, names: Sequence[str]) -> Runner:
        functions = {launch: self.kernel(launch.kernel) for launch in plan.launches}
        with current(self._context):
            return CudaRunner(int(self._handle), self._context, plan, functions, names).run

    def timer(self, enqueue: Callable[[], None], graph: bool = True) -> Callable[[], float]:
        start, end, delay = self._stopwatch
        run = self._captured(enqueue) if graph else enqueue

        def measure() -> float:
            with current(self._context):
                delay((), self.stream)
                check(driver.cuEventRecord(start, self.stream))
                run()
                check(driver.cuEventRecord(end, self.stream))
                check(driver.cuEventSynchronize(end))
                return 1e3 * float(check(driver.cuEventElapsedTime(start, end)))

        return measure

    @made_once
    def _stopwatch(self) -> tuple[Any, Any, Runner]:
        start, end = (self._call(driver.cuEventCreate, 0) for _ in range(2))
        return start, end, self.load(Plan((_DELAY,)), ())

    def _captured(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        with current(self._context):
            check(driver.cuStreamBeginCapture(self.stream, RELAXED_CAPTURE))
            try:
                enqueue()
            finally:
                ended = driver.cuStreamEndCapture(self.stream)
            graph = check(ended)
            executable = check(driver.cuGraphInstantiate(graph, 0))
            check(driver.cuGraphDestroy(graph))
            check(driver.cuGraphUpload(executable, self.stream))

        def replay() -> None:
            check(driver.cuGraphLaunch(executable, self.stream))

        self._release_with(replay, driver.cuGraphExecDestroy, executable)
        return replay

    def _release_with(self, owner: object, release: Callable[[Any], object], handle: Any) -> None:
        def finalize() -> None:
            # Unchecked: after a fault every call fails, and the context goes with the process.
            with contextlib.suppress(DeviceError), current(self._context):
                release(handle)

        weakref.finalize(owner, finalize).atexit = False

    def _load_kernel(self, kernel: Kernel) -> int:
        module = self._module_of(nvrtc.compile_cubin(kernel, self.target.arch))
        return self._kernel_in(module, kernel.entry)

    def _module_of(self, cubin: bytes) -> Any:
        module = ObjectCode.from_cubin(cubin)
        self._modules.append(module)  # a graph may hold its kernels
        return module

    def _kernel_in(self, module: Any, symbol: str) -> int:
        with current(self._context):
            return self._unlocked(int(module.get_kernel(symbol).handle))

    def _attribute(self, kernel: int, attribute: Any) -> int:
        return int(self._call(driver.cuKernelGetAttribute, attribute, kernel, self._handle))

    def _unlocked(self, kernel: int) -> int:
        """Allows it all that the device has, in every context."""
        check(driver.cuKernelGetFunction(kernel))  # loads it now, and not in the first call
        static = self._attribute(kernel, _ATTRIBUTE.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        room = self.target.shared_bytes - static
        settings = {_ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: room}
        if self.target.arch == "sm_90a":  # clusters of up to 16 blocks, where 8 is the rule
            settings[_ATTRIBUTE.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
        for attribute, value in settings.items():
            check(driver.cuKernelSetAttribute(attribute, value, kernel, self._handle))
        return kernel
