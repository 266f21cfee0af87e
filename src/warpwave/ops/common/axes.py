"""Strided arrays as the memory-bound kernels walk them: a few axes, each with two strides."""

import enum
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from warpwave.core import Plan, Pointer, Scalar, Tensor
from warpwave.core.arguments import is_whole
from warpwave.core.tensor import FULL_ALIGNMENT


class Axis(NamedTuple):
    """`Axis` of axes.h: a size, and the strides in the array that is read and the one written."""

    size: int
    source: int
    target: int


NO_AXIS = Axis(1, 0, 0)


class Operand(NamedTuple):
    name: str
    tensor: Tensor

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.name)

    @property
    def as_scratch(self) -> Plan:
        return Plan.of_scratch(self.name, self.tensor.size * self.tensor.itemsize)

    def dense(self, name: str) -> "Operand":
        """A scratch array of its shape and type."""
        return Operand(name, Tensor.dense(self.tensor.shape, self.tensor.dtype))


class Access(enum.IntEnum):
    """As in vector_access.h."""

    SCATTERED = 0
    ADJACENT = 1
    ALIGNED = 2


def access(tensor: Tensor, vec_size: int, step: int, strides: Iterable[int]) -> Access:
    """For vectors whose elements lie `step` apart, and that start at multiples of `strides`."""
    if step != 1:
        return Access.SCATTERED
    starts = math.gcd(tensor.misalignment, *(stride * tensor.itemsize for stride in strides))
    is_aligned = starts % min(vec_size * tensor.itemsize, FULL_ALIGNMENT) == 0
    return Access.ALIGNED if is_aligned else Access.ADJACENT


def paired(source: Tensor, target: Tensor) -> list[Axis]:
    return list(map(Axis, source.shape, source.strides, target.strides))


def in_source_order(axes: Iterable[Axis]) -> list[Axis]:
    """Sorted by source stride, with the smallest last."""
    return sorted(axes, key=lambda axis: -(abs(axis.source) or math.inf))


def in_target_order(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: -abs(axis.target))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    kept: list[Axis] = []
    for axis in axes:
        if kept and kept[-1][1:] == (axis.size * axis.source, axis.size * axis.target):
            kept[-1] = axis._replace(size=kept[-1].size * axis.size)
        elif axis.size != 1:
            kept.append(axis)
    return kept


def element_count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def packed(*members: Axis | int) -> Scalar:
    """A struct of axes and 64-bit integers."""
    values = tuple(itertools.chain(*(m if isinstance(m, Axis) else (m,) for m in members)))
    return Scalar(f"{len(values)}q", values)


def at_least_one(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """C has no empty arrays."""
    return tuple(axes) or (NO_AXIS,)


def axis_index(axis: Any, rank: int, name: str = "axis") -> int:
    """Raises as NumPy does."""
    if not is_whole(axis):
        raise TypeError(f"{name}={axis!r}: expected a whole number")
    return normalize_axis_index(operator.index(axis), rank)


def axis_indices(axes: Sequence[Any], rank: int, name: str) -> list[int]:
    indices = [axis_index(axis, rank, name) for axis in axes]
    if len(set(indices)) < len(indices):
        raise ValueError(f"{name}={axes!r}: an axis is repeated")
    return indices
