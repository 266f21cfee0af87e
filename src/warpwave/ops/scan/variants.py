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
from warpwave.ops.reduce.passes import DEPTH, Lines, Pass
from warpwave.ops.reduce.problem import LinesProblem
from warpwave.ops.reduce.variants import fits_blocks
from warpwave.ops.scan.problem import ScanProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
_BLOCK_THREADS = 256
# The longest run of additions, in chunks or rows, which bounds the rounding error.
_MOST_STEPS = 128
# A whole column is summed in groups, as in columns.cl, so it may be longer.
_LONGEST_COLUMN = 64 * 256
# The threads of a compute unit that keep memory busy, each with a few packets under way.
_BUSY_THREADS = 256
_CORE_PACKET = 8
_RADIX = 32
# The tickets get a cache line of their own.
_TICKET_POSTS = 16


class Scanner(Variant[ScanProblem]):
    by_strips: ClassVar[bool] = True

    @abstractmethod
    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan: ...

    def plan(self, problem: ScanProblem, tensors: Tensors, target: Target) -> Plan:
        x, out, plan = Operand("x", tensors["x"]), Operand("out", tensors["out"]), Plan(())
        if (lines := lines_of(x.tensor, out.tensor, self.by_strips)) is None:
            flat = Operand("flat", Tensor.dense(x.tensor.shape, x.tensor.dtype))
            plan, x = flat.as_scratch + strided_copy(x, flat, target), flat
            lines = Lines((), Axis(x.tensor.size, 1, out.tensor.strides[0]))
        return plan + self.scan(Pass(problem, x, out, lines), problem.exclusive, target)

    def in_three_phases(
        self, work: Pass, file: str, is_exclusive: bool, target: Target, **macros: int
    ) -> Plan:
        """Totals the parts, scans those totals in place, and scans each part from its carry."""
        plan, carries = Plan(()), work.x
        if work.parts > 1:
            totalling = passes.for_reduction(work, work.span)
            totalling, onward = totalling.into_partials(passes.partials_name(work))
            carries = totalling.out
            outer = merged(_in_place(axis) for axis in onward.outer)
            lines = Lines(tuple(outer), _in_place(onward.along), _in_place(onward.inner))
            plan = carries.as_scratch + passes.reduction_launch(totalling, target)
            plan += self.scan(Pass(work.problem, carries, carries, lines), True, target)
        macros |= {"IS_SPLIT": work.parts > 1, **_macros(work, is_exclusive)}
        return plan + work.launch(_FOLDER / file, target, carries.pointer, **macros)


@dataclass(frozen=True)
class Block(Scanner):
    """For the ladder: a thread for each element."""

    family: ClassVar[str] = "block"
    by_strips: ClassVar[bool] = False

    brentkung: int = choice(0, 1)

    def fits(self, problem: ScanProblem, target: Target) -> bool:
        return fits_blocks(problem, _BLOCK_THREADS, _BLOCK_THREADS, target)

    def estimate(self, problem: ScanProblem, target: Target) -> float:
        return passes_us(8, _bytes(problem), _BLOCK_THREADS, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        work = replace(work, threads=_BLOCK_THREADS, team=_BLOCK_THREADS, span=_BLOCK_THREADS)
        return self.in_three_phases(
            work, "block.cl", is_exclusive, target, BRENT_KUNG=self.brentkung
        )


@dataclass(frozen=True)
class ThreePhase(Scanner):
    """A thread has `vectors` packets at a time. Lines that need no split are read once."""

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
            handicap *= 1.2  # a lone block waits for memory once for each chunk
        return passes_us(handicap * (1 if is_whole else 1.5), _bytes(problem), self.threads, target)

    def scan(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        work = replace(work, threads=self.threads)
        if work.lines.has_strips:
            return self._scan_columns(work, is_exclusive, target)
        length, packet = work.lines.along.size, _packet(work)
        packets = min(self.vectors, power_of_two(ceil_div(length, packet)))
        team = min(power_of_two(ceil_div(length, packet * packets)), self.threads)
        work = replace(work, team=team, packet=packet)
        # In the first phase, a GPU's thread adds up its packets one after another.
        most_steps = _MOST_STEPS if team == 1 else _MOST_STEPS // packets
        work = work.cut(team * packets * packet, most_steps, target)
        return self.in_three_phases(
            work, "rows.cl", is_exclusive, target, TEAM=team, VECTORS=packets
        )

    def _scan_columns(self, work: Pass, is_exclusive: bool, target: Target) -> Plan:
        is_core, length = self.threads == 1, work.lines.along.size
        packet = passes.strip_packet(work, _widest(work))
        work = replace(work, packet=packet, strip=packet, span=length)
        if length > _LONGEST_COLUMN or work.jobs < target.compute_units * (
            is_core or _BUSY_THREADS
        ):
            work = work.cut(1, _MOST_STEPS, target, least=4 * DEPTH)
        depth = 1 if is_core else max(self.vectors, DEPTH)
        return self.in_three_phases(
            work, "columns.cl", is_exclusive, target, DEPTH=depth, RAGGED=is_core
        )


@dataclass(frozen=True)
class SinglePass(Scanner):
    """Blocks wait for each other, which OpenCL does not promise to allow on a GPU.

    From sm_90 on, the input is fetched into L2 `l2_prefetch` MiB before its turn.
    """

    family: ClassVar[str] = "single_pass"
    by_strips: ClassVar[bool] = False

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
        threads, packet = self.threads, FULL_ALIGNMENT // _widest(work)
        span = threads * self.vectors * packet
        work = replace(work, threads=threads, team=threads, packet=packet, span=span)
        assert work.jobs <= MAX_BLOCKS
        levels = [work.parts]
        while _RADIX ** len(levels) < work.parts:
            levels.append(levels[-1] // _RADIX + 1)
        clearing, state = _cleared_state(
            work, element_count(work.lines.outer) * sum(levels), target
        )
        ahead = self.l2_prefetch * 2**20 // (span * work.x.tensor.itemsize)
        scanning = work.launch(
            _FOLDER / "single_pass.cl",
            target,
            *(state.pointer, Int64(sum(levels)), Int32(ahead)),
            TEAM=threads,
            VECTORS=self.vectors,
            RADIX=_RADIX,
            LEVELS=len(levels),
            TICKET_POSTS=_TICKET_POSTS,
            **_macros(work, is_exclusive),
        )
        return clearing + scanning


@dataclass(frozen=True)
class Chained(Scanner):
    """The single pass for a CPU, in parts of `kib` KiB. Only integers add fast in a row."""

    family: ClassVar[str] = "chained"
    by_strips: ClassVar[bool] = False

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
        work = replace(work, span=self._span(work.problem))
        clearing, state = _cleared_state(work, work.jobs, target)
        macros = {"TICKET_POSTS": _TICKET_POSTS, **_macros(work, is_exclusive)}
        return clearing + work.launch(_FOLDER / "chain.cl", target, state.pointer, **macros)

    def _span(self, problem: LinesProblem) -> int:
        return self.kib * 1024 // itemsize(problem.dtype)


def _cleared_state(work: Pass, posts: int, target: Target) -> tuple[Plan, Operand]:
    words, threads = (_TICKET_POSTS + posts) * itemsize(work.problem.number) // 4, work.threads
    state = Operand("state", Tensor.dense((words,), "uint64"))
    clear = Kernel.of(_FOLDER / "clear.cl", "scan_clear", THREADS=threads)
    clearing = launched(
        clear, ceil_div(words, threads), threads, target, state.pointer, Int64(words)
    )
    return state.as_scratch + clearing, state


def lines_of(x: Tensor, out: Tensor, by_strips: bool = True) -> Lines | None:
    """Along the second axis, or through all of `x` if `out` has one axis.

    None if `x` must be copied to form one line.
    """
    if len(out.shape) > 1:
        first, along, *others = paired(x, out)
        return Lines.of(along, [first, *others], by_strips)
    dense = Tensor.dense(x.shape, x.dtype).strides
    axes = merged(map(Axis, x.shape, x.strides, (step * out.strides[0] for step in dense)))
    return Lines((), axes[0] if axes else NO_AXIS) if len(axes) < 2 else None


def _macros(work: Pass, is_exclusive: bool) -> dict[str, int]:
    return {"EXCLUSIVE": is_exclusive, "OUT_ACCESS": work.access("target")}


def _in_place(axis: Axis) -> Axis:
    return axis._replace(target=axis.source)


def _widest(work: Pass) -> int:
    """Sums in registers count too."""
    return max(work.x.tensor.itemsize, work.out.tensor.itemsize, itemsize(work.problem.number))


def _packet(work: Pass) -> int:
    return _CORE_PACKET if work.threads == 1 else FULL_ALIGNMENT // _widest(work)


def _bytes(problem: ScanProblem) -> int:
    return problem.size * (itemsize(problem.dtype) + itemsize(problem.out_dtype))
