"""`histogram`: NumPy's bins, to the last count."""

from warpwave.ops.histogram.op import Histogram

__all__ = ["Histogram"]
