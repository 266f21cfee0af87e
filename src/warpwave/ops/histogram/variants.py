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
_THREADS = 256
# A block has 32-bit counters, and indexes its samples with an `int`.
_MAX_SAMPLES_PER_BLOCK = 2**30
_COUNTER_BYTES = 4
# The shared memory that the copies of the counters may take. More would lower occupancy too far.
_COPIES_BYTES = 33 * 1024
_UNROLL = 4


@dataclass(frozen=True)
class _Samples:
    """The samples in the order of their addresses, as `Samples` in bins.h has them."""

    x: Operand
    start: int
    step: int
    count: int


class HistogramVariant(Variant[HistogramProblem]):
    @abstractmethod
    def count(self, problem: HistogramProblem, samples: _Samples, target: Target) -> Plan: ...

    def plan(self, problem: HistogramProblem, tensors: Tensors, target: Target) -> Plan:
        plan, x = _init(problem, target), Operand("x", tensors["x"])
        if not x.tensor.size:
            return plan
        shape, strides = x.tensor.shape, x.tensor.strides
        axes = merged(
            in_source_order(Axis(n, abs(s), 0) for n, s in zip(shape, strides, strict=True))
        )
        if len(axes) > 1:
            flat = Operand("flat", Tensor.dense(shape, x.tensor.dtype))
            plan = flat.as_scratch + strided_copy(x, flat, target) + plan
            return plan + self.count(problem, _Samples(flat, 0, 1, x.tensor.size), target)
        start, (axis,) = x.tensor.extent[0] // x.tensor.itemsize, at_least_one(axes)
        return plan + self.count(problem, _Samples(x, start, axis.source, axis.size), target)

    def _launch(
        self,
        file: str,
        problem: HistogramProblem,
        samples: _Samples,
        target: Target,
        head: int,
        per_block: int,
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
            *(kernel, max(1, ceil_div(samples.count - head, per_block)), macros["THREADS"], target),
            *(samples.x.pointer, Pointer("edges"), Pointer("out")),
            packed(samples.start, samples.step, samples.count, head, per_block, problem.bins),
            *(Number(name, problem.number) for name in ("scale", "margin")),
            *(Number(name, limit) for name in ("lowest", "highest")),
            shared=counters * _COUNTER_BYTES * (target.api == "cuda"),
        )


@dataclass(frozen=True)
class Atomic(HistogramVariant):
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
        has_blocks = self.coarse or problem.length <= MAX_BLOCKS * _THREADS
        return bool(has_room and has_blocks) and fits_threads(_THREADS, target)

    def estimate(self, problem: HistogramProblem, target: Target) -> float:
        slowness = 2 + 6 * (1 - self.shared) + 20 * (1 - self.coarse) - self.aggregate / 10
        return passes_us(slowness, problem.length * itemsize(problem.dtype), _THREADS, target)

    def count(self, problem: HistogramProblem, samples: _Samples, target: Target) -> Plan:
        threads, slots = _THREADS, self.shared * _slots(problem.bins)
        per_block = (
            _samples_per_block(samples.count, 16 * target.compute_units, slots, threads)
            if self.coarse
            else threads
        )
        macros = {"THREADS": threads, "SLOTS": slots, "AGGREGATES": self.aggregate}
        return self._launch("atomic", problem, samples, target, 0, per_block, slots, **macros)


@dataclass(frozen=True)
class Replicated(HistogramVariant):
    """The samples are divided among `blocks` blocks per SM."""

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
        # Every block clears and merges each counter, and with many counters few blocks fit on an
        # SM.
        slots = self._slots(problem)
        blocks, threads = (16 if slots < 2048 else 2 if slots < 12288 else 1), 1024
        if itemsize(problem.dtype) == 1 or target.is_cpu:
            blocks, threads = min(2 * blocks, 8), 512
        handicap = 1 + abs(math.log2(self.blocks / blocks)) / 50
        handicap += 0 if target.is_cpu else abs(math.log2(self.threads / threads)) / 10
        return passes_us(handicap, problem.length * itemsize(problem.dtype), self.threads, target)

    def count(self, problem: HistogramProblem, samples: _Samples, target: Target) -> Plan:
        size, slots, is_cpu = itemsize(problem.dtype), self._slots(problem), self.threads == 1
        room = min(_COPIES_BYTES, target.shared_bytes) // (slots * _COUNTER_BYTES)
        copies = min(power_of_two(room + 1) // 2, 4 if is_cpu else 32) or 1
        vec_size, unroll = (16, 1) if is_cpu else (FULL_ALIGNMENT // size, _UNROLL)
        head, access = 0, Access.SCATTERED
        if samples.step == 1:
            address = samples.x.tensor.misalignment + samples.start * size
            head, access = min(-address % FULL_ALIGNMENT // size, samples.count), Access.ALIGNED
        step = self.threads * vec_size * unroll
        per_block = _samples_per_block(
            samples.count - head, self.blocks * target.compute_units, slots * copies, step
        )
        return self._launch(
            *("replicated", problem, samples, target, head, per_block, slots * copies),
            THREADS=self.threads,
            VEC_SIZE=vec_size,
            UNROLL=unroll,
            X_ACCESS=access,
            SLOTS=slots,
            COPIES=copies,
        )

    def _slots(self, problem: HistogramProblem) -> int:
        return 256 if itemsize(problem.dtype) == 1 else _slots(problem.bins) + 2


def _init(problem: HistogramProblem, target: Target) -> Plan:
    threads = min(_THREADS, target.max_threads)
    writes_edges = target.has_float64 and problem.edge_dtype in FLOAT_TYPES
    kernel = Kernel.of(
        _FOLDER / "init.cl",
        "histogram_init",
        THREADS=threads,
        EDGE=problem.edge_dtype,
        WRITES_EDGES=writes_edges,
    )
    arguments: list[Argument] = [Pointer("edges"), Pointer("out"), Int32(problem.bins)]
    arguments += [Number(name, "float64") for name in ("origin", "step", "stop") if writes_edges]
    return launched(kernel, ceil_div(problem.bins + 1, threads), threads, target, *arguments)


def _slots(bins: int) -> int:
    """The bins, rounded up so that a few compiled kernels serve every number of bins."""
    return max(256, min(power_of_two(bins), round_up(bins, 4096)))


def _samples_per_block(count: int, blocks: int, counters: int, step: int) -> int:
    """Enough samples to amortise the cost of the block's counters."""
    return round_up(
        min(max(ceil_div(count, blocks), 2 * counters, 1), _MAX_SAMPLES_PER_BLOCK), step
    )
