"""The GEMM kernels for Hopper: TMA and `wgmma`."""
