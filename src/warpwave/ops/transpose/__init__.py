"""`transpose`, and with it the strided copy that other operations use."""

from warpwave.ops.transpose.op import Transpose

__all__ = ["Transpose"]
