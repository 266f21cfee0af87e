"""The rows of a tuning run, as JSON and as a table."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from warpwave.cli.common import MAX_PRINTED_ROWS, say
from warpwave.cli.tables import print_table
from warpwave.ops import get_op
from warpwave.tools.report.rows import (
    Row,
    comparisons,
    counted,
    field_cells,
    format_ratio,
    format_us,
    hardware_name,
    significant_fields,
    status_counts,
    unstable_remark,
)
from warpwave.tuning.grouping import Groups, length_of
from warpwave.tuning.outcome import Tuning


def json_document(rows: Sequence[Row]) -> dict[str, object]:
    counts = Counter(row.status for row in rows)
    summary = {
        **{status: counts[status] for status in ("tuned", "cached", "failed", "planned")},
        "speedups": [dataclasses.asdict(comparison) for comparison in comparisons(rows)],
        "unstable": sum(bool(row.disturbance) for row in rows),
        "grouped": counts["grouped"],
    }
    return {"rows": list(map(_json_row, rows)), "summary": summary}


def _json_row(row: Row) -> dict[str, object]:
    tuning = row.result and Tuning.of(row.result)
    return {
        **row.problem.fields(),
        "status": row.status,
        "device": row.device,
        **{field.name: getattr(tuning, field.name, None) for field in dataclasses.fields(Tuning)},
        "reason": row.reason,
        "failed_candidates": [
            {"variant": attempt.variant, "reason": attempt.failure}
            for attempt in row.failed_candidates
        ],
        "input_times": [{"us": time.us, "hardware": time.hardware} for time in row.input_times],
    }


def print_rows(rows: Sequence[Row], groups: Groups | None = None) -> None:
    if rows:
        _print_table([row for row in rows if row.status != "grouped"])
        say()
    _print_groups(groups or {})
    failed = [row for row in rows if row.status == "failed"]
    for row in failed[:MAX_PRINTED_ROWS]:
        say(f"{row.problem} failed: {row.reason}", style="red")
    for row in [row for row in rows if row.result and row.reason][:MAX_PRINTED_ROWS]:
        say(f"{row.problem}: {row.reason}.", style="yellow")
    if faults := sum(len(row.failed_candidates) for row in rows):
        say(f"{counted(faults, 'candidate')} failed; --html and --json give the causes.")
    say(status_counts(row.status for row in rows) + ".")
    for comparison in comparisons(rows):
        say(
            f"Our kernels: {format_ratio(comparison.geometric_mean)} {comparison.peer}"
            f" (geometric mean of {counted(comparison.rows, 'row')},"
            f" {format_ratio(comparison.worst)} to {format_ratio(comparison.best)})"
            f" on {hardware_name(comparison.hardware)}.",
            style="bold",
        )
    if remark := unstable_remark(row.disturbance for row in rows):
        say(remark, style="yellow")


def _print_groups(groups: Groups) -> None:
    filled = [(tuned, group) for tuned, group in groups.items() if group]
    for tuned, group in filled[:MAX_PRINTED_ROWS]:
        ends = " to ".join(dict.fromkeys(str(length_of(one)) for one in (group[0], group[-1])))
        field = get_op(tuned.op).length_field
        say(f"{tuned} stands for {counted(len(group), 'more recorded size')}: {field}={ends}.")
    if filled:
        say("To tune each recorded size, add --every-size.")


def _print_table(rows: Sequence[Row]) -> None:
    fields = significant_fields([row.problem for row in rows[:MAX_PRINTED_ROWS]])
    labels = {row.result.baseline.label for row in rows if row.result and row.result.baseline}
    baseline = labels.pop() if len(labels) == 1 else "baseline"
    several_devices = len({row.device for row in rows if row.device}) > 1
    columns = [
        *fields,
        "status",
        "device",
        "our kernel",
        "µs",
        f"{baseline} µs",
        "speed-up",
        "serves",
    ]
    cells = [
        [*field_cells(row.problem, fields), row.status, row.device or "", *_measured_cells(row)]
        for row in rows
    ]
    shown = [
        at
        for at, column in enumerate(columns)
        if any(row[at] for row in cells) and (column != "device" or several_devices)
    ]
    print_table(
        [columns[at] for at in shown],
        [[row[at] for at in shown] for row in cells],
        left=("status", "device", "our kernel", "serves"),
        foldable=("our kernel", *reversed(fields)),
    )


def _measured_cells(row: Row) -> list[str]:
    result = row.result
    if not result:
        return [""] * 5
    return [
        result.variant,
        format_us(result.own_us),
        format_us(result.baseline.peer_us if result.baseline else None),
        format_ratio(result.speedup, result.disturbance),
        "vendor" if result.vendor_wins else "",
    ]
