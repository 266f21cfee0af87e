"""The geometry of one pass over lines, as pass.h reads it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from warpwave.core import (
    Argument,
    Kernel,
    Plan,
    Target,
    Tensor,
    ceil_div,
    power_of_two,
    round_up,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import (
    NO_AXIS,
    Access,
    Axis,
    Operand,
    access,
    at_least_one,
    element_count,
    in_source_order,
    merged,
    packed,
)
from warpwave.ops.common.streaming import MAX_BLOCKS, launched
from warpwave.ops.reduce.problem import LinesProblem

FOLDER = Path(__file__).parent
# The packets that a GPU's thread has under way at once.
DEPTH = 4
# The steps that one block gets through in the time of a second launch.
_FEW_STEPS = 16
_BLOCKS_PER_UNIT = 4
# On a CPU: the elements that make a block worth starting, the most lanes of core.cl, its
# least packet, the elements that a lane may take at once, and the columns whose sums stay in the
# first cache.
_CORE_ELEMENTS = 32768
_CORE_LANES = 256
_CORE_PACKET = 64
_CORE_FOLD = 8
_CORE_COLUMNS = 8192
# In core_search.cl: the width of its vectors, the packets of a step, and the least line for such
# steps, since a short last one repeats packets.
_SEARCH_BYTES = 32
_SEARCH_FOLD = 4
_SEARCH_FOLD_FROM = 1024


@dataclass(frozen=True)
class Lines:
    outer: tuple[Axis, ...]
    along: Axis
    inner: Axis = NO_AXIS

    @classmethod
    def of(cls, along: Axis, others: Iterable[Axis], by_strips: bool = True) -> Self:
        outer = merged(in_source_order(others))
        if by_strips and outer and (along.size <= 1 or 0 < abs(outer[-1].source) < _pace(along)):
            return cls(tuple(outer[:-1]), along, outer[-1])
        return cls(tuple(outer), along)

    @property
    def has_strips(self) -> bool:
        return self.inner.size > 1

    @property
    def sizes(self) -> tuple[int, int, int]:
        """In the order of a problem's fields."""
        return self.along.size, element_count(self.outer), self.inner.size


@dataclass(frozen=True)
class Pass:
    """`team` threads share a job, and each takes `packet` elements at a time."""

    problem: LinesProblem
    x: Operand
    out: Operand
    lines: Lines
    threads: int = 1
    team: int = 1
    packet: int = 1
    span: int = 1
    strip: int = 1  # its columns

    @property
    def parts(self) -> int:
        return max(1, ceil_div(self.lines.along.size, self.span))

    @property
    def strips(self) -> int:
        return ceil_div(self.lines.inner.size, self.strip)

    @property
    def jobs(self) -> int:
        return element_count(self.lines.outer) * self.parts * self.strips

    def cut(self, stride: int, most_steps: int, target: Target, least: int = DEPTH) -> Self:
        """With parts of whole steps of `stride` elements, short enough to fill the device."""
        steps = ceil_div(self.lines.along.size, stride)
        if steps > min(_FEW_STEPS, most_steps):
            teams = _BLOCKS_PER_UNIT * target.compute_units * self.threads // self.team
            lines = element_count(self.lines.outer) * self.strips
            longest = min(most_steps, max(least, steps * lines // teams))
            steps = min(round_up(ceil_div(steps, ceil_div(steps, longest)), DEPTH), most_steps)
        return replace(self, span=max(steps, 1) * stride)

    def into_partials(self, name: str) -> tuple[Self, Lines]:
        """This pass with a dense result for each job, and the lines of those results.

        The targets of the latter are still those of `out`.
        """
        lines = self.lines
        axes = (*lines.outer, lines.along._replace(size=self.parts), lines.inner)
        partials = Tensor.dense(tuple(axis.size for axis in axes), self.problem.partial_type)
        pairs = list(zip(axes, partials.strides, strict=True))
        *outer, along, inner = (axis._replace(target=stride) for axis, stride in pairs)
        into = Lines(tuple(outer), along._replace(size=lines.along.size), inner)
        *outer, along, inner = (axis._replace(source=stride) for axis, stride in pairs)
        onward = Lines(tuple(outer), along, inner)
        return replace(self, out=Operand(name, partials), lines=into), onward

    def access(self, side: str) -> Access:
        """Of the packets in "source" or "target"."""
        lines, tensor = self.lines, (self.x if side == "source" else self.out).tensor
        others = (*lines.outer, lines.along) if lines.has_strips else lines.outer
        step = getattr(lines.inner if lines.has_strips else lines.along, side)
        return access(tensor, self.packet, step, (getattr(axis, side) for axis in others))

    def launch(self, path: Path, target: Target, *more: Argument, **macros: int | str) -> Plan:
        lines, teams = self.lines, self.threads // self.team
        rounds = ceil_div(self.jobs, teams * MAX_BLOCKS)
        if self.threads == 1:
            rounds = max(rounds, _CORE_ELEMENTS // (self.span * self.strip))
        kernel = Kernel.of(
            path,
            f"{path.parent.name}_{path.stem}",
            **self.problem.macros(_is_partial(self.x), _is_partial(self.out)),
            THREADS=self.threads,
            VEC_SIZE=self.packet,
            RANK=len(at_least_one(lines.outer)),
            X_ACCESS=self.access("source"),
            **macros,
        )
        counts = (self.span, self.parts, self.strips, self.jobs, rounds)
        geometry = packed(*at_least_one(lines.outer), lines.along, lines.inner, *counts)
        arguments = (self.x.pointer, self.out.pointer, geometry, *more)
        blocks = ceil_div(self.jobs, teams * rounds)
        return launched(kernel, blocks, self.threads, target, *arguments)


def for_reduction(work: Pass, length: int) -> Pass:
    """With the team, packet and strip of rows.cl or columns.cl, for jobs of up to that length."""
    lines, size = work.lines, work.x.tensor.itemsize
    if lines.has_strips:
        packet = strip_packet(work, size)
        across = min(power_of_two(ceil_div(lines.inner.size, packet)), work.threads, 32)
        return replace(work, team=work.threads, packet=packet, strip=across * packet)
    if _is_core_search(work):
        return replace(work, packet=_SEARCH_BYTES // itemsize(work.problem.number))
    shortest = _CORE_LANES if work.problem.reduction == "sum" else _CORE_PACKET
    if _reads_numbers_on_a_core(work) and length >= shortest:
        packet = min(_CORE_LANES, power_of_two(length // 4))
        return replace(work, packet=max(packet, _CORE_PACKET))
    packet = FULL_ALIGNMENT // size
    team = min(power_of_two(ceil_div(length, packet * DEPTH)), work.threads)
    return replace(work, team=team, packet=packet)


def strip_packet(work: Pass, size: int) -> int:
    """A thread's columns, for elements of that size."""
    columns = work.lines.inner.size
    if work.threads == 1:
        return min(power_of_two(columns), _CORE_COLUMNS)
    return math.gcd(columns, 4, FULL_ALIGNMENT // size)


def reduction_stride(work: Pass) -> int:
    """The elements of a line that a job gets through in one step of each thread."""
    if work.lines.has_strips:
        return work.threads * work.packet // work.strip
    return work.team * work.packet


def reduction_launch(work: Pass, target: Target) -> Plan:
    if work.lines.has_strips:
        across = work.strip // work.packet
        return work.launch(FOLDER / "columns.cl", target, ACROSS=across, RAGGED=work.threads == 1)
    if _is_core_search(work):
        length = work.lines.along.size
        is_tiny, fold = length < work.packet, _SEARCH_FOLD if length >= _SEARCH_FOLD_FROM else 1
        return work.launch(FOLDER / "core_search.cl", target, IS_TINY=is_tiny, FOLD=fold)
    if work.packet > FULL_ALIGNMENT:  # more than any load
        return work.launch(FOLDER / "core.cl", target, LEVELS=_core_lanes(work).bit_length() - 1)
    sums = work.packet if work.threads == 1 else min(work.packet, 2)
    return work.launch(FOLDER / "rows.cl", target, TEAM=work.team, SUMS=sums, DEPTH=DEPTH)


def partials_name(work: Pass) -> str:
    """A new one for each level."""
    level = int(work.x.name.removeprefix("partials")) + 1 if _is_partial(work.x) else 1
    return f"partials{level}"


def _reads_numbers_on_a_core(work: Pass) -> bool:
    """Not the partial results of a search, which are pairs of a number and a place."""
    return work.threads == 1 and not (work.problem.finds_place and _is_partial(work.x))


def _is_core_search(work: Pass) -> bool:
    """Long lines of narrow elements are left to core.cl, which has more of them to a vector."""
    is_left = work.x.tensor.itemsize < 4 and work.lines.along.size >= _CORE_PACKET
    return _reads_numbers_on_a_core(work) and work.problem.reduction != "sum" and not is_left


def _core_lanes(work: Pass) -> int:
    """Fewer for extremes, which the compiler writes with a masked store that is slow under AVX2.

    It does not vectorise float16, for which fewer lanes only lengthen the chain of comparisons.
    """
    folds = work.problem.reduction != "sum" and work.x.tensor.dtype != "float16"
    return work.packet // _CORE_FOLD if folds else work.packet


def _is_partial(operand: Operand) -> bool:
    return operand.name.startswith("partials")


def _pace(axis: Axis) -> float:
    return abs(axis.source) or math.inf
