"""The GEMM kernels for CPUs. A work-group is one work-item, which uses the SIMD registers."""
