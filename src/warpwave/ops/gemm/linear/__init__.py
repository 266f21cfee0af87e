"""`linear`: x @ weight.T + bias, then an activation, rounded once."""

from warpwave.ops.gemm.linear.op import Linear

__all__ = ["Linear"]
