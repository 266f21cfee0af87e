"""Tables that fit the terminal without cutting a cell. In a pipe, each row stays one line."""

import re
import sys
from collections.abc import Collection, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Table

from warpwave.cli.common import MAX_PRINTED_ROWS, console, printable, say

GAP = 2  # between columns
_INDENT = "    "
_Rows = Sequence[Sequence[str]]


def terminal_width() -> int:
    """Unlimited where the output is no terminal."""
    return terminal.width if (terminal := console()).is_terminal else sys.maxsize


def narrowest_width(columns: Sequence[str], rows: _Rows) -> int:
    """With the headings on two lines."""
    return _width([_stacked(column) for column in columns], rows)


def print_table(
    columns: Sequence[str], rows: _Rows, left: Collection[str] = (), foldable: Sequence[str] = ()
) -> None:
    """Columns are right-aligned, except those in `left`.

    If the terminal is too narrow, the headings take two lines, and the `foldable` columns move to
    a line below their row, in that order, until the others fit.
    """
    limit, headings = terminal_width(), list(map(printable, columns))
    cells = [[printable(c).replace("\n", " ") for c in row] for row in rows[:MAX_PRINTED_ROWS]]
    kept = list(range(len(columns)))

    def is_too_wide() -> bool:
        narrowed = [[row[at] for at in kept] for row in (headings, *cells)]
        return _width(narrowed[0], narrowed[1:]) > limit

    if is_too_wide():
        headings = list(map(_stacked, headings))
    for column in foldable:
        if column in columns and is_too_wide():
            kept.remove(columns.index(column))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at in kept:
        table.add_column(headings[at], justify="left" if columns[at] in left else "right")
    for row in cells:
        table.add_row(*(row[at] for at in kept))
    with (wide := console(width=10_000)).capture() as capture:
        wide.print(table)
    lines = capture.get().splitlines()
    first = len(lines) - len(cells)
    print("\n".join(lines[:first]))
    folded = [at for at in range(len(columns)) if at not in kept]
    for line, row in zip(lines[first:], cells, strict=True):
        print(line)
        # Text speaks for itself, but a number needs its column's name.
        details = (
            f"{columns[at]}=" * (columns[at] not in left) + row[at] for at in folded if row[at]
        )
        for detail in _wrapped(list(details), limit):
            say(detail, style="dim")
    if len(rows) > MAX_PRINTED_ROWS:
        say(f"... and {len(rows) - MAX_PRINTED_ROWS:,} more, which --json lists")


def _width(headings: Sequence[str], rows: _Rows) -> int:
    widths = [
        max(map(cell_len, (*heading.split("\n"), *cells)))
        for heading, *cells in zip(headings, *rows, strict=True)
    ]
    return sum(widths) + GAP * (len(widths) - 1)


def _stacked(heading: str) -> str:
    return "\n".join(heading.rsplit(" ", 1))


def _wrapped(details: Sequence[str], limit: int) -> Iterator[str]:
    """Only one that is longer than a line is broken, and then after a hyphen."""
    line = ""
    for detail in details:
        fits_a_line = cell_len(_INDENT + detail) <= limit
        for at, piece in enumerate([detail] if fits_a_line else re.split("(?<=-)", detail)):
            longer = line + " " * (GAP if line and not at else 0) + piece
            if line and cell_len(_INDENT + longer) > limit:
                yield _INDENT + line
                longer = piece
            line = longer
    if line:
        yield _INDENT + line
