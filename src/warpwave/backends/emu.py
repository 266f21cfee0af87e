"""The emulator as a device. It works on host arrays in place, and has no clock."""

import contextlib
import contextvars
import ctypes
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from warpwave.backends.amd import AmdDevice, LoadedModule
from warpwave.backends.base import Buffer, Stream, format_bytes
from warpwave.backends.user_kernel import Geometry, UserKernel
from warpwave.compile.clang import compile_annotated
from warpwave.compile.code_object import CodeObject, KernelEntry
from warpwave.core import Kernel, Target
from warpwave.emulator import CHIPS, Counts, Memory, Program, run_kernel
from warpwave.emulator.checks import Settings
from warpwave.emulator.memory import POISON, Region
from warpwave.errors import DeviceError

# Few, since plans launch some blocks for each CU, and the emulator runs them one after another.
_CUS = 4


@dataclass(frozen=True)
class _Settings:
    launch: Settings = field(default_factory=Settings)
    totals: tuple[Counts, ...] = field(default=())


_settings = contextvars.ContextVar("settings", default=_Settings())  # noqa: B039, it is frozen


@contextlib.contextmanager
def emulation(**changes: Any) -> Iterator[Counts]:
    """Of the members of `Settings`. None leaves one as it is."""
    outer, counts = _settings.get(), Counts()
    launch = replace(outer.launch, **{k: v for k, v in changes.items() if v is not None})
    token = _settings.set(_Settings(launch, (*outer.totals, counts)))
    try:
        yield counts
    finally:
        _settings.reset(token)


def current_settings() -> Settings:
    return _settings.get().launch


def discover() -> list["EmulatedDevice"]:
    for package in ("ziglang", "rocm", "elftools"):
        if not importlib.util.find_spec(package):
            raise ModuleNotFoundError(package)
    return [EmulatedDevice(arch) for arch in CHIPS]


class _Borrowed(int):
    """An address that keeps its region in the address space."""

    region: Region


class EmulatedDevice(AmdDevice):
    is_emulated = True
    stream = None

    def __init__(self, arch: str) -> None:
        target = Target("hip", arch, f"emulated {arch}", _CUS, CHIPS[arch].lds_bytes)
        super().__init__(f"emu:{arch}", target)
        self.memory = Memory()

    @property
    def shares_host_memory(self) -> bool:
        return True

    @property
    def memory_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2

    def require_room(self, sizes: Sequence[int]) -> None:
        if sum(sizes) > self.memory_bytes:
            raise DeviceError(
                f"too large for the memory of {self}: it needs {format_bytes(sum(sizes))}"
                f" and the device has {format_bytes(self.memory_bytes)}"
            )

    def allocate(self, nbytes: int) -> Buffer:
        self.require_room([nbytes])
        region = self.memory.map(np.full(nbytes, POISON, np.uint8))
        return Buffer(region.start, region)

    def borrow(self, address: int, extent: tuple[int, int]) -> int:
        if extent[0] == extent[1]:
            return 0
        first = address + extent[0]
        memory = (ctypes.c_uint8 * (extent[1] - extent[0])).from_address(first)
        contents = np.ctypeslib.as_array(memory)
        region = self.memory.map(contents, skew=first % 256)
        borrowed = _Borrowed(region.start - extent[0])
        borrowed.region = region
        return borrowed

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        self.memory.view(address, nbytes)[:] = byte

    def upload(self, address: int, source: NDArray[Any]) -> None:
        self.memory.view(address, source.nbytes)[:] = source.reshape(-1).view(np.uint8)

    def download(self, target: NDArray[Any], address: int) -> None:
        target.reshape(-1).view(np.uint8)[:] = self.memory.view(address, target.nbytes)

    def wait_for(self, stream: Stream) -> None:
        """A launch returns when it is done."""

    def require_clock(self) -> NoReturn:
        raise DeviceError(f"{self} is an emulator, whose times say nothing of a GPU's")

    def timer(self, enqueue: Callable[[], None], graph: bool = True) -> NoReturn:
        self.require_clock()

    def _load_kernel(self, kernel: Kernel) -> UserKernel:
        return self._kernels_in(compile_annotated(kernel, self.target.arch))[kernel.entry]

    def _load_module(self, binary: bytes, code: CodeObject) -> LoadedModule:
        program = Program(code, self.memory, binary)
        return LoadedModule(
            {
                name: functools.partial(_dispatch, program, one)
                for name, one in code.kernels.items()
            },
            lambda name: program.region.start + code.contents_of(name).start,
        )


def _dispatch(
    program: Program, entry: KernelEntry, geometry: Geometry, arguments: bytes, stream: Stream
) -> Counts:
    settings, (grid, block, shared) = _settings.get(), geometry
    counts = run_kernel(program, entry, grid, block, arguments, shared, settings.launch)
    for total in settings.totals:
        total.add(counts)
    return counts
