"""Source to binary, through a cache on disk. No device is needed, except for OpenCL."""
