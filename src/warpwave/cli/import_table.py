"""`warpwave import`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from warpwave import backends
from warpwave.cli.common import (
    MAX_PRINTED_ROWS,
    SOME_FAILED,
    JsonFlag,
    exit_on_error,
    print_json,
    say,
)
from warpwave.formats.tables.importing import ImportedRow, import_table
from warpwave.tools.report.rows import status_counts

_LINES_NAMED = 10


def import_command(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE.csv", help="A table that `tune --out` wrote.")
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Let its rows replace the results stored here.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Load a table that was tuned on another machine."""
    with exit_on_error():
        rows = import_table(table, [device.target for device in backends.devices()], replace)
        if as_json:
            print_json({"rows": list(map(_json_row, rows))})
        else:
            _print_rows(rows)
    if any(row.status == "skipped" for row in rows):
        raise typer.Exit(SOME_FAILED)


def _json_row(row: ImportedRow) -> dict[str, object]:
    return {
        **row.result.problem.fields(),
        "line": row.line,
        "status": row.status,
        "hardware": row.result.device,
        "variant": row.result.variant,
        "reason": row.reason,
    }


def _print_rows(rows: Sequence[ImportedRow]) -> None:
    """One line for each reason, since a whole table often shares one."""
    by_reason = defaultdict(list)
    for row in rows:
        if row.reason:
            by_reason[row.status, row.reason].append(row)
    for (status, reason), group in list(by_reason.items())[:MAX_PRINTED_ROWS]:
        say(f"{_named(group)} {status}: {reason}", style="red" if status == "skipped" else None)
    say(status_counts(row.status for row in rows) + ".")


def _named(rows: Sequence[ImportedRow]) -> str:
    if len(rows) == 1:
        return f"Line {rows[0].line} ({rows[0].result.problem})"
    more = f" and {len(rows) - _LINES_NAMED:,} more" if len(rows) > _LINES_NAMED else ""
    return f"Lines {', '.join(str(row.line) for row in rows[:_LINES_NAMED])}{more}"
