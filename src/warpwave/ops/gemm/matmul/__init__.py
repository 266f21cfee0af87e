"""`gemm` and `matmul`."""

from warpwave.ops.gemm.matmul.op import Gemm, Matmul

__all__ = ["Gemm", "Matmul"]
