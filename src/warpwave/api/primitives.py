"""Reduce, scan, histogram and transpose."""

from typing import Any

import numpy as np

from warpwave.api.questions import call_of
from warpwave.api.running import is_traced, untraced, without_gradient
from warpwave.arrays import Library, library_of
from warpwave.core import Tensor
from warpwave.ops import HISTOGRAM, REDUCE, SCAN, TRANSPOSE
from warpwave.ops.histogram.binning import Binning, bin_count, binning_for
from warpwave.ops.histogram.op import type_of
from warpwave.ops.histogram.problem import as_numpy_sees
from warpwave.ops.transpose.op import as_bytes, has_opaque_elements
from warpwave.runtime import gate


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
    bound = REDUCE.bind(x, op, axis, dtype=dtype, keepdims=keepdims)
    return without_gradient(REDUCE, *bound, out, device, variant)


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
    bound = SCAN.bind(x, op, axis, exclusive=exclusive, dtype=dtype)
    return without_gradient(SCAN, *bound, out, device, variant)


def transpose(
    x: Any, axes: Any = None, *, out: Any = None, device: object = None, variant: str | None = None
) -> Any:
    """`numpy.transpose(x, axes).copy()`."""
    (source,), options = TRANSPOSE.bind(x, axes)
    if source is x:
        return without_gradient(TRANSPOSE, (x,), options, out, device, variant)
    if out is None:
        out = np.empty(call_of(TRANSPOSE, x, axes).given["out"].shape[:-1], x.dtype)
    elif not has_opaque_elements(out) or out.dtype != x.dtype:
        raise TypeError(f"out has dtype {getattr(out, 'dtype', None)}: expected {x.dtype}")
    without_gradient(TRANSPOSE, (source,), options, as_bytes(out), device, variant)
    return out


def histogram(
    x: Any, bins: Any = 10, range: Any = None, *, device: object = None, variant: str | None = None
) -> tuple[Any, Any]:
    """`numpy.histogram`: the counts and the edges. `bins` is their number, or lists the edges.

    A number of bins without a range waits for the device, to learn the extremes of `x`.
    """
    if is_traced():
        eagerly = untraced(histogram)
        return eagerly(x, bins, range, device=device, variant=variant)  # type: ignore[no-any-return]
    ends = range if isinstance(range, tuple | list) else (range,)
    gate.admit("histogram", ("x", "bins", *["range"] * len(ends)), (x, bins, *ends))
    library, dtype = library_of(type(x)), type_of(x)
    if library is None or dtype is None:
        call_of(HISTOGRAM, x)
        raise TypeError(f"x has dtype {x.dtype}: expected real numbers")
    if holder := library_of(type(bins)):
        bins = holder.to_host(bins)
    if range is None and bin_count(bins):
        range = _extremes(x, library, dtype, device)
    binning = binning_for(dtype, bins, range)
    edges = _edges_beside(x, library, binning, variant)
    arguments = ((x, edges), binning.options, None, device, variant, binning.numbers)
    counts = without_gradient(HISTOGRAM, *arguments)
    return counts, library.narrowed(edges) if library.narrowed else edges


def _extremes(x: Any, library: Library, dtype: str, device: object) -> tuple[Any, Any]:
    if not all(x.shape):
        return 0, 1
    ends = [reduce(x, op, device=device) for op in ("min", "max")]
    low, high = (library.to_host(end).astype(as_numpy_sees(dtype))[()] for end in ends)
    if not np.isfinite([low, high]).all():
        raise ValueError(f"range=None: autodetected range of [{low}, {high}] is not finite")
    return low, high


def _edges_beside(x: Any, library: Library, binning: Binning, variant: str | None) -> Any:
    """Left blank where our first kernel writes them, so that the call copies nothing."""
    library.tensor(x, "x")  # refuses an array that has no device of ours
    home, edges = library.device(x), binning.edges
    is_written = home and home.target.has_float64 and binning.numbers["step"]
    if is_written and variant != "vendor":
        return library.allocator(x, Tensor.dense(edges.shape, edges.dtype.name))(x)
    return library.from_host(x, edges)
