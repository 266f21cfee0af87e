"""The GEMM kernels for AMD's matrix cores: MFMA and WMMA."""
