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
# The vector loads that a GPU thread has in flight at once.
UNROLL = 4
# The steps that one block gets through in the time of a second launch.
_FEW_STEPS = 16
_BLOCKS_PER_SM = 4
# The elements that make a block worth starting on a CPU.
_CPU_BLOCK_ELEMENTS = 32768
# For cpu.cl.
_CPU_MAX_LANES = 256
_CPU_MIN_VEC_SIZE = 64
_CPU_UNROLL = 8
# So that the columns' accumulators stay in the L1 cache.
_CPU_MAX_COLUMNS = 8192
# The SIMD width of cpu_minmax.cl.
_MINMAX_VECTOR_BYTES = 32
# Only long lines are unrolled, since a short last step repeats vectors.
_MINMAX_UNROLL = 4
_MINMAX_UNROLL_FROM = 1024


@dataclass(frozen=True)
class Lines:
    outer: tuple[Axis, ...]
    along: Axis
    inner: Axis = NO_AXIS

    @classmethod
    def of(cls, along: Axis, others: Iterable[Axis], allows_columnwise: bool = True) -> Self:
        outer = merged(in_source_order(others))
        line_stride = abs(along.source) or math.inf
        has_faster_axis = outer and (along.size <= 1 or 0 < abs(outer[-1].source) < line_stride)
        if allows_columnwise and has_faster_axis:
            return cls(tuple(outer[:-1]), along, outer[-1])
        return cls(tuple(outer), along)

    @property
    def is_columnwise(self) -> bool:
        return self.inner.size > 1

    @property
    def sizes(self) -> tuple[int, int, int]:
        """(length, outer, inner), as in a problem's fields."""
        return self.along.size, element_count(self.outer), self.inner.size


@dataclass(frozen=True)
class Pass:
    """A group of `group_size` threads shares a tile, and each loads `vec_size` elements."""

    problem: LinesProblem
    x: Operand
    out: Operand
    lines: Lines
    threads: int = 1
    group_size: int = 1
    vec_size: int = 1
    split_length: int = 1
    tile_width: int = 1  # in columns

    @property
    def splits(self) -> int:
        return max(1, ceil_div(self.lines.along.size, self.split_length))

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.lines.inner.size, self.tile_width)

    @property
    def tiles(self) -> int:
        return element_count(self.lines.outer) * self.splits * self.column_tiles

    def split(self, stride: int, max_steps: int, target: Target, min_steps: int = UNROLL) -> Self:
        """Splits lines into whole steps of `stride` elements, finely enough to fill the device."""
        steps = ceil_div(self.lines.along.size, stride)
        if steps > min(_FEW_STEPS, max_steps):
            groups = _BLOCKS_PER_SM * target.compute_units * self.threads // self.group_size
            lines = element_count(self.lines.outer) * self.column_tiles
            longest = min(max_steps, max(min_steps, steps * lines // groups))
            steps = min(round_up(ceil_div(steps, ceil_div(steps, longest)), UNROLL), max_steps)
        return replace(self, split_length=max(steps, 1) * stride)

    def into_partials(self, name: str) -> tuple[Self, Lines]:
        """This pass with a dense partial result for each tile, and the lines of those results.

        The target strides of those lines are still those of `out`.
        """
        lines = self.lines
        axes = (*lines.outer, lines.along._replace(size=self.splits), lines.inner)
        partials = Tensor.dense(tuple(axis.size for axis in axes), self.problem.partial_type)
        pairs = list(zip(axes, partials.strides, strict=True))
        *outer, along, inner = (axis._replace(target=stride) for axis, stride in pairs)
        into = Lines(tuple(outer), along._replace(size=lines.along.size), inner)
        *outer, along, inner = (axis._replace(source=stride) for axis, stride in pairs)
        onward = Lines(tuple(outer), along, inner)
        return replace(self, out=Operand(name, partials), lines=into), onward

    def access(self, side: str) -> Access:
        """The access pattern of the vectors on one side, "source" or "target"."""
        lines, tensor = self.lines, (self.x if side == "source" else self.out).tensor
        others = (*lines.outer, lines.along) if lines.is_columnwise else lines.outer
        step = getattr(lines.inner if lines.is_columnwise else lines.along, side)
        return access(tensor, self.vec_size, step, (getattr(axis, side) for axis in others))

    def launch(self, path: Path, target: Target, *more: Argument, **macros: int | str) -> Plan:
        lines, groups = self.lines, self.threads // self.group_size
        tiles_per_group = ceil_div(self.tiles, groups * MAX_BLOCKS)
        if self.threads == 1:
            tiles_per_group = max(
                tiles_per_group, _CPU_BLOCK_ELEMENTS // (self.split_length * self.tile_width)
            )
        kernel = Kernel.of(
            path,
            f"{path.parent.name}_{path.stem}",
            **self.problem.macros(_is_partial(self.x), _is_partial(self.out)),
            THREADS=self.threads,
            VEC_SIZE=self.vec_size,
            RANK=len(at_least_one(lines.outer)),
            X_ACCESS=self.access("source"),
            **macros,
        )
        counts = (self.split_length, self.splits, self.column_tiles, self.tiles, tiles_per_group)
        geometry = packed(*at_least_one(lines.outer), lines.along, lines.inner, *counts)
        arguments = (self.x.pointer, self.out.pointer, geometry, *more)
        blocks = ceil_div(self.tiles, groups * tiles_per_group)
        return launched(kernel, blocks, self.threads, target, *arguments)


def for_reduction(work: Pass, length: int) -> Pass:
    """Sets the group, vector and tile sizes for reducing tiles of up to `length` elements."""
    lines, size = work.lines, work.x.tensor.itemsize
    if lines.is_columnwise:
        vec_size = columns_per_thread(work, size)
        threads_x = min(power_of_two(ceil_div(lines.inner.size, vec_size)), work.threads, 32)
        return replace(
            work, group_size=work.threads, vec_size=vec_size, tile_width=threads_x * vec_size
        )
    if _uses_cpu_minmax(work):
        return replace(work, vec_size=_MINMAX_VECTOR_BYTES // itemsize(work.problem.number))
    shortest = _CPU_MAX_LANES if work.problem.reduction == "sum" else _CPU_MIN_VEC_SIZE
    if _reads_numbers_on_cpu(work) and length >= shortest:
        vec_size = min(_CPU_MAX_LANES, power_of_two(length // 4))
        return replace(work, vec_size=max(vec_size, _CPU_MIN_VEC_SIZE))
    vec_size = FULL_ALIGNMENT // size
    group_size = min(power_of_two(ceil_div(length, vec_size * UNROLL)), work.threads)
    return replace(work, group_size=group_size, vec_size=vec_size)


def columns_per_thread(work: Pass, size: int) -> int:
    """`size` is that of an element, in bytes."""
    columns = work.lines.inner.size
    if work.threads == 1:
        return min(power_of_two(columns), _CPU_MAX_COLUMNS)
    return math.gcd(columns, 4, FULL_ALIGNMENT // size)


def reduction_stride(work: Pass) -> int:
    """The elements of a line that a group gets through when each thread takes one step."""
    if work.lines.is_columnwise:
        return work.threads * work.vec_size // work.tile_width
    return work.group_size * work.vec_size


def reduction_launch(work: Pass, target: Target) -> Plan:
    if work.lines.is_columnwise:
        threads_x = work.tile_width // work.vec_size
        return work.launch(
            FOLDER / "columns.cl", target, THREADS_X=threads_x, IS_CPU=work.threads == 1
        )
    if _uses_cpu_minmax(work):
        length = work.lines.along.size
        is_tiny = length < work.vec_size
        unroll = _MINMAX_UNROLL if length >= _MINMAX_UNROLL_FROM else 1
        return work.launch(FOLDER / "cpu_minmax.cl", target, IS_TINY=is_tiny, UNROLL=unroll)
    if work.vec_size > FULL_ALIGNMENT:  # more than any load
        return work.launch(FOLDER / "cpu.cl", target, LEVELS=_cpu_lanes(work).bit_length() - 1)
    accumulators = work.vec_size if work.threads == 1 else min(work.vec_size, 2)
    return work.launch(
        FOLDER / "rows.cl",
        target,
        GROUP_SIZE=work.group_size,
        ACCUMULATORS=accumulators,
        UNROLL=UNROLL,
    )


def partials_name(work: Pass) -> str:
    """The name of the scratch buffer for this pass's partial results: one for each level."""
    level = int(work.x.name.removeprefix("partials")) + 1 if _is_partial(work.x) else 1
    return f"partials{level}"


def _reads_numbers_on_cpu(work: Pass) -> bool:
    """Whether a CPU reads plain numbers, not the (number, index) pairs of an earlier pass."""
    return work.threads == 1 and not (work.problem.finds_index and _is_partial(work.x))


def _uses_cpu_minmax(work: Pass) -> bool:
    """Long lines of narrow elements go to cpu.cl, which fits more of them in a SIMD register."""
    is_narrow = work.x.tensor.itemsize < 4 and work.lines.along.size >= _CPU_MIN_VEC_SIZE
    return _reads_numbers_on_cpu(work) and work.problem.reduction != "sum" and not is_narrow


def _cpu_lanes(work: Pass) -> int:
    """Fewer for min and max, which compile to a masked store that is slow under AVX2.

    The compiler does not vectorise float16, so there fewer lanes would only lengthen the chain of
    comparisons.
    """
    unrolls = work.problem.reduction != "sum" and work.x.tensor.dtype != "float16"
    return work.vec_size // _CPU_UNROLL if unrolls else work.vec_size


def _is_partial(operand: Operand) -> bool:
    return operand.name.startswith("partials")
