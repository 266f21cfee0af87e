"""The problem of `reduce`, which that of `scan` extends, and the types that it computes in."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from warpwave.core import FieldError, Problem
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import (
    FLOAT_TYPES,
    ORDERED_TYPES,
    dtype_name,
    itemsize,
    kernel_dtype,
    numpy_dtype,
)
from warpwave.core.problem import field, parse_choice, parse_size

REDUCTIONS = ("sum", "min", "max", "argmin", "argmax")


@dataclass(frozen=True)
class LinesProblem(Problem):
    """The middle axis of a dense array of shape (outer, length, inner)."""

    length: int = field(parse_size)
    outer: int = field(parse_size, 1)
    inner: int = field(parse_size, 1)
    dtype: str = field(dtype_name, "float32")
    reduction: str = field(parse_choice(*REDUCTIONS), "sum")
    out_dtype: str = field(dtype_name, "")  # NumPy's, if empty

    def __post_init__(self) -> None:
        if not self.out_dtype:
            object.__setattr__(self, "out_dtype", natural_type(self.dtype, self.reduction))
        elif reason := refusal(self.dtype, self.reduction, self.out_dtype):
            raise FieldError("out_dtype", self.out_dtype, reason)

    @property
    def is_empty(self) -> bool:
        return not self.size

    @property
    def size(self) -> int:
        return self.outer * self.length * self.inner

    @property
    def finds_index(self) -> bool:
        return self.reduction.startswith("arg")

    @property
    def is_exact(self) -> bool:
        """Whether the result is independent of the order in which elements are combined."""
        return self.reduction != "sum" or self.out_dtype not in FLOAT_TYPES

    @property
    def number(self) -> str:
        """The accumulator's type, which never has fewer than 32 bits."""
        if self._compared in FLOAT_TYPES:
            return "float64" if "float64" in (self.dtype, self._compared) else "float32"
        bits = 64 if itemsize(self._compared) == 8 or self._counts_nonzero else 32
        # Integer sums wrap around, which C defines only for unsigned types.
        is_signed = self._compared.startswith("int") and self.reduction != "sum"
        return f"int{bits}" if is_signed else f"uint{bits}"

    @property
    def partial_type(self) -> str:
        """A type with the size of `value_t`."""
        return "complex128" if self.finds_index else self.number

    def macros(self, reads_partials: bool, writes_partials: bool) -> dict[str, int | str]:
        """The macros that values.h reads."""
        return {
            "REDUCTION": REDUCTIONS.index(self.reduction),
            "INPUT": self.number if reads_partials else kernel_dtype(self.dtype),
            "OUTPUT": self.number if writes_partials else kernel_dtype(self.out_dtype),
            "NUMBER": self.number,
            "RANGE_BITS": 1 if self._compared == "bool" else 8 * itemsize(self._compared),
            "IS_SIGNED": self._compared.startswith("int"),
            "COUNTS_NONZERO": self._counts_nonzero,
            "READS_PARTIALS": reads_partials,
            "WRITES_PARTIALS": writes_partials,
        }

    @property
    def _compared(self) -> str:
        return self.dtype if self.finds_index else self.out_dtype

    @property
    def _counts_nonzero(self) -> bool:
        return self.reduction == "sum" and self.out_dtype == "bool"


@dataclass(frozen=True)
class ReduceProblem(LinesProblem):
    op: ClassVar[str] = "reduce"


def natural_type(dtype: str, reduction: str) -> str:
    """The result's type, as NumPy has it."""
    if reduction.startswith("arg"):
        return "int64"
    if reduction != "sum" or not dtype.startswith(("int", "uint", "bool")):
        return dtype
    return "uint64" if dtype.startswith("uint") else "int64"


def refusal(dtype: str, reduction: str, out_dtype: str) -> str | None:
    if reduction.startswith("arg"):
        return None if out_dtype == "int64" else f"{reduction} gives int64"
    if reduction == "sum" or np.can_cast(numpy_dtype(dtype), numpy_dtype(out_dtype)):
        return None
    return f"for {reduction}, expected a type that holds every {dtype}"


def result_type(dtype: str, reduction: str, wanted: Any) -> str:
    """Validates a call's `dtype=`."""
    if wanted is None:
        return natural_type(dtype, reduction)
    try:
        name = requested_dtype(wanted)
    except ValueError:
        name = ""
    if name not in ORDERED_TYPES:
        raise TypeError(f"dtype={wanted!r}: expected one of {', '.join(ORDERED_TYPES)}")
    if reason := refusal(dtype, reduction, name):
        raise TypeError(f"dtype={wanted!r}: {reason}")
    return name
