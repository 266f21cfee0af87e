"""The problem of `transpose`: a dense array's shape, and the order of its axes in the result."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import FieldError, Problem, Tensor
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import field, parse_size
from warpwave.ops.common.axes import Axis, at_least_one, in_source_order, in_target_order, merged

_MAX_RANK = 32


def _listed(numbers: Iterable[int]) -> str:
    return "x".join(map(str, numbers))


def _parts(value: object) -> list[str]:
    return re.split(r"\s*[xX×*,;]\s*|\s+", str(value).strip().strip("()[], "), maxsplit=_MAX_RANK)


def _parse_shape(value: object) -> str:
    try:
        return _listed(map(parse_size, _parts(value)))
    except ValueError:
        raise ValueError(f"expected up to {_MAX_RANK} positive sizes such as 64x4096") from None


def _parse_axes(value: object) -> str:
    if sorted(parts := _parts(value)) != sorted(map(str, range(len(parts)))):
        raise ValueError("expected each axis once, such as 0x2x1")
    return "x".join(parts)


@dataclass(frozen=True)
class TransposeProblem(Problem):
    """Axes that stay adjacent are merged, so equivalent permutations are equal problems."""

    op: ClassVar[str] = "transpose"

    shape: str = field(_parse_shape)
    axes: str = field(_parse_axes, "")  # reversed, if empty
    dtype: str = field(dtype_name, "float32")

    def __post_init__(self) -> None:
        if len(self.order) != len(self.sizes):
            raise FieldError("axes", self.axes, f"expected as many as shape={self.shape} has")
        x = Tensor.dense(self.sizes, self.dtype).permuted(self.order)
        pairs = map(Axis, x.shape, x.strides, Tensor.dense(x.shape, x.dtype).strides)
        for name, value in zip(("shape", "axes"), _notation(pairs), strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, axes: Iterable[Axis], dtype: str) -> Self:
        return cls(*_notation(axes), dtype)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(int, self.shape.split("x")))

    @property
    def order(self) -> tuple[int, ...]:
        numbers = map(int, self.axes.split("x")) if self.axes else reversed(range(len(self.sizes)))
        return tuple(numbers)

    @property
    def keeps_rows(self) -> bool:
        """Whether the contiguous axis stays the contiguous one."""
        return self.order[-1] == len(self.sizes) - 1

    @property
    def is_empty(self) -> bool:
        return 0 in self.sizes

    @property
    def leading_size(self) -> tuple[str, int]:
        return "elements", math.prod(self.sizes)


def _notation(axes: Iterable[Axis]) -> tuple[str, str]:
    result = at_least_one(merged(in_target_order(axes)))
    if not all(axis.size for axis in result):
        return "0", "0"
    source = in_source_order(result)
    return _listed(axis.size for axis in source), _listed(map(source.index, result))
