"""RMSNorm along the last axis."""

from warpwave.ops.rms_norm.op import RmsNorm

__all__ = ["RmsNorm"]
