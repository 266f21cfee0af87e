"""The kernel families of `histogram`."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import (
    Argument,
    Int32,
    Kernel,
    Number,
    Plan,
    Pointer,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    choice,
    power_of_two,
    round_up,
)
from warpwave.core.dtypes import FLOAT_TYPES, itemsize, kernel_dtype
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import (
    Access,
    Axis,
    Operand,
    at_least_one,
    in_source_order,
    merged,
    packed,
)
from warpwave.ops.common.streaming import (
    MAX_BLOCKS,
    THREAD_COUNTS,
    fits_threads,
    launched,
    passes_us,
)
from warpwave.ops.histogram.problem import HistogramProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
_PLAIN_THREADS = 256
# A block counts in 32 bits, and indexes its share in 31.
_LARGEST_SHARE = 2**30
_COUNTER_BYTES = 4
# What the copies of the counters may take: more would leave a compute unit too few blocks.
_COPIES_BYTES = 33 * 1024
_DEPTH = 4


@dataclass(frozen=True)
class _Run:
    """The elements in the order of their addresses, as `Run` of bins.h has them."""

    x: Operand
    start: int
    step: int
    count: int


class Counter(Variant[HistogramProblem]):
    @abstractmethod
    def count(self, problem: HistogramProblem, run: _Run, target: Target) -> Plan: ...

    def plan(self, problem: HistogramProblem, tensors: Tensors, target: Target) -> Plan:
        plan, x = _start(problem, target), Operand("x", tensors["x"])
        if not x.tensor.size:
            return plan
        shape, strides = x.tensor.shape, x.tensor.strides
        axes = merged(
            in_source_order(Axis(n, abs(s), 0) for n, s in zip(shape, strides, strict=True))
        )
        if len(axes) > 1:
            flat = Operand("flat", Tensor.dense(shape, x.tensor.dtype))
            plan = flat.as_scratch + strided_copy(x, flat, target) + plan
            return plan + self.count(problem, _Run(flat, 0, 1, x.tensor.size), target)
        start, (axis,) = x.tensor.extent[0] // x.tensor.itemsize, at_least_one(axes)
        return plan + self.count(problem, _Run(x, start, axis.source, axis.size), target)

    def _launch(
        self,
        file: str,
        problem: HistogramProblem,
        run: _Run,
        target: Target,
        head: int,
        share: int,
        counters: int,
        **macros: int,
    ) -> Plan:
        limit = "uint64" if problem.dtype == "uint64" else "int64"
        kernel = Kernel.of(
            _FOLDER / f"{file}.cl",
            f"histogram_{file}",
            INPUT=kernel_dtype(problem.dtype),
            EDGE=problem.edge_dtype,
            NUMBER=problem.number,
            LIMIT=limit,
            IS_EVEN=problem.spacing == "even",
            HAS_LIMITS=problem.dtype in ("int64", "uint64"),
            **macros,
        )
        return launched(
            *(kernel, max(1, ceil_div(run.count - head, share)), macros["THREADS"], target),
            *(run.x.pointer, Pointer("edges"), Pointer("out")),
            packed(run.start, run.step, run.count, head, share, problem.bins),
            *(Number(name, problem.number) for name in ("scale", "margin")),
            *(Number(name, limit) for name in ("lowest", "highest")),
            shared=counters * _COUNTER_BYTES * (target.api == "cuda"),
        )


@dataclass(frozen=True)
class Atomic(Counter):
    """Without `coarse`, a thread has one element."""

    family: ClassVar[str] = "atomic"

    shared: int = choice(0, 1)
    coarse: int = choice(0, 1)
    aggregate: int = choice(0, 1)

    @classmethod
    def candidates(cls, problem: HistogramProblem, target: Target) -> Iterable[Self]:
        return cls(0, 0, 0), cls(1, 0, 0), cls(1, 1, 0), cls(1, 1, 1), cls(0, 1, 1)

    def fits(self, problem: HistogramProblem, target: Target) -> bool:
        has_room = self.shared * _slots(problem.bins) * _COUNTER_BYTES <= target.shared_bytes
        has_blocks = self.coarse or problem.length <= MAX_BLOCKS * _PLAIN_THREADS
        return bool(has_room and has_blocks) and fits_threads(_PLAIN_THREADS, target)

    def estimate(self, problem: HistogramProblem, target: Target) -> float:
        slowness = 2 + 6 * (1 - self.shared) + 20 * (1 - self.coarse) - self.aggregate / 10
        return passes_us(slowness, problem.length * itemsize(problem.dtype), _PLAIN_THREADS, target)

    def count(self, problem: HistogramProblem, run: _Run, target: Target) -> Plan:
        threads, slots = _PLAIN_THREADS, self.shared * _slots(problem.bins)
        share = (
            _share(run.count, 16 * target.compute_units, slots, threads) if self.coarse else threads
        )
        macros = {"THREADS": threads, "SLOTS": slots, "AGGREGATES": self.aggregate}
        return self._launch("atomic", problem, run, target, 0, share, slots, **macros)


@dataclass(frozen=True)
class Replicated(Counter):
    """The elements are shared among `blocks` blocks for each compute unit."""

    family: ClassVar[str] = "replicated"

    threads: int = choice(*THREAD_COUNTS, 1024)
    blocks: int = choice(1, 2, 4, 8, 16)

    @classmethod
    def candidates(cls, problem: HistogramProblem, target: Target) -> Iterable[Self]:
        return (
            variant for variant in super().candidates(problem, target) if variant.threads != 128
        )

    def fits(self, problem: HistogramProblem, target: Target) -> bool:
        has_room = self._slots(problem) * _COUNTER_BYTES <= target.shared_bytes
        return has_room and fits_threads(self.threads, target)

    def estimate(self, problem: HistogramProblem, target: Target) -> float:
        # Every block pays for each counter, and few fit a compute unit when there are many.
        slots = self._slots(problem)
        blocks, threads = (16 if slots < 2048 else 2 if slots < 12288 else 1), 1024
        if itemsize(problem.dtype) == 1 or target.is_cpu:
            blocks, threads = min(2 * blocks, 8), 512
        handicap = 1 + abs(math.log2(self.blocks / blocks)) / 50
        handicap += 0 if target.is_cpu else abs(math.log2(self.threads / threads)) / 10
        return passes_us(handicap, problem.length * itemsize(problem.dtype), self.threads, target)

    def count(self, problem: HistogramProblem, run: _Run, target: Target) -> Plan:
        size, slots, is_core = itemsize(problem.dtype), self._slots(problem), self.threads == 1
        room = min(_COPIES_BYTES, target.shared_bytes) // (slots * _COUNTER_BYTES)
        copies = min(power_of_two(room + 1) // 2, 4 if is_core else 32) or 1
        packet, depth = (16, 1) if is_core else (FULL_ALIGNMENT // size, _DEPTH)
        head, access = 0, Access.SCATTERED
        if run.step == 1:
            address = run.x.tensor.misalignment + run.start * size
            head, access = min(-address % FULL_ALIGNMENT // size, run.count), Access.ALIGNED
        step = self.threads * packet * depth
        share = _share(run.count - head, self.blocks * target.compute_units, slots * copies, step)
        return self._launch(
            *("replicated", problem, run, target, head, share, slots * copies),
            THREADS=self.threads,
            VEC_SIZE=packet,
            DEPTH=depth,
            X_ACCESS=access,
            SLOTS=slots,
            COPIES=copies,
        )

    def _slots(self, problem: HistogramProblem) -> int:
        return 256 if itemsize(problem.dtype) == 1 else _slots(problem.bins) + 2


def _start(problem: HistogramProblem, target: Target) -> Plan:
    threads = min(_PLAIN_THREADS, target.max_threads)
    writes_edges = target.has_float64 and problem.edge_dtype in FLOAT_TYPES
    kernel = Kernel.of(
        _FOLDER / "start.cl",
        "histogram_start",
        THREADS=threads,
        EDGE=problem.edge_dtype,
        WRITES_EDGES=writes_edges,
    )
    arguments: list[Argument] = [Pointer("edges"), Pointer("out"), Int32(problem.bins)]
    arguments += [Number(name, "float64") for name in ("origin", "step", "stop") if writes_edges]
    return launched(kernel, ceil_div(problem.bins + 1, threads), threads, target, *arguments)


def _slots(bins: int) -> int:
    """Rounded up, so that few kernels serve all counts of bins."""
    return max(256, min(power_of_two(bins), round_up(bins, 4096)))


def _share(count: int, blocks: int, counters: int, step: int) -> int:
    """A block's elements: enough to outweigh its counters."""
    return round_up(min(max(ceil_div(count, blocks), 2 * counters, 1), _LARGEST_SHARE), step)
