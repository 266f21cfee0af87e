"""Reduce, scan, histogram and transpose."""

from typing import Any

import numpy as np

from warpwave.api.questions import call_of
from warpwave.api.running import run
from warpwave.ops import HISTOGRAM, REDUCE, SCAN, TRANSPOSE
from warpwave.ops.transpose.op import as_bytes, has_opaque_elements


def reduce(
    x: Any,
    op: str = "sum",
    axis: int | tuple[int, ...] | None = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """NumPy's "sum", "min", "max", "argmin" or "argmax". A single result is an array of no axes."""
    return run(REDUCE, (x,), (op, axis, dtype, keepdims), (), out, device, variant)


def scan(
    x: Any,
    op: str = "sum",
    axis: int | None = None,
    *,
    exclusive: bool = False,
    dtype: Any = None,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """The running "sum", "min" or "max" along an axis, or through all of `x`. `out` may be `x`.

    An exclusive scan leaves each element out of its own result, and starts from the identity.
    """
    return run(SCAN, (x,), (op, axis, exclusive, dtype), (), out, device, variant)


def transpose(
    x: Any, axes: Any = None, *, out: Any = None, device: object = None, variant: str | None = None
) -> Any:
    """`numpy.transpose(x, axes).copy()`."""
    if not has_opaque_elements(x):
        return run(TRANSPOSE, (x,), (axes,), (), out, device, variant)
    (axes,) = TRANSPOSE.signature.parse_options((axes,))
    if out is None:
        out = np.empty(call_of(TRANSPOSE, x, axes).given["out"].shape[:-1], x.dtype)
    elif not has_opaque_elements(out) or out.dtype != x.dtype:
        raise TypeError(f"out has dtype {getattr(out, 'dtype', None)}: expected {x.dtype}")
    run(TRANSPOSE, (x,), (axes,), (), as_bytes(out), device, variant)
    return out


def histogram(
    x: Any, bins: Any = 10, range: Any = None, *, device: object = None, variant: str | None = None
) -> tuple[Any, Any]:
    """`numpy.histogram`: the counts and the edges. `bins` is their number, or lists the edges.

    A number of bins without a range waits for the device, to learn the extremes of `x`.
    """
    return run(HISTOGRAM, (x,), (), (bins, range), None, device, variant)  # type: ignore[no-any-return]
