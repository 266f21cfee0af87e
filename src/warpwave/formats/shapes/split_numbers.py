"""Finds a number such as 14,336 that the separator of cells has cut in two."""

import re
from collections.abc import Collection, Sequence

from warpwave.formats.shapes.header import column_key

# A bare number under one of these has most likely slid there from the left.
_PROSE_COLUMNS = {"note", "notes", "comment", "comments", "remark", "remarks", "description", ""}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}(\.0*)?")
_PADDED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},0[0-9]{2}")
_WHOLE_DECIMAL = re.compile(r"[0-9]+,00?")
_DECIMAL = re.compile(r"[0-9]+,[0-9]+")
_WHOLE = re.compile(r"[0-9]+(\.0*)?")


def split_number(header: Sequence[str], sizes: Collection[int], cells: Sequence[str]) -> int | None:
    """Where two cells may as well be one number, in a row that shows a sign of having slid.

    The signs are a cell too many, a number where words belong, and a group such as 096.
    `1,512,14,336` under `M,N,K,count` has none, and so it is four numbers.
    """
    has_slid = len(cells) > len(header)
    filled = [at for at in sizes if at < len(cells) and cells[at]]
    for at in reversed(range(min(len(cells) - 1, len(header)))):
        if not cells[at + 1][:1].isdigit():
            continue
        has_slid = has_slid or (
            cells[at + 1].isdigit() and column_key(header[at + 1]) in _PROSE_COLUMNS
        )
        joined = f"{cells[at]},{cells[at + 1]}"
        if not (has_slid or (at in sizes and _PADDED_THOUSANDS.fullmatch(joined))):
            continue
        decimal = _WHOLE_DECIMAL if at in sizes else _DECIMAL
        if _THOUSANDS.fullmatch(joined) or decimal.fullmatch(joined):
            # Read as one number, it leaves each later size to the cell after its own.
            moved = ("".join(cells[size + 1 : size + 2]) for size in filled if size > at)
            if all(map(_WHOLE.fullmatch, moved)):
                return at
    return None
