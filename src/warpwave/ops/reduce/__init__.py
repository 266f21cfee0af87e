"""`reduce`: sum, min, max, argmin and argmax. `scan` builds on its passes."""

from warpwave.ops.reduce.op import Reduce

__all__ = ["Reduce"]
