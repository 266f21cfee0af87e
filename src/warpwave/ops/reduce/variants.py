"""The kernel families of `reduce`. Each repeats its pass until one value is left of every line."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Plan, Pointer, Target, Tensor, Tensors, Variant, ceil_div, choice
from warpwave.core.dtypes import itemsize
from warpwave.ops.common.axes import NO_AXIS, Axis, Operand, in_source_order, merged, paired
from warpwave.ops.common.streaming import MAX_BLOCKS, THREAD_COUNTS, fits_threads, passes_us
from warpwave.ops.reduce import passes
from warpwave.ops.reduce.passes import Lines, Pass
from warpwave.ops.reduce.problem import LinesProblem, ReduceProblem
from warpwave.ops.transpose.variants import strided_copy

_TREE_THREADS = 256


class ReduceVariant(Variant[ReduceProblem]):
    allows_columnwise: ClassVar[bool] = True

    @abstractmethod
    def tiled(self, work: Pass, target: Target) -> Pass: ...

    @abstractmethod
    def launch(self, work: Pass, target: Target) -> Plan: ...

    def plan(self, problem: ReduceProblem, tensors: Tensors, target: Target) -> Plan:
        x, out, plan = Operand("x", tensors["x"]), Operand("out", tensors["out"]), Plan(())
        reduced, kept = split_axes(x.tensor, out.tensor, problem.finds_index)
        if problem.finds_index and len(reduced) > 1:  # the index runs over all of them
            flat = x.dense("flat")
            plan, x = flat.as_scratch + strided_copy(x, flat, target), flat
            reduced, kept = split_axes(x.tensor, out.tensor, True)
        while True:
            along = reduced.pop()
            lines = Lines.of(along, kept + reduced, self.allows_columnwise)
            work = self.tiled(Pass(problem, x, out, lines), target)
            if work.splits == 1 and not reduced:
                return plan + self.launch(work, target)
            work, onward = work.into_partials(passes.partials_name(work))
            plan, x = plan + work.out.as_scratch + self.launch(work, target), work.out
            reduced, kept = _by_role([*onward.outer, onward.along, onward.inner], False)


@dataclass(frozen=True)
class Shuffles(ReduceVariant):
    """A thread accumulates at most `steps` vectors, which also bounds the rounding error."""

    family: ClassVar[str] = "shuffles"

    threads: int = choice(*THREAD_COUNTS)
    steps: int = choice(16, 32, 64, 128)

    def fits(self, problem: ReduceProblem, target: Target) -> bool:
        return fits_threads(self.threads, target)

    def estimate(self, problem: ReduceProblem, target: Target) -> float:
        handicap = 1 + abs(math.log2(self.steps / (128 if target.is_cpu else 64))) / 100
        return passes_us(handicap, problem.size * itemsize(problem.dtype), self.threads, target)

    def tiled(self, work: Pass, target: Target) -> Pass:
        work = passes.for_reduction(replace(work, threads=self.threads), work.lines.along.size)
        return work.split(passes.reduction_stride(work), self.steps, target)

    def launch(self, work: Pass, target: Target) -> Plan:
        return passes.reduction_launch(work, target)


@dataclass(frozen=True)
class Tree(ReduceVariant):
    """The ladder's first rungs: a block reduces one line, with `items` elements per thread."""

    family: ClassVar[str] = "tree"
    allows_columnwise: ClassVar[bool] = False

    convergent: int = choice(0, 1)
    shared: int = choice(0, 1)
    items: int = choice(2, 32)

    @classmethod
    def candidates(cls, problem: ReduceProblem, target: Target) -> Iterable[Self]:
        return cls(0, 0, 2), cls(1, 0, 2), cls(1, 1, 2), cls(1, 1, 32)

    def fits(self, problem: ReduceProblem, target: Target) -> bool:
        return fits_blocks(problem, _TREE_THREADS * self.items, _TREE_THREADS, target)

    def estimate(self, problem: ReduceProblem, target: Target) -> float:
        slowness = 5 + 2 * (2 - self.convergent - self.shared) + 4 / self.items
        return passes_us(slowness, problem.size * itemsize(problem.dtype), _TREE_THREADS, target)

    def tiled(self, work: Pass, target: Target) -> Pass:
        threads = _TREE_THREADS
        return replace(work, threads=threads, group_size=threads, split_length=threads * self.items)

    def launch(self, work: Pass, target: Target) -> Plan:
        count = 1 if self.shared else work.tiles * work.threads
        name = f"trees_of_{work.x.name}"
        trees = Operand(name, Tensor.dense((count,), work.problem.partial_type))
        macros = {"CONVERGENT": self.convergent, "IN_SHARED": self.shared, "ITEMS": self.items}
        return trees.as_scratch + work.launch(
            passes.FOLDER / "tree.cl", target, Pointer(name), **macros
        )


def fits_blocks(problem: LinesProblem, split_length: int, threads: int, target: Target) -> bool:
    """Whether a block per tile is affordable, which it is not for a great many short lines."""
    blocks = problem.outer * problem.inner * max(1, ceil_div(problem.length, split_length))
    is_lean = blocks * threads <= 2 * problem.size + 2**20
    return is_lean and blocks <= MAX_BLOCKS and fits_threads(threads, target)


def split_axes(x: Tensor, out: Tensor, keeps_order: bool) -> tuple[list[Axis], list[Axis]]:
    """The reduced axes, with the one to reduce first at the end, and the kept axes.

    `out` has the rank of `x`, and a size of 1 along the reduced axes.
    """
    return _by_role(paired(x, out.broadcast_to(x.shape)), keeps_order)


def _by_role(axes: list[Axis], keeps_order: bool) -> tuple[list[Axis], list[Axis]]:
    reduced, kept = [a for a in axes if not a.target], [a for a in axes if a.target]
    if not all(axis.size for axis in reduced):
        return [Axis(0, 0, 0)], kept
    reduced = merged(reduced if keeps_order else in_source_order(reduced))
    # Reducing the longest axis first leaves the fewest partial results.
    return sorted(reduced, key=lambda axis: axis.size) or [NO_AXIS], kept
