"""Attention for one new token in each sequence."""

from warpwave.ops.attention.fused import FusedDecodeAttention
from warpwave.ops.attention.op import DecodeAttention

__all__ = ["DecodeAttention", "FusedDecodeAttention"]
