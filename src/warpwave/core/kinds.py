"""The types of an operation's options: how each is validated, and how PyTorch spells it."""

import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpwave.core.arguments import is_whole, requested_dtype


@dataclass(frozen=True)
class Kind:
    # Takes the argument's name and value, and raises an error that names both. Its result is
    # itself a valid argument, and an option's is immutable, since calls are cached under it.
    parse: Callable[[str, Any], Any]
    # In the notation of PyTorch's schemas. There are several for a union.
    types: tuple[str, ...]

    @property
    def holds_integers(self) -> bool:
        """If so, a valid value can equal an invalid one, as 1 equals 1.0 and True."""
        return any(name.startswith("int") for name in self.types)


def one_of(*choices: str | None) -> Kind:
    *others, last = map(repr, choices)

    def parse(name: str, value: Any) -> str | None:
        if not isinstance(value, str | None) or value not in choices:
            raise ValueError(f"{name}={value!r}: expected {', '.join(others)} or {last}")
        return value and str(value)

    return Kind(parse, ("str",))


def whole_number(name: str, value: Any) -> int:
    if not is_whole(value):
        raise TypeError(f"{name}={value!r}: expected a whole number")
    return operator.index(value)


def at_least(least: int) -> Kind:
    def parse(name: str, value: Any) -> int:
        if (number := whole_number(name, value)) < least:
            raise ValueError(f"{name}={number}: expected {least or 'zero'} or more")
        return number

    return Kind(parse, ("int",))


def unchecked(*types: str) -> Kind:
    """For a per-call value that the operation's `bind` reads together with other arguments."""
    return Kind(lambda name, value: value, types)


def _dtype(name: str, value: Any) -> Any:
    try:
        requested_dtype(value)
    except ValueError:
        raise TypeError(f"{name}={value!r}: expected a type such as float32") from None
    return value  # so that a later error quotes the caller's own spelling


def _real(name: str, value: Any) -> Any:
    if not isinstance(value, int | float | numbers.Real):
        raise TypeError(f"{name}={value!r}: expected a real number")
    return value


def _finite(name: str, value: Any) -> float:
    if not math.isfinite(_real(name, value)):
        raise ValueError(f"{name}={value!r}: expected a finite number")
    return float(value)


def _non_negative(name: str, value: Any) -> float:
    if (number := _finite(name, value)) < 0:
        raise ValueError(f"{name}={value!r}: expected zero or more")
    return number


def _complex(name: str, value: Any) -> complex:
    if not isinstance(value, int | float | numbers.Complex) and not (
        isinstance(value, np.generic) and np.can_cast(value.dtype, np.complex128)
    ):
        raise TypeError(f"{name}={value!r}: expected a number")
    number = complex(value)
    return number if number.imag else number.real


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Number | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name}={value!r}: expected True or False")
    return bool(value)


FLAG = Kind(_flag, ("bool",))
TRUTH = Kind(lambda name, value: bool(value), ("bool",))  # of any object, as NumPy's `keepdims`
INTEGER = Kind(whole_number, ("int",))
DTYPE = Kind(_dtype, ("ScalarType",))
REAL = Kind(_real, ("Scalar",))
FINITE = Kind(_finite, ("float",))
NON_NEGATIVE = Kind(_non_negative, ("float",))
COMPLEX = Kind(_complex, ("Scalar",))
