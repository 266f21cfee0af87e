"""What a CUDA graph is to a GPU, for host arrays on the CPU.

A small call spends most of its time on being recognised, on lending its arrays to the runtime and
on waiting for its kernels. A replay only queues the launches, and waits once.
"""

import threading
from collections.abc import Callable, Sequence

from warpwave.backends import Address, Buffer, Device, Numbers, Runner
from warpwave.backends.caller import caller
from warpwave.backends.forks import in_call


class HostGraph:
    def __init__(self, device: Device, work: Callable[[], None]) -> None:
        """Runs `work`, and keeps the launches of our own kernels in it, but nothing else."""
        self._device = device
        self._calls: list[tuple[Runner, Sequence[Address], Numbers, int | None]] = []
        self._arrays: list[object] = []
        self._scratch: dict[tuple[str, int], Buffer] = {}
        capture.graph = self
        try:
            work()
        finally:
            capture.graph = None

    def scratch(self, name: str, nbytes: int) -> Buffer:
        """Calls run in order, so those that are alike share it."""
        if (name, nbytes) not in self._scratch:
            self._scratch[name, nbytes] = self._device.allocate_scratch(nbytes)
        return self._scratch[name, nbytes]

    def add(
        self, run: Runner, addresses: Sequence[Address], numbers: Numbers, arrays: object
    ) -> None:
        self._calls.append((run, addresses, numbers, caller.threads))
        self._arrays.append(arrays)

    def replay(self) -> None:
        with in_call:
            try:
                for run, addresses, numbers, threads in self._calls:
                    caller.threads = threads
                    run(addresses, self._device.stream, numbers)
            finally:  # the arrays must outlive the kernels, even after Ctrl-C
                caller.threads = None
                self._device.synchronize()


class _Capture(threading.local):
    graph: HostGraph | None = None


capture = _Capture()
