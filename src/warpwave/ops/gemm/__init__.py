"""`gemm` and `matmul`."""

from warpwave.ops.gemm.op import Gemm, Matmul

__all__ = ["Gemm", "Matmul"]
