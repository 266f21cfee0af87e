"""The family that multiplies straight from a patch of the image in shared memory."""

from warpwave.ops.conv2d.patch.family import SMALLEST_PATCH, Patch

__all__ = ["SMALLEST_PATCH", "Patch"]
