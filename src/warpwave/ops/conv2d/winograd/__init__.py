"""The family that saves multiplications by Winograd's minimal filtering."""

from warpwave.ops.conv2d.winograd.family import Winograd

__all__ = ["Winograd"]
