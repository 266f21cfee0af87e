"""Generates the function that tells whether a call's tensors are like those of an earlier call.

A loop over the tensors would add a tenth to the host's time for a call, so the checks are unrolled
for each choice of optional arguments, in the way that `dataclasses` writes its methods.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from warpwave.arrays.torch_checks import bytes_spanned
from warpwave.arrays.torch_internals import tensor_guard
from warpwave.core import Arrays
from warpwave.core.tensor import FULL_ALIGNMENT

# Takes a call's inputs, and its `out` or None.
Matcher = Callable[[Arrays, Any], bool]

_SOURCE = """
def make(guard, {extents}):
    def matches(arrays, out):
        {inputs}, = arrays
        return {checks}
    return matches
"""
# The guard sees neither addresses nor storage, which may be freed under a tensor.
_IS_INTACT = (
    "not {t}.data_ptr() % {alignment}"
    " and {t}.untyped_storage().nbytes() >= {t}.storage_offset() * {t}_itemsize + {t}_span"
)


def matcher(arrays: Arrays, out: Any) -> Matcher:
    is_given = tuple(tensor is not None for tensor in (*arrays, out))
    tensors = list(itertools.compress((*arrays, out), is_given))
    extents = (n for tensor in tensors for n in (tensor.itemsize, bytes_spanned(tensor)))
    return _maker(is_given)(tensor_guard(*tensors), *extents)


@functools.cache
def _maker(is_given: tuple[bool, ...]) -> Callable[..., Matcher]:
    inputs = [f"input{at}" for at in range(len(is_given) - 1)]
    given = list(itertools.compress([*inputs, "out"], is_given))
    checks = [
        *(f"{name} is None" for name in (*inputs, "out") if name not in given),
        f"guard({', '.join(given)})",
        *(_IS_INTACT.format(t=name, alignment=FULL_ALIGNMENT) for name in given),
    ]
    source = _SOURCE.format(
        extents=", ".join(f"{name}_itemsize, {name}_span" for name in given),
        inputs=", ".join(inputs),
        checks=" and ".join(checks),
    )
    defined: dict[str, Callable[..., Matcher]] = {}
    exec(source, {}, defined)
    return defined["make"]
