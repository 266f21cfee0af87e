"""`scan`: running sums and extremes."""

from warpwave.ops.scan.op import Scan

__all__ = ["Scan"]
