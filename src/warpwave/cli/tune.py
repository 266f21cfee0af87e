"""`warpwave tune`."""

import contextlib
import enum
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from warpwave.cli.common import (
    SOME_FAILED,
    HtmlOption,
    JsonFlag,
    exit_on_error,
    note,
    print_json,
    progress,
    say,
)
from warpwave.cli.outputs import require_writable, write_output, write_report
from warpwave.cli.tune_display import json_document, print_rows
from warpwave.core import Problem
from warpwave.formats.shapes.reader import ShapeRow, read_shapes, remarks_on
from warpwave.formats.tables.aiter import aiter_text, fitting_aiter
from warpwave.formats.tables.native import shipped_text, table_text
from warpwave.tools.report.rows import Row, counted
from warpwave.tuning.grouping import grouped
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.run import Recorded, tune_problems

_RESUME = "Interrupted. The finished rows are stored: run the same command again to resume."
_RESUME_RETUNE = (
    "Interrupted. The finished rows are stored: run the command again without --retune to resume."
    " Rows that it had not reached then keep their older results."
)


class TableFormat(enum.StrEnum):
    WARPWAVE = "warpwave"
    AITER = "aiter"
    SHIPPED = "shipped"


_WRITERS = {
    TableFormat.WARPWAVE: table_text,
    TableFormat.AITER: aiter_text,
    TableFormat.SHIPPED: shipped_text,
}


def tune(
    shapes: Annotated[
        Path,
        typer.Argument(
            metavar="SHAPES",
            help="A CSV with M,N,K, or a file of aiter, TunableOp, rocBLAS, hipBLASLt or warpwave.",
        ),
    ],
    device: Annotated[
        list[str] | None,
        typer.Option(
            metavar="D", help="Where to tune; repeat it for several. Else the first GPU, else cpu."
        ),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The most to spend on each row.")
    ] = None,
    retune: Annotated[bool, typer.Option("--retune", help="Tune stored rows again.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would be tuned, and tune nothing.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="TABLE.csv", help="Write the results as a table.")
    ] = None,
    table_format: Annotated[
        TableFormat, typer.Option("--format", help="The columns of --out.")
    ] = TableFormat.WARPWAVE,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tune on this Dask cluster.")
    ] = None,
    as_json: JsonFlag = False,
    html: HtmlOption = None,
    every_size: Annotated[
        bool, typer.Option("--every-size", help="Tune each M of a recording, and not a few.")
    ] = False,
) -> None:
    """Find, check and store the fastest kernel for each problem of a shape file."""
    with exit_on_error(_RESUME_RETUNE if retune else _RESUME):
        if budget is not None and not budget > 0:
            raise ValueError(f"--budget {budget:g}: expected a number of seconds above zero")
        if table_format is not TableFormat.WARPWAVE and out is None:
            raise ValueError(f"--format {table_format} needs --out TABLE.csv")
        require_writable({"--out": out, "--html": html}, [shapes])
        wanted = read_shapes(shapes)
        for remark in remarks_on(wanted):
            note(remark)
        if not wanted:
            note(f"{shapes} lists no problems, so there is nothing to tune.")
        libraries = {shape.problem: shape.recorded_from for shape in wanted if not shape.refusal}
        groups = {} if every_size else grouped(one for one in libraries if libraries[one])
        stand_ins = {other: tuned for tuned, group in groups.items() for other in group}
        problems = [problem for problem in libraries if problem not in stand_ins]
        outcomes = tune_problems(
            problems,
            devices=device or (),
            budget=budget,
            retune=retune,
            dry_run=dry_run,
            scheduler=scheduler,
            recorded={one: Recorded(libraries[one], groups.get(one, ())) for one in problems},
        )
        finished = _finished(outcomes, len(problems))
        rows = [_row(shape, finished, stand_ins) for shape in wanted]
        # The files come first: a reader such as `head` may end the command while it prints.
        remarks = []
        if out and dry_run:
            remarks.append(f"{out} is not written in a dry run.")
        elif out:
            remarks += _write_table(out, table_format, rows)
        if html:
            remarks.append(_write_page(html, shapes, rows, dry_run))
        if as_json:
            print_json(json_document(rows))
        else:
            print_rows(rows, groups)
        for remark in remarks:
            (note if as_json else say)(remark)
    if any(row.status == "failed" for row in rows):
        raise typer.Exit(SOME_FAILED)


def _finished(outcomes: Generator[Outcome, None, None], total: int) -> dict[Problem, Outcome]:
    finished = {}
    with contextlib.closing(outcomes), progress("Tuning", total) as advance:
        for outcome in outcomes:
            finished[outcome.problem] = outcome
            advance()
    return finished


def _row(
    shape: ShapeRow, finished: Mapping[Problem, Outcome], stand_ins: Mapping[Problem, Problem]
) -> Row:
    problem, times = shape.problem, shape.input_times
    if shape.refusal:
        return Row(problem, "failed", reason=shape.refusal, input_times=times)
    if problem not in stand_ins:
        return Row.of(finished[problem], times)
    outcome = finished[stand_ins[problem]]
    status, reason = "grouped", f"grouped with {outcome.problem}"
    if outcome.status == "failed":
        status, reason = "failed", f"{reason}, which failed"
    return Row(problem, status, outcome.device, reason=reason, input_times=times)


def _write_table(path: Path, table_format: TableFormat, rows: Sequence[Row]) -> list[str]:
    """Returns what to tell the user."""
    results = [row.result for row in rows if row.result]
    as_aiter = table_format is TableFormat.AITER
    # Only our own columns can say that times are unstable.
    stable = [r for r in results if table_format is TableFormat.WARPWAVE or not r.disturbance]
    fitting = fitting_aiter(stable) if as_aiter else stable
    left_out = {
        "failed": sum(row.status == "failed" for row in rows),
        "had no search of their own": sum(row.status == "grouped" for row in rows),
        "had unstable times": len(results) - len(stable),
        "aiter's columns cannot express": len(stable) - len(fitting),
    }
    remarks = [
        f"Left out of {path}: {counted(count, 'row')} that {why}."
        for why, count in left_out.items()
        if count
    ]
    if not fitting:
        return [*remarks, f"{path} is not written: there is no result to put in it."]
    write_output(path, _WRITERS[table_format](fitting))
    return [*remarks, f"Table: {path}"]


def _write_page(path: Path, shapes: Path, rows: Sequence[Row], dry_run: bool) -> str:
    """Returns what to tell the user."""
    from warpwave.tools.report.page import render_page  # Matplotlib takes a second to import

    flaw = None if any(row.result for row in rows) else "no row has a result"
    page = render_page(f"Tuning of {shapes.name}", rows)
    return write_report(path, page, "this is a dry run" if dry_run else flaw)
