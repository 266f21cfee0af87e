"""Times a routine as a model runs it: between kernels of other sizes.

Under PDL a kernel's blocks start on whichever SMs the kernel before it leaves first. Behind itself
they land evenly and hide their whole start, so a variant can win there and lose in every model.
"""

import functools
import math
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from warpwave.backends import Device
from warpwave.backends.base import Runner
from warpwave.core import Kernel, Launch, Plan, Pointer, round_up
from warpwave.errors import DeviceError
from warpwave.ops import get_op
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.verify.harness import ROTATION_BYTES, Harness
from warpwave.verify.routines import Routine, Timer

# A decode step's GEMM, whose small blocks share an SM with ours, and one whose blocks fill an SM.
_STREAMING = LinearProblem(4, 4096, 2048)
_TILED = LinearProblem(192, 4096, 2048)
_WEIGHT_BYTES = 2 * 4096 * 2048
_WEIGHTS = ROTATION_BYTES // _WEIGHT_BYTES
_SMALL, _CALL = "small", "call"
# A third of the calls follow a kernel without PDL, a third their own kind, and a third another
# GEMM. Without the calls no two GEMMs meet, so the time that is subtracted owes nothing to PDL.
_CYCLE = (_SMALL, _CALL, _CALL, _STREAMING, _CALL, _SMALL, _CALL, _CALL, _TILED, _CALL)
CYCLE_CALLS = _CYCLE.count(_CALL)

_SMALL_THREADS = 128
_SMALL_KERNEL = Kernel.of(Path(__file__).with_suffix(".cl"), "increment", THREADS=_SMALL_THREADS)
# A longer call has too many waves of blocks for its start to matter.
_LONGEST_US = 300
# What must stay free for the candidates' scratch memory and the vendor's workspace.
_SPARE_BYTES = 2**30
_REPLAYS = 3
# Of the whole graph's time, the least that counts as the calls'. It keeps the order of candidates.
_LEAST_SHARE = 0.05


def model_timer(routine: Routine, calls: int) -> Timer:
    """Like `Routine.timer`, for the microseconds that one call adds to a model's graph.

    Where there are neighbours, `calls` is rounded to whole cycles of `CYCLE_CALLS`.
    """
    harness = routine.harness
    neighbours = _neighbours_of(harness) if routine.graphs else None
    if neighbours is None:
        return routine.timer(calls)
    cycles = max(round(calls / CYCLE_CALLS), 1)

    def enqueue_all() -> None:
        with routine.context():
            neighbours.enqueue(cycles, lambda call: routine.enqueue(call % harness.copies))

    timer = harness.device.timer(enqueue_all)

    def measure() -> float:
        harness.evict()
        us = timer() / cycles
        return max(us - neighbours.cycle_us, _LEAST_SHARE * us) / CYCLE_CALLS

    return measure


def has_neighbours(harness: Harness) -> bool:
    """Whether `model_timer` puts other kernels between this problem's calls."""
    return _neighbours_of(harness) is not None


class _Loaded(NamedTuple):
    run: Runner
    sizes: dict[str, int]  # the bytes of each of the runner's buffers, or 0 if it is omitted


class _Neighbours:
    """Their operands are zeros, and last only as long as one harness."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._loaded = {step: _load(device, step) for step in _CYCLE if step != _CALL}
        self._offsets, end = {}, ROTATION_BYTES
        for step, loaded in self._loaded.items():
            for name, nbytes in loaded.sizes.items():
                if nbytes and name != "weight":
                    self._offsets[step, name], end = end, end + round_up(nbytes, 1024)
        device.require_room([end, _SPARE_BYTES])
        self._buffer = device.allocate(end)
        device.fill(self._buffer.address, 0, end)
        self.cycle_us = self._time_alone()

    def enqueue(self, cycles: int, call: Callable[[int], object]) -> None:
        base, stream, calls, gemms = self._buffer.address, self._device.stream, 0, 0
        for step in _CYCLE * cycles:
            if step == _CALL:
                call(calls)
                calls += 1
                continue
            run, sizes = self._loaded[step]
            weight = gemms % _WEIGHTS * _WEIGHT_BYTES
            gemms += step != _SMALL
            offsets = (self._offsets.get((step, name), weight) for name in sizes)
            run([n and base + at for n, at in zip(sizes.values(), offsets, strict=True)], stream)

    def _time_alone(self) -> float:
        """The best that this device has ever done, since a disturbance only adds time."""
        device, cycles = self._device, _WEIGHTS // 2
        timer = device.timer(lambda: self.enqueue(cycles, lambda call: None))
        timer()  # leaves the caches as every later replay finds them
        us = min(timer() for _ in range(_REPLAYS)) / cycles
        _best_cycle_us[device] = min(us, _best_cycle_us.get(device, math.inf))
        return _best_cycle_us[device]


_best_cycle_us: dict[Device, float] = {}
_by_harness: weakref.WeakKeyDictionary[Harness, _Neighbours | None] = weakref.WeakKeyDictionary()


def _neighbours_of(harness: Harness) -> _Neighbours | None:
    """Decided once for a harness, so that all of its routines are timed alike."""
    if harness not in _by_harness:
        op, problem, target = harness.op, harness.problem, harness.device.target
        neighbours = None
        applies = target.api == "cuda" and op.runs_in_models
        if applies and op.estimate(op.default(problem, target), problem, target) <= _LONGEST_US:
            try:
                neighbours = _Neighbours(harness.device)
            except DeviceError:
                harness.device.synchronize()  # raises for a fault, but not for a lack of memory
        _by_harness[harness] = neighbours
    return _by_harness[harness]


@functools.cache
def _load(device: Device, step: LinearProblem | str) -> _Loaded:
    if isinstance(step, LinearProblem):
        op, target = get_op(step.op), device.target
        tensors = op.operands(step)
        plan = op.plan(op.default(step, target), step, tensors, target)
        sizes = {n: tensors[n].extent[1] if n in tensors else 0 for n in (*op.inputs, "out")}
        sizes |= plan.scratch
    else:
        plan = Plan((Launch(_SMALL_KERNEL, 1, _SMALL_THREADS, (Pointer("values"),)),))
        sizes = {"values": 4 * _SMALL_THREADS}
    return _Loaded(device.load(plan, tuple(sizes)), sizes)
