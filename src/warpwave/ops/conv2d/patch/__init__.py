"""The family that multiplies straight from a patch of the image in shared memory."""

from warpwave.ops.conv2d.patch.family import Patch

__all__ = ["Patch"]
