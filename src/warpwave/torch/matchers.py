"""Generates the function that tells whether a call's tensors are like those of an earlier call.

A loop over the tensors would add a tenth to the host's time for a call, so the checks are unrolled
for each choice of optional arguments, in the way that `dataclasses` writes its methods.
"""

import functools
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
    given = (*arrays, out)
    # The guard refuses a tensor that it gets twice, as with `out=residual`.
    firsts = tuple(
        None if one is None else next(at for at, other in enumerate(given) if other is one)
        for one in given
    )
    tensors = [one for at, one in enumerate(given) if firsts[at] == at]
    extents = (n for tensor in tensors for n in (tensor.itemsize, bytes_spanned(tensor)))
    return _maker(firsts)(tensor_guard(*tensors), *extents)


@functools.cache
def _maker(firsts: tuple[int | None, ...]) -> Callable[..., Matcher]:
    """For each argument, the place of the first that is the same tensor."""
    *inputs, _ = names = [*(f"input{at}" for at in range(len(firsts) - 1)), "out"]
    twins = {names[i]: "None" if at is None else names[at] for i, at in enumerate(firsts)}
    given = [name for name, twin in twins.items() if twin == name]
    checks = [
        *(f"{name} is {twin}" for name, twin in twins.items() if twin != name),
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
