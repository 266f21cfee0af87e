"""What `warpwave asm` prints: columns, a diff or JSON."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from warpwave.cli.common import printable, say
from warpwave.cli.tables import print_table
from warpwave.tools.isa.builds import Build, Launched
from warpwave.tools.isa.comparison import Group, Row, diff
from warpwave.tools.isa.listing import Line
from warpwave.tools.isa.mix import instruction_mix
from warpwave.tools.report.code_figures import diff_summary, figure_rows, headings

_CONTEXT = 3
# A longer line, such as a call with its symbol, goes on in the next row.
_MAX_COLUMN = 64
_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def print_groups(
    title: str, builds: Sequence[Build], groups: Sequence[Group], is_diff: bool, listing: bool
) -> None:
    say(title, style="bold")
    for build in builds:
        say(f"  {build.arch}: {build.name}, by {build.tool}")
    names = headings(builds)
    for group in groups:
        say(f"\n{' and '.join(group.signatures)}\n", style="bold")
        print_table(["", *names], figure_rows(group), left=[""])
        if is_diff:
            say(f"\n{diff_summary(rows := diff(group))}")
        if listing and is_diff:
            for sign, lines in itertools.groupby(_unified(rows), key=lambda line: line[0]):
                say("\n".join(lines), style=_COLOURS.get(sign))
        elif listing:
            print(printable("\n".join(["", *_in_columns(names, group)])))


def as_document(builds: Sequence[Build], groups: Sequence[Group], is_diff: bool) -> dict[str, Any]:
    return {
        "columns": [{"name": b.name, "target": b.arch, "tool": b.tool} for b in builds],
        "kernels": [
            {
                "signature": group.signatures[0],
                "columns": [one and _record(one) for one in group.columns],
                "diff": list(_unified(diff(group))) if is_diff else None,
            }
            for group in groups
        ],
    }


def _record(kernel: Launched) -> dict[str, Any]:
    code, occupancy = kernel.code, kernel.occupancy
    return {
        "symbol": code.symbol,
        "target": code.arch,
        **dataclasses.asdict(code.resources),
        "threads": kernel.threads,
        "dynamic_shared_bytes": kernel.dynamic_shared,
        "occupancy": occupancy and dataclasses.asdict(occupancy),
        "mix": instruction_mix(code.lines),
        "listing": [
            {"text": line.text, "source": [f"{path}:{number}" for path, number in line.places]}
            for line in code.lines
        ],
    }


def _indented(line: Line) -> str:
    return line.text if line.is_label else f"  {line.text}"


def _in_columns(names: Sequence[str], group: Group) -> Iterator[str]:
    columns = [
        [name, *map(_indented, one.code.lines if one else ())]
        for name, one in zip(names, group.columns, strict=True)
    ]
    for column in columns[:-1]:
        column[:] = [part for text in column for part in _wrapped(text)]
    widths = [max(map(len, column)) for column in columns]
    for cells in itertools.zip_longest(*columns, fillvalue=""):
        yield " | ".join(map(str.ljust, cells, widths)).rstrip()


def _wrapped(text: str) -> Iterator[str]:
    while len(text) > _MAX_COLUMN:
        cut = text.rfind(" ", _MAX_COLUMN // 2, _MAX_COLUMN + 1) + 1 or _MAX_COLUMN
        yield text[:cut].rstrip()
        text = f"      {text[cut:]}"
    yield text


def _unified(rows: Sequence[Row]) -> Iterator[str]:
    changed = (at for at, row in enumerate(rows) if row.differs)
    near = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    old_line = new_line = 1
    for is_shown, run in itertools.groupby(enumerate(rows), key=lambda item: item[0] in near):
        hunk = [row for _, row in run]
        olds, news = sum(bool(row.old) for row in hunk), sum(bool(row.new) for row in hunk)
        if is_shown:
            yield f"@@ -{old_line},{olds} +{new_line},{news} @@"
            for differs, same_kind in itertools.groupby(hunk, key=lambda row: row.differs):
                part = list(same_kind)
                yield from (f"-{_indented(row.old)}" for row in part if row.old and differs)
                yield from (f"{' +'[differs]}{_indented(row.new)}" for row in part if row.new)
        old_line, new_line = old_line + olds, new_line + news
