"""The kernel families of `scan`."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from warpwave.core import (
    Int32,
    Int64,
    Kernel,
    Plan,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    choice,
    power_of_two,
)
from warpwave.core.dtypes import FLOAT_TYPES, itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import NO_AXIS, Axis, Operand, element_count, merged, paired
from warpwave.ops.common.streaming import (
    MAX_BLOCKS,
    THREAD_COUNTS,
    fits_threads,
    launched,
    passes_us,
)
from warpwave.ops.reduce import passes
from warpwave.ops.reduce.passes import UNROLL, Lines, Pass
from warpwave.ops.reduce.problem import LinesProblem
from warpwave.ops.reduce.variants import fits_blocks
from warpwave.ops.scan.problem import ScanProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
_BLOCK_THREADS = 256
# The longest run of additions, in chunks or rows, which bounds the rounding error.
_MAX_STEPS = 128
# columns.cl sums 64 rows at a time from zero, so an unsplit column may be longer.
_LONGEST_COLUMN = 64 * 256
# The threads per SM that saturate memory, each with a few vector loads in flight.
_BUSY_THREADS = 256
_CPU_VEC_SIZE = 8
# The fan-in of the look-back tree: one status for each lane of a warp.
_RADIX = 32
# The tile counter gets a cache line of its own.
_COUNTER_SLOTS = 16


class ScanVariant(Variant[ScanProblem]):
    allows_columnwise: ClassVar[bool] = True

    @abstractmethod
    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan: ...

    def plan(self, problem: ScanProblem, tensors: Tensors, target: Target) -> Plan:
        x, out, plan = Operand("x", tensors["x"]), Operand("out", tensors["out"]), Plan(())
        if (lines := lines_of(x.tensor, out.tensor, self.allows_columnwise)) is None:
            flat = x.dense("flat")
            plan, x = flat.as_scratch + strided_copy(x, flat, target), flat
            lines = Lines((), Axis(x.tensor.size, 1, out.tensor.strides[0]))
        return plan + self.scan(Pass(problem, x, out, lines), problem.exclusive, target)

    def in_three_phases(
        self, work: Pass, file: str, is_exclusive: bool, target: Target, **macros: int
    ) -> Plan:
        """Reduces each tile, scans the aggregates in place, and scans each tile from its carry."""
        plan, carries = Plan(()), work.x
        if work.splits > 1:
            reducing = passes.for_reduction(work, work.split_length)
            reducing, onward = reducing.into_partials(passes.partials_name(work))
            carries = reducing.out
            outer = merged(_in_place(axis) for axis in onward.outer)
            lines = Lines(tuple(outer), _in_place(onward.along), _in_place(onward.inner))
            plan = carries.as_scratch + passes.reduction_launch(reducing, target)
            plan += self.scan(Pass(work.problem, carries, carries, lines), True, target)
        macros |= {"IS_SPLIT": work.splits > 1, **_macros(work, is_exclusive)}
        return plan + work.launch(_FOLDER / file, target, carries.pointer, **macros)


@dataclass(frozen=True)
class Block(ScanVariant):
    """The ladder's first rungs: a thread for each element."""

    family: ClassVar[str] = "block"
    allows_columnwise: ClassVar[bool] = False

    brentkung: int = choice(0, 1)

    def fits(self, problem: ScanProblem, target: Target) -> bool:
        return fits_blocks(problem, _BLOCK_THREADS, _BLOCK_THREADS, target)

    def estimate(self, problem: ScanProblem, target: Target) -> float:
        return passes_us(8, _bytes(problem), _BLOCK_THREADS, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        work = replace(
            work, threads=_BLOCK_THREADS, group_size=_BLOCK_THREADS, split_length=_BLOCK_THREADS
        )
        return self.in_three_phases(
            work, "block.cl", is_exclusive, target, BRENT_KUNG=self.brentkung
        )


@dataclass(frozen=True)
class ThreePhase(ScanVariant):
    """Reduce, then scan, with `vectors` vectors per thread. An unsplit line is read only once."""

    family: ClassVar[str] = "three_phase"

    threads: int = choice(*THREAD_COUNTS)
    vectors: int = choice(1, 2, 4, 8)

    def fits(self, problem: ScanProblem, target: Target) -> bool:
        return fits_threads(self.threads, target) and self.threads * self.vectors <= 2048

    def estimate(self, problem: ScanProblem, target: Target) -> float:
        chunk = self.threads * self.vectors * FULL_ALIGNMENT // itemsize(problem.number)
        has_many_lines = problem.outer >= 4 * target.compute_units and problem.length <= 16 * chunk
        is_whole = problem.length <= 2 * chunk or has_many_lines or problem.inner > 1
        handicap = 1 + abs(math.log2(self.vectors / (2 if target.is_cpu else 4))) / 50
        if not (target.is_cpu or has_many_lines) and problem.length > chunk:
            handicap *= 1.2  # a single block waits for memory once for each chunk
        return passes_us(handicap * (1 if is_whole else 1.5), _bytes(problem), self.threads, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        work = replace(work, threads=self.threads)
        if work.lines.is_columnwise:
            return self._scan_columns(work, is_exclusive, target)
        length, vec_size = work.lines.along.size, _vec_size(work)
        vectors = min(self.vectors, power_of_two(ceil_div(length, vec_size)))
        group_size = min(power_of_two(ceil_div(length, vec_size * vectors)), self.threads)
        work = replace(work, group_size=group_size, vec_size=vec_size)
        # In the first phase, a GPU thread accumulates its vectors serially.
        max_steps = _MAX_STEPS if group_size == 1 else _MAX_STEPS // vectors
        work = work.split(group_size * vectors * vec_size, max_steps, target)
        return self.in_three_phases(
            work, "rows.cl", is_exclusive, target, GROUP_SIZE=group_size, VECTORS=vectors
        )

    def _scan_columns(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        is_cpu, length = self.threads == 1, work.lines.along.size
        vec_size = passes.columns_per_thread(work, _widest(work))
        work = replace(work, vec_size=vec_size, tile_width=vec_size, split_length=length)
        if length > _LONGEST_COLUMN or work.tiles < target.compute_units * (
            is_cpu or _BUSY_THREADS
        ):
            work = work.split(1, _MAX_STEPS, target, min_steps=4 * UNROLL)
        unroll = 1 if is_cpu else max(self.vectors, UNROLL)
        return self.in_three_phases(
            work, "columns.cl", is_exclusive, target, UNROLL=unroll, IS_CPU=is_cpu
        )


@dataclass(frozen=True)
class SinglePass(ScanVariant):
    """Decoupled look-back. It needs forward progress, which OpenCL does not guarantee on a GPU.

    From sm_90 on, the input is prefetched into L2, `l2_prefetch` MiB ahead of its use.
    """

    family: ClassVar[str] = "single_pass"
    allows_columnwise: ClassVar[bool] = False

    threads: int = choice(*THREAD_COUNTS[1:])
    vectors: int = choice(2, 4, 8)
    l2_prefetch: int = choice(0, 2, 4, 8)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.api != "opencl" or target.is_cpu

    @classmethod
    def serves(cls, problem: ScanProblem) -> bool:
        return problem.inner == 1

    def fits(self, problem: ScanProblem, target: Target) -> bool:
        if self.l2_prefetch and target.capability < 90:
            return False
        return fits_blocks(problem, self.threads * self.vectors, self.threads, target)

    def estimate(self, problem: ScanProblem, target: Target) -> float:
        # Large chunks hide the wait for a carry, but a small array has too few of them.
        best = 8 if _bytes(problem) > 2**17 * target.compute_units else 4
        handicap = 1.1 + abs(math.log2(self.vectors / best)) / 20 + abs(self.l2_prefetch - 4) / 200
        return passes_us(handicap, _bytes(problem), self.threads, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        threads, vec_size = self.threads, FULL_ALIGNMENT // _widest(work)
        split_length = threads * self.vectors * vec_size
        work = replace(
            work, threads=threads, group_size=threads, vec_size=vec_size, split_length=split_length
        )
        assert work.tiles <= MAX_BLOCKS
        levels = [work.splits]
        while _RADIX ** len(levels) < work.splits:
            levels.append(levels[-1] // _RADIX + 1)
        clearing, state = _cleared_state(
            work, element_count(work.lines.outer) * sum(levels), target
        )
        prefetch_distance = self.l2_prefetch * 2**20 // (split_length * work.x.tensor.itemsize)
        scanning = work.launch(
            _FOLDER / "single_pass.cl",
            target,
            *(state.pointer, Int64(sum(levels)), Int32(prefetch_distance)),
            GROUP_SIZE=threads,
            VECTORS=self.vectors,
            RADIX=_RADIX,
            LEVELS=len(levels),
            COUNTER_SLOTS=_COUNTER_SLOTS,
            **_macros(work, is_exclusive),
        )
        return clearing + scanning


@dataclass(frozen=True)
class Chained(ScanVariant):
    """The single pass for a CPU, in tiles of `kib` KiB. Only integers add fast serially."""

    family: ClassVar[str] = "chained"
    allows_columnwise: ClassVar[bool] = False

    kib: int = choice(16, 64, 256)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    @classmethod
    def serves(cls, problem: ScanProblem) -> bool:
        return problem.inner == 1 and problem.number not in FLOAT_TYPES

    def fits(self, problem: ScanProblem, target: Target) -> bool:
        return fits_blocks(problem, self._span(problem), 1, target)

    def estimate(self, problem: ScanProblem, target: Target) -> float:
        return passes_us(1.1 + abs(math.log2(self.kib / 256)) / 50, _bytes(problem), 1, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        work = replace(work, split_length=self._span(work.problem))
        clearing, state = _cleared_state(work, work.tiles, target)
        macros = {"COUNTER_SLOTS": _COUNTER_SLOTS, **_macros(work, is_exclusive)}
        return clearing + work.launch(_FOLDER / "cpu_chained.cl", target, state.pointer, **macros)

    def _span(self, problem: LinesProblem) -> int:
        return self.kib * 1024 // itemsize(problem.dtype)


def _cleared_state(work: Pass, statuses: int, target: Target) -> tuple[Plan, Operand]:
    words, threads = (_COUNTER_SLOTS + statuses) * itemsize(work.problem.number) // 4, work.threads
    state = Operand("state", Tensor.dense((words,), "uint64"))
    clear = Kernel.of(_FOLDER / "init_status.cl", "scan_init_status", THREADS=threads)
    clearing = launched(
        clear, ceil_div(words, threads), threads, target, state.pointer, Int64(words)
    )
    return state.as_scratch + clearing, state


def lines_of(x: Tensor, out: Tensor, allows_columnwise: bool = True) -> Lines | None:
    """Along the second axis, or through all of `x` if `out` has one axis.

    None if `x` must be copied to form one line.
    """
    if len(out.shape) > 1:
        first, along, *others = paired(x, out)
        return Lines.of(along, [first, *others], allows_columnwise)
    dense = Tensor.dense(x.shape, x.dtype).strides
    axes = merged(map(Axis, x.shape, x.strides, (step * out.strides[0] for step in dense)))
    return Lines((), axes[0] if axes else NO_AXIS) if len(axes) < 2 else None


def _macros(work: Pass, is_exclusive: bool) -> dict[str, int]:
    return {"EXCLUSIVE": is_exclusive, "OUT_ACCESS": work.access("target")}


def _in_place(axis: Axis) -> Axis:
    return axis._replace(target=axis.source)


def _widest(work: Pass) -> int:
    """The widest element in bytes, among the input, the output and the accumulator."""
    return max(work.x.tensor.itemsize, work.out.tensor.itemsize, itemsize(work.problem.number))


def _vec_size(work: Pass) -> int:
    return _CPU_VEC_SIZE if work.threads == 1 else FULL_ALIGNMENT // _widest(work)


def _bytes(problem: ScanProblem) -> int:
    return problem.size * (itemsize(problem.dtype) + itemsize(problem.out_dtype))
