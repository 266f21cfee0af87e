"""What can be checked and timed on a harness: our variants and the libraries' routines."""

import contextlib
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warpwave.arrays import get_library
from warpwave.backends import Device
from warpwave.core import Target, Variant, Vendor
from warpwave.ops import AnyOp
from warpwave.ops.common.thread_pools import with_threads
from warpwave.verify.harness import Harness, Verdict

# Runs the work again and returns the microseconds of one call.
Timer = Callable[[], float]

# Longer than the scheduler's tick, at which the time of other threads is counted.
_POLL_SECONDS = 0.005
_MAX_POLLS = 60


@dataclass(frozen=True)
class Routine:
    harness: Harness
    enqueue: Callable[[int], object]  # one call, on that copy of the cold operands
    graphs: bool = True
    context: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext

    def check(self) -> Verdict:
        self.harness.poison()
        if not self.graphs:  # it may work on the host, outside the device's queue
            self.harness.device.synchronize()
        with self.context():
            self.enqueue(0)
        return self.harness.check_output()

    def timer(self, calls: int) -> Timer:
        """For `calls` calls in a row, rotating through the cold operands."""
        harness = self.harness
        if calls > harness.copies:
            calls -= calls % harness.copies
        # On a GPU, loads that are marked to leave L2 first would spare the last sample's lines.
        stays_cold = harness.device.target.is_cpu and harness.rotates_fully
        stays_cold &= calls >= harness.copies

        def enqueue_all() -> None:
            with self.context():
                for call in range(calls):
                    self.enqueue(call % harness.copies)

        timer = harness.device.timer(enqueue_all, self.graphs)

        def measure() -> float:
            if not stays_cold:
                harness.evict()
            if harness.device.target.is_cpu:
                harness.device.synchronize()
                _wait_for_idle_threads()
            return timer() / calls

        return measure


def own(harness: Harness, variant: Variant[Any], pdl: bool = True) -> Routine:
    op, device = harness.op, harness.device
    plan = op.plan(variant, harness.problem, harness.tensors, device.target)
    names = op.operand_names
    run = device.load(plan if pdl else plan.without_pdl(), (*names, *dict(plan.scratch)))
    scratch = [harness.scratch(name, nbytes) for name, nbytes in plan.scratch]

    def enqueue(copy: int) -> None:
        run(
            [harness.address(name, copy) for name in names] + scratch,
            device.stream,
            harness.numbers,
        )

    return Routine(harness, enqueue)


def default_vendor(op: AnyOp, device: Device, preferred: str | None = None) -> Vendor[Any] | None:
    """The baseline on a device when no arrays say which library the user has."""
    target = device.target
    for library in (preferred, *(("numpy",) if target.is_cpu else ("torch", "cupy"))):
        if not (library and may_race(op, library, target)):
            continue
        needs_gpu_build = library == "torch" and not target.is_cpu
        if not needs_gpu_build or getattr(importlib.import_module("torch").version, target.api):
            return op.vendor(library)
    return None


def may_race(op: AnyOp, library: str, target: Target) -> bool:
    """Whether it is installed, has the operation and can hold such a device's memory."""
    reaches = {
        "numpy": target.is_cpu,
        "torch": target.is_cpu or target.api != "opencl",
        "cupy": target.api == "cuda",
    }
    return bool(reaches.get(library) and importlib.util.find_spec(library) and op.vendor(library))


def vendor_baseline(harness: Harness, vendor: Vendor[Any]) -> Routine:
    """Check it before timing it: its first call allocates, which no graph may do."""
    arrays = _library_arrays(harness, vendor)
    return _of_library(harness, vendor, lambda copy: vendor.run(harness.problem, arrays(copy)))


def strict_baseline(harness: Harness, vendor: Vendor[Any]) -> Routine | None:
    """The vendor's routine without copies or conversions, which can be timed but not checked."""
    arrays = _library_arrays(harness, vendor)
    strict = functools.cache(lambda copy: vendor.strict_baseline(harness.problem, arrays(copy)))
    if strict(0) is None:
        return None
    routine = _of_library(harness, vendor, lambda copy: (run := strict(copy)) and run())
    with routine.context():
        routine.enqueue(0)  # it may search, compile or allocate, which no graph may do
    return routine


def equal_threads(
    vendor: Vendor[Any] | None, target: Target
) -> contextlib.AbstractContextManager[None]:
    """On a CPU our kernels have a thread for each core. Within this context, so has the vendor."""
    if vendor and target.is_cpu:
        return with_threads(vendor.library, target.compute_units)
    return contextlib.nullcontext()


def round_robin(timers: Sequence[Timer], rounds: int) -> list[tuple[float, ...]]:
    """The readings of each, after a round to warm up. Alternating evens out clock drift."""
    timings = [[timer() for timer in timers] for _ in range(rounds + 1)]
    return list(zip(*timings[1:], strict=True))


def median_times(timers: Sequence[Timer], rounds: int) -> list[float]:
    return [statistics.median(readings) for readings in round_robin(timers, rounds)]


def _wait_for_idle_threads() -> None:
    """OpenBLAS's threads spin for 0.1 s after a call, on the cores that the next timing needs."""
    for _ in range(_MAX_POLLS):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 10:
            return


def _of_library(harness: Harness, vendor: Vendor[Any], enqueue: Callable[[int], object]) -> Routine:
    graphs, library = (
        vendor.graphs and not harness.device.target.is_cpu,
        get_library(vendor.library),
    )
    return Routine(harness, enqueue, graphs, lambda: library.on_own_stream(harness.device))


def _library_arrays(harness: Harness, vendor: Vendor[Any]) -> Callable[[int], dict[str, Any]]:
    library = get_library(vendor.library)

    @functools.cache
    def wrap(name: str, address: Any) -> Any:
        tensor = harness.tensors[name]
        return library.wrap(harness.device, address, tensor.extent[1], tensor)

    return functools.cache(
        lambda copy: {
            **{name: wrap(name, harness.address(name, copy)) for name in harness.tensors},
            **harness.numbers,
        }
    )
