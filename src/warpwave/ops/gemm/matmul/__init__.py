"""`gemm` and `matmul`."""

from warpwave.ops.gemm.matmul.op import BlasGemm, Matmul

__all__ = ["BlasGemm", "Matmul"]
