"""`reduce`: sums, extremes and their places. `scan` builds on its passes."""

from warpwave.ops.reduce.op import Reduce

__all__ = ["Reduce"]
