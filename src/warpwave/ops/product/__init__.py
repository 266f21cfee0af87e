"""The matrix-product kernels behind `linear`, `gemm` and `matmul`."""
