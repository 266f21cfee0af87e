"""What the families written in gfx900's assembly share."""

from warpwave.core import Target, ceil_div

# The factor by which their estimates exceed a compiled kernel's, since no hardware has timed them.
UNTIMED = 1.5


def is_gfx900(target: Target) -> bool:
    return target.arch == "gfx900"


def bits_for(size: int, tile: int) -> int:
    """How many bits of the workgroup ID number the tiles along one axis, for TAKE_BITS."""
    return (ceil_div(size, tile) - 1).bit_length()
