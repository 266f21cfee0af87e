"""The GEMM kernels that compile as CUDA, HIP and OpenCL C."""
