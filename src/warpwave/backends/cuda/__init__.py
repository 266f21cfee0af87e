"""NVIDIA GPUs, through cuda.core and the driver's bindings."""

from warpwave.backends.cuda.device import discover

__all__ = ["discover"]
