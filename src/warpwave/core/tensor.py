"""The shape and layout of an array, without its data."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from warpwave.core.dtypes import itemsize

# The widest access of any kernel, and so the most alignment that matters.
FULL_ALIGNMENT = 16


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def power_of_two(least: int) -> int:
    """The first that is no smaller."""
    return 1 << max(least - 1, 0).bit_length()


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; may be zero or negative
    dtype: str
    misalignment: int = 0  # the first element's address modulo FULL_ALIGNMENT

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: str) -> Self:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(shape, strides, dtype)

    def trailing(self, count: int) -> Self:
        """Its last axes, at the first index of the others."""
        start = len(self.shape) - count
        return replace(self, shape=self.shape[start:], strides=self.strides[start:])

    def permuted(self, axes: Sequence[int]) -> Self:
        shape, strides = (tuple(t[axis] for axis in axes) for t in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def compact(self) -> Self:
        """Without gaps, and with its axes in the same order in memory."""
        order = self.memory_order
        dense = self.dense(self.permuted(order).shape, self.dtype)
        return dense.permuted([order.index(axis) for axis in range(len(order))])

    def packed(self) -> Self:
        """The least copy: compact, and with an axis that repeats one element still doing so."""
        return self.distinct().compact().broadcast_to(self.shape)

    def distinct(self) -> Self:
        """With only the first index of each broadcast axis."""
        axes = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(n if stride else min(n, 1) for n, stride in axes))

    @property
    def is_one_run(self) -> bool:
        """Whether its elements follow the first without a gap, in any order of the axes."""
        axes = zip(self.shape, self.strides, self.compact().strides, strict=True)
        return not self.size or all(size == 1 or step == dense for size, step, dense in axes)

    @property
    def memory_order(self) -> list[int]:
        """The axes, with the one that runs fastest last."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def transposed(self) -> Self:
        """With the last two axes exchanged."""
        shape, strides = ((*t[:-2], t[-1], t[-2]) for t in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def with_axis(self, position: int) -> Self:
        """With a new axis of one element, at that negative position."""
        at = len(self.shape) + position + 1
        shape, strides = ((*t[:at], 1, *t[at:]) for t in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        axes = zip(self.shape, self.strides, strict=True)
        strides = (0,) * (len(shape) - len(self.shape)) + tuple(s * (n != 1) for n, s in axes)
        return replace(self, shape=shape, strides=strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.strides)

    @functools.cached_property
    def extent(self) -> tuple[int, int]:
        """The half-open range of bytes that it covers, counted from its first element."""
        if self.size == 0:
            return 0, 0
        reach = [(n - 1) * step for n, step in zip(self.shape, self.byte_strides, strict=True)]
        return sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach) + self.itemsize


# The operands of one call by name. The result is "out"; an omitted input has no entry.
Tensors = Mapping[str, Tensor]


def require_dtype_of(leader: str, tensors: Tensors, *names: str) -> None:
    """Those of `names` that were given must have the leader's dtype."""
    dtype = tensors[leader].dtype
    for name in names:
        if (other := tensors.get(name)) and other.dtype != dtype:
            raise TypeError(f"{name} has dtype {other.dtype} but {leader} has dtype {dtype}")


def require_dtype_in(name: str, tensor: Tensor, allowed: Sequence[str]) -> None:
    if tensor.dtype not in allowed:
        raise TypeError(f"{name} has dtype {tensor.dtype}: expected one of {', '.join(allowed)}")


def require_rows(name: str, tensor: Tensor) -> None:
    if not tensor.shape:
        raise ValueError(f"{name} has shape (): expected (..., K)")
