"""`stencil`: repeated correlations of a grid, with the weights' zeros compiled in."""

from warpwave.ops.stencil.op import Stencil

__all__ = ["Stencil"]
