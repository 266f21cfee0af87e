"""Trees of CUDA programs to data sets of paired NVIDIA and AMD machine code."""
