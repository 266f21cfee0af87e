"""The kernel families of `transpose`, each a way to copy between two strided views."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import Kernel, Plan, Target, Tensors, Variant, ceil_div, choice, power_of_two
from warpwave.core.dtypes import itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import (
    Axis,
    Operand,
    access,
    at_least_one,
    element_count,
    in_source_order,
    in_target_order,
    merged,
    packed,
    paired,
)
from warpwave.ops.common.streaming import (
    MAX_BLOCKS,
    THREAD_COUNTS,
    fits_threads,
    launched,
    passes_us,
)
from warpwave.ops.transpose.problem import TransposeProblem

_FOLDER = Path(__file__).parent
# The words that make a block worth starting on a CPU.
_CPU_BLOCK_WORDS = 8192
# With its padding, a tile then fits the 32 KiB of shared memory that every device has.
_TILE_BYTES = 16 * 1024


@dataclass(frozen=True)
class TransposeVariant(Variant[TransposeProblem]):
    threads: int = choice(*THREAD_COUNTS)

    @abstractmethod
    def copy(self, x: Operand, out: Operand, target: Target) -> Plan:
        """The two have the same shape and type."""

    def fits(self, problem: TransposeProblem, target: Target) -> bool:
        return fits_threads(self.threads, target)

    def plan(self, problem: TransposeProblem, tensors: Tensors, target: Target) -> Plan:
        return self.copy(Operand("x", tensors["x"]), Operand("out", tensors["out"]), target)

    def _time(self, passes: float, problem: TransposeProblem, target: Target) -> float:
        nbytes = 2 * math.prod(problem.sizes) * itemsize(problem.dtype)
        return passes_us(passes, nbytes, self.threads, target)


@dataclass(frozen=True)
class Gather(TransposeVariant):
    """A thread copies `items` words. Rows that stay whole go in words of up to 16 bytes."""

    family: ClassVar[str] = "gather"

    items: int = choice(1, 2, 4, 8)

    def fits(self, problem: TransposeProblem, target: Target) -> bool:
        return super().fits(problem, target) and (self.threads > 1 or self.items == 1)

    def estimate(self, problem: TransposeProblem, target: Target) -> float:
        passes = 1 + abs(math.log2(self.items / 4)) / 50
        return self._time(passes if problem.keeps_rows else 5 * passes, problem, target)

    def copy(self, x: Operand, out: Operand, target: Target) -> Plan:
        size, (*outer, last) = _widened(x, out)
        if self.threads == 1:
            group_size, items = 1, _CPU_BLOCK_WORDS
        else:
            group_size = min(power_of_two(ceil_div(last.size, self.items)), self.threads)
            group_size, items = group_size if self.items > 1 else 1, self.items
        tiles_per_row = ceil_div(last.size, group_size * items)
        tiles, groups = element_count(outer) * tiles_per_row, self.threads // group_size
        tiles_per_group = ceil_div(_CPU_BLOCK_WORDS, last.size) if self.threads == 1 else 1
        tiles_per_group = max(tiles_per_group, ceil_div(tiles, groups * MAX_BLOCKS))
        kernel = Kernel.of(
            _FOLDER / "gather.cl",
            "transpose_gather",
            THREADS=self.threads,
            GROUP_SIZE=group_size,
            ITEMS=items,
            BYTES=size,
            RANK=len(at_least_one(outer)),
        )
        shape = packed(*at_least_one(outer), last, tiles_per_row, tiles, tiles_per_group)
        blocks = ceil_div(tiles, groups * tiles_per_group)
        return launched(kernel, blocks, self.threads, target, x.pointer, out.pointer, shape)


@dataclass(frozen=True)
class Tiled(TransposeVariant):
    """A tile has the area of a square of that `side`, and is narrower where an axis is short."""

    family: ClassVar[str] = "tile"

    side: int = choice(32, 64, 128)
    pad: int = choice(0, 1)
    vector: int = choice(1, 2, 4)

    @classmethod
    def serves(cls, problem: TransposeProblem) -> bool:
        return not problem.keeps_rows

    @classmethod
    def candidates(cls, problem: TransposeProblem, target: Target) -> Iterable[Self]:
        return (variant for variant in super().candidates(problem, target) if variant.pad)

    @classmethod
    def widest(cls, threads: int, size: int) -> Self:
        side = next(side for side in (128, 64, 32) if side * side * size <= _TILE_BYTES)
        return cls(threads, side, 1, min(FULL_ALIGNMENT // size, 4))

    def fits(self, problem: TransposeProblem, target: Target) -> bool:
        widest = self.widest(self.threads, itemsize(problem.dtype))
        is_small = self.side <= widest.side and self.vector <= widest.vector
        return is_small and super().fits(problem, target)

    def estimate(self, problem: TransposeProblem, target: Target) -> float:
        widest = self.widest(self.threads, itemsize(problem.dtype))
        shortfall = widest.side * widest.vector / (self.side * self.vector)
        return self._time(2 - self.pad + math.log2(shortfall) / 10, problem, target)

    def copy(self, x: Operand, out: Operand, target: Target) -> Plan:
        *outer, axis_y = _axes(x, out)
        if not outer:
            return Gather(self.threads, 1).copy(x, out, target)
        axis_x = outer.pop(outer.index(in_source_order(outer)[-1]))
        vec_size = math.gcd(self.vector, axis_x.size, axis_y.size)
        area = self.side**2
        height = min(power_of_two(axis_y.size), max(self.side, area // power_of_two(axis_x.size)))
        # A tile one vector high would be half padding.
        width, pad = min(power_of_two(axis_x.size), area // height), self.pad * (height > vec_size)
        x_strides = (axis.source for axis in (*outer, axis_y))
        out_strides = (axis.target for axis in (*outer, axis_x))
        kernel = Kernel.of(
            _FOLDER / "tiled.cl",
            "transpose_tiled",
            THREADS=self.threads,
            TILE_WIDTH=width,
            TILE_HEIGHT=height,
            PAD=pad,
            VEC_SIZE=vec_size,
            BYTES=x.tensor.itemsize,
            RANK=len(at_least_one(outer)),
            X_ACCESS=access(x.tensor, vec_size, axis_x.source, x_strides),
            OUT_ACCESS=access(out.tensor, vec_size, axis_y.target, out_strides),
        )
        tiles = ceil_div(axis_x.size, width), ceil_div(axis_y.size, height)
        blocks = element_count(outer) * math.prod(tiles)
        # A plane of a few elements would leave most of its block idle.
        if blocks > MAX_BLOCKS or (
            height * width < area // 32 and blocks > 32 * target.compute_units
        ):
            return Gather(self.threads, 1).copy(x, out, target)
        shape = packed(*at_least_one(outer), axis_x, axis_y, *tiles)
        return launched(kernel, blocks, self.threads, target, x.pointer, out.pointer, shape)


def strided_copy(x: Operand, out: Operand, target: Target) -> Plan:
    """For an operation whose kernels cannot read a strided view in place."""
    if not x.tensor.size:
        return Plan(())
    threads = 1 if target.is_cpu else min(256, target.max_threads)
    if TransposeProblem.of(paired(x.tensor, out.tensor), x.tensor.dtype).keeps_rows:
        return Gather(threads, 4).copy(x, out, target)
    return Tiled.widest(threads, x.tensor.itemsize).copy(x, out, target)


def _axes(x: Operand, out: Operand) -> tuple[Axis, ...]:
    return at_least_one(merged(in_target_order(paired(x.tensor, out.tensor))))


def _widened(x: Operand, out: Operand) -> tuple[int, tuple[Axis, ...]]:
    """The widest word that both arrays can be copied in, in bytes, and the axes in such words."""
    *outer, last = axes = _axes(x, out)
    size = x.tensor.itemsize
    if (last.source, last.target) != (1, 1):
        return size, axes
    spans = (last.size, *(stride for axis in outer for stride in axis[1:]))
    starts = (x.tensor.misalignment, out.tensor.misalignment)
    word = math.gcd(FULL_ALIGNMENT, *starts, *(size * span for span in spans))
    factor = word // size
    outer = [Axis(axis.size, axis.source // factor, axis.target // factor) for axis in outer]
    return word, at_least_one(merged([*outer, Axis(last.size // factor, 1, 1)]))
