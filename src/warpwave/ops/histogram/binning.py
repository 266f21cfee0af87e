"""A call's bins. NumPy computes the edges, and this module derives the kernels' parameters."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core.arguments import is_whole
from warpwave.core.dtypes import FLOAT_TYPES, ORDERED_TYPES, numpy_dtype
from warpwave.ops.histogram.problem import MAX_BINS, as_numpy_sees, compared_type

# In bins. If an edge lay further from its ideal position, rounding could find the wrong one.
_WIDEST_MARGIN = 0.25


@dataclass(frozen=True)
class Binning:
    edges: NDArray[Any]
    spacing: str
    numbers: dict[str, Any]  # the kernels' parameters of those names


def bin_count(bins: Any) -> int | None:
    """None if `bins` lists the edges."""
    if not isinstance(bins, str) and np.ndim(bins):
        return None
    if not is_whole(bins):
        raise TypeError(f"bins={bins!r}: expected a whole number, or a sequence of edges")
    if not 1 <= int(bins) <= MAX_BINS:
        raise ValueError(f"bins={bins!r}: expected a positive number, at most {MAX_BINS:,}")
    return int(bins)


def binning_for(dtype: str, bins: Any, span: Any) -> Binning:
    """`span` is the call's `range`, which only listed edges do without."""
    if (count := bin_count(bins)) is None:
        return measured(dtype, _listed_edges(dtype, bins))
    try:
        low, high = map(_real, span)
    except (TypeError, ValueError, AttributeError):
        raise ValueError(f"range={span!r}: expected two real numbers") from None
    try:
        return _evenly(dtype, count, low, high)
    except ValueError as error:
        raise ValueError(f"bins={count}, range=({low}, {high}): {error}") from None


def measured(dtype: str, edges: NDArray[Any], ends: tuple[Any, Any] | None = None) -> Binning:
    """`ends` are the outer edges before rounding, if the others lie evenly between them."""
    if edges.dtype.name not in ORDERED_TYPES:
        raise TypeError(f"the edges have dtype {edges.dtype}: expected real numbers of 64 bits")
    number, count = compared_type(dtype, edges.dtype.name), len(edges) - 1
    found: dict[str, Any] = dict.fromkeys(("scale", "margin", "origin", "step", "stop"), 0)
    found |= _limits(dtype, ends)
    if count < 1 or number not in FLOAT_TYPES:
        return Binning(edges, "uneven", found)
    with np.errstate(all="ignore"):
        distances = edges.astype(number) - edges[0].astype(number)
        scale = numpy_dtype(number).type(count) / distances[-1]
        margin = abs(distances * scale - np.arange(count + 1.0)).max()
        # The kernel adds 1, with a rounding of its own or fused with the product.
        margin += 2 * (count + 2) * np.finfo(number).eps
        if ends:
            found |= _line(edges, *map(float, ends))
    if not margin < _WIDEST_MARGIN:
        return Binning(edges, "uneven", found)
    return Binning(edges, "even", found | {"scale": float(scale), "margin": float(margin)})


def _real(end: Any) -> Any:
    """Another library's scalar becomes Python's."""
    if not isinstance(number := end if np.isscalar(end) else end.item(), numbers.Real):
        raise TypeError
    return number


# NumPy's types of the ends decide that of the edges.
@functools.lru_cache(maxsize=16, typed=True)
def _evenly(dtype: str, count: int, low: Any, high: Any) -> Binning:
    edges = np.histogram_bin_edges(np.empty(0, as_numpy_sees(dtype)), count, (low, high))
    return measured(dtype, edges, (low, high) if low != high else (low - 0.5, high + 0.5))


def _listed_edges(dtype: str, bins: Any) -> NDArray[Any]:
    edges = np.array(bins)
    if edges.dtype.name == "bfloat16":
        edges = edges.astype(np.float32)
    if edges.dtype.kind not in "iuf":
        raise TypeError(f"bins has dtype {edges.dtype}: expected real numbers")
    if edges.size > MAX_BINS + 1 or np.isnan(edges).any():
        raise ValueError(f"bins: expected the edges of at most {MAX_BINS:,} bins, and no NaN")
    return np.histogram_bin_edges(np.empty(0, as_numpy_sees(dtype)), edges).astype(edges.dtype.name)


def _line(edges: NDArray[Any], origin: float, stop: float) -> dict[str, float]:
    """The numbers from which init.cl writes these very edges, if it does."""
    step = (stop - origin) / (len(edges) - 1)
    written = np.append(np.arange(len(edges) - 1) * step + origin, stop)
    narrowed = written.astype(np.promote_types(edges.dtype, np.float32)).astype(edges.dtype)
    return {"origin": origin, "step": step * np.array_equal(narrowed, edges), "stop": stop}


def _limits(dtype: str, ends: tuple[Any, Any] | None) -> dict[str, int]:
    """NumPy compares 64-bit integers with the ends exactly where those are integers too."""
    if dtype not in ("int64", "uint64"):
        return {"lowest": 0, "highest": 0}
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    low, high = (
        int(end) if isinstance(end, numbers.Integral) else default
        for end, default in zip(ends or (None, None), (least, most), strict=True)
    )
    if low > most or high < least:
        return {"lowest": 1, "highest": 0}
    return {"lowest": max(low, least), "highest": min(high, most)}
