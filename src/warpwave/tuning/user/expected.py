"""The user's `expected`, as the bytes that each array must hold after a launch."""

import math
import numbers
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpwave.arrays import library_of
from warpwave.tuning.user.arguments import Operand, Snapshot
from warpwave.tuning.user.comparison import Memory, Tolerance


@dataclass(frozen=True)
class Expectation:
    """By the snapshot's memories. One that is neither answered nor scratch must stay as it is."""

    answers: dict[int, tuple[Operand, Memory]]  # empty until there is a reference
    scratch: frozenset[int]
    tolerance: Tolerance


def expectation(expected: object, copy: Snapshot, rtol: Any, atol: Any) -> Expectation:
    for name, limit in (("rtol", rtol), ("atol", atol)):
        if limit is not None and not (isinstance(limit, numbers.Real) and 0 <= limit < math.inf):  # type: ignore[operator]
            raise ValueError(f"{name}={limit!r}: expected a number that is not negative")
    expected = {} if expected is None else expected
    if not isinstance(expected, Mapping):
        raise TypeError(
            "expected must map an argument's position to its right contents, as in {2: a @ b}"
        )
    answers, scratch = {}, set()
    for place, contents in expected.items():
        if (operand := copy.operands.get(place)) is None:
            arrays = ", ".join(map(repr, copy.operands)) or "none"
            raise ValueError(f"expected has the key {place!r}, and the arrays are at: {arrays}")
        if contents is None:
            scratch.add(operand.memory)
        else:
            memory = np.zeros_like(copy.memories[operand.memory])
            _fill(operand.view(memory), contents, f"expected[{place!r}]", operand.label)
            answers[operand.memory] = operand, memory
    limits = (None if limit is None else float(limit) for limit in (rtol, atol))
    return Expectation(answers, frozenset(scratch - answers.keys()), Tolerance(*limits))


def _fill(target: Any, contents: Any, name: str, label: str) -> None:
    library = library_of(type(contents))
    values = library.to_host(contents) if library else np.asarray(contents)
    is_flat = values.size == target.size and min(values.ndim, target.ndim) <= 1
    if values.shape != target.shape and not is_flat:
        raise ValueError(f"{name} has shape {values.shape}, and {label} has shape {target.shape}")
    values = values.reshape(target.shape)
    refusal = f"{name} has dtype {values.dtype}, and {label} has dtype {target.dtype}"
    if values.dtype != target.dtype and values.dtype.kind in "OSU":
        raise TypeError(refusal)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            target[...] = values
    except (TypeError, ValueError, np.exceptions.ComplexWarning):
        raise TypeError(refusal) from None
    if target.dtype.kind in "biu" and not np.array_equal(target, values):
        raise ValueError(f"{refusal}, which cannot hold its values")
