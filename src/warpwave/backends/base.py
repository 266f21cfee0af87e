"""What every back end provides."""

import contextlib
import functools
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from warpwave.backends.forks import SPAWN_ADVICE
from warpwave.backends.user_kernel import UserFile
from warpwave.core import Kernel, Plan, Target
from warpwave.errors import CompileError, DeviceError

# An address in device memory. Adding a number of bytes gives another; 0 is the null address.
Address = Any
# The back end's own handle of a queue of work.
Stream = Any
# The values of a plan's `Number`s, by name.
Numbers = Mapping[str, Any]
NO_NUMBERS: Numbers = {}
# The models that the kernels have run on.
PROVEN_GPUS = ("NVIDIA H100 80GB HBM3",)
_T = TypeVar("_T")


class Runner(Protocol):
    def __call__(
        self, addresses: Sequence[Address], stream: Stream, numbers: Numbers = ...
    ) -> None:
        """Queues a plan's launches, given its buffers' addresses. Safe to call from any thread."""


class made_once(functools.cached_property[_T]):
    """A cached property that threads agree on: a second context or stream would break ordering."""

    _lock = threading.RLock()

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        with self._lock:
            return super().__get__(instance, owner)


class Unsupported(NamedTuple):
    """Hardware that is present, but that we cannot generate code for."""

    name: str
    reason: str


@dataclass(frozen=True)
class Buffer:
    """Device memory, aligned to at least 128 bytes, that is freed when this object is dropped."""

    address: Address
    owner: object = None


class Device(ABC):
    """A device of one back end. `str(device)` is its name, such as "cuda:0" or "cpu"."""

    is_emulated = False
    is_proven = True  # if not, a kernel is checked before its first use
    survives_fork = False  # most runtimes need threads or driver state that a child lacks
    borrowing_limit = sys.maxsize  # the most bytes of host memory that `borrow` can span

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self._kernels: dict[Kernel, Any] = {}
        self._process = os.getpid()

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}: {self.target.name}>"

    def require_own_process(self) -> None:
        if self._process != os.getpid() and not (self.survives_fork or self.is_emulated):
            raise DeviceError(
                f"{self} was opened before this process was forked, and its runtime does not"
                f" work in a child: {SPAWN_ADVICE}"
            )

    def kernel(self, kernel: Kernel) -> Any:
        """The back end's handle of a kernel, compiled and loaded on first use."""
        if kernel not in self._kernels:
            self._kernels.setdefault(kernel, self._load_kernel(kernel))  # threads agree on one
        return self._kernels[kernel]

    def compile_all(self, kernels: Iterable[Kernel]) -> dict[Kernel, CompileError]:
        """Compiles in parallel, each kernel as soon as it is yielded. Returns the failures."""
        futures, failures = {}, {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for kernel in kernels:
                if kernel not in self._kernels and kernel not in futures:
                    futures[kernel] = pool.submit(self.kernel, kernel)
            for kernel, future in futures.items():
                try:
                    future.result()
                except CompileError as error:
                    failures[kernel] = error
        return failures

    @property
    @abstractmethod
    def stream(self) -> Stream:
        """The device's own stream, which the methods below work on."""

    @property
    @abstractmethod
    def memory_bytes(self) -> int: ...

    @abstractmethod
    def require_room(self, sizes: Sequence[int]) -> None:
        """Raises DeviceError unless buffers of these sizes fit at once. Allocates nothing."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer: ...

    def allocate_scratch(self, nbytes: int) -> Buffer:
        """For one call. The caller keeps it alive until the kernels have finished."""
        return self.allocate(nbytes)

    def spilling_to_host(self) -> contextlib.AbstractContextManager[None]:
        """Within it, a device that is full may give this thread slow buffers in host memory."""
        return contextlib.nullcontext()

    @property
    def shares_host_memory(self) -> bool:
        return self.target.is_cpu

    def borrow(self, address: int, extent: tuple[int, int]) -> Address:
        """Host memory as it stands. The caller keeps it alive."""
        raise DeviceError(f"{self} does not share the host's memory")

    def as_bytes(self, address: Address, nbytes: int) -> NDArray[Any]:
        """A buffer as a host array, without a copy."""
        raise DeviceError(f"{self} does not share the host's memory")

    @abstractmethod
    def fill(self, address: Address, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def upload(self, address: Address, source: NDArray[Any]) -> None:
        """Copies a contiguous array, and returns when `source` may change again."""

    @abstractmethod
    def download(self, target: NDArray[Any], address: Address) -> None:
        """Waits for the queued work, then fills a contiguous array."""

    def synchronize(self) -> None:
        self.wait_for(self.stream)

    @abstractmethod
    def wait_for(self, stream: Stream) -> None: ...

    @abstractmethod
    def load_file(self, path: Path, options: Sequence[str]) -> UserFile:
        """Raises ValueError for a kind of file that it does not take."""

    def require_clock(self) -> None:  # noqa: B027, real devices have one
        """Raises DeviceError if its timings would mislead."""

    @abstractmethod
    def load(self, plan: Plan, names: Sequence[str]) -> Runner:
        """Compiles and packs a plan. Its runner takes one address for each of `names`."""

    @abstractmethod
    def timer(self, enqueue: Callable[[], None], graph: bool = True) -> Callable[[], float]:
        """A function that runs the work of `enqueue` once and returns its microseconds.

        With `graph`, a back end may record the work once and replay it without the host.
        """

    @abstractmethod
    def _load_kernel(self, kernel: Kernel) -> Any: ...


def format_bytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"
