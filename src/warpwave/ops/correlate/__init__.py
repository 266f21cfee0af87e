"""`correlate`: a filter over an image, as in SciPy."""

from warpwave.ops.correlate.op import Correlate

__all__ = ["Correlate"]
