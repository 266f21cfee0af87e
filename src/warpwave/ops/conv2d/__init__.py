"""`conv2d`: the forward convolution of PyTorch."""

from warpwave.ops.conv2d.op import Conv2d

__all__ = ["Conv2d"]
