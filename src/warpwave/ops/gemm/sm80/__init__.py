"""The GEMM kernels for NVIDIA's sm_80 and newer: `cp.async` and `mma.sync`."""
