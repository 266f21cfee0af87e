"""Divides sizes into parts, and packs the radices by which digits.h finds a part."""

from warpwave.core import ceil_div


def even_part(size: int, most: int) -> int:
    """The least size that needs no more parts than `most` does."""
    return ceil_div(size, ceil_div(size, most))


def radix(value: int) -> dict[str, int]:
    """A `Radix` for `packed_struct`, which packs the reciprocal's 32 bits as a signed number."""
    reciprocal = (2**32 - 1) // value
    return {"value": value, "reciprocal": reciprocal - (reciprocal >> 31 << 32)}
