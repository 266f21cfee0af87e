"""`scan`: prefix sums, minima and maxima."""

from warpwave.ops.scan.op import Scan

__all__ = ["Scan"]
