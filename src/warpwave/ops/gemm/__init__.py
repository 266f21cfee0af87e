"""GEMM: the problem, its epilogue and the kernel families behind `linear`, `gemm` and `matmul`."""
