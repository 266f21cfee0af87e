"""`warpwave bench --ladder`."""

from pathlib import Path

from warpwave.backends import Device
from warpwave.cli.common import note, print_json, say
from warpwave.cli.outputs import write_report
from warpwave.cli.tables import GAP, narrowest_width, print_table, terminal_width
from warpwave.core import Problem
from warpwave.ops import AnyOp
from warpwave.tools.bench.ladder import rungs_of, time_ladder
from warpwave.tools.bench.summary import Record
from warpwave.tools.report.rows import format_ratio, format_us

_MIN_BAR_CELLS, _MAX_BAR_CELLS = 5, 32
_COLUMNS = ("rung", "kernel", "µs", "gain", "speed-up", "roofline share")


def show_ladder(
    op: AnyOp, problem: Problem, device: Device, top: str | None, as_json: bool, html: Path | None
) -> bool:
    """Returns whether every rung was right."""
    document = time_ladder(op, problem, rungs_of(op, problem, device, top), device)
    title = f"Ladder of {op.name} at {problem}, on {device} ({device.target.name})"
    lines = _lines(document)
    cells = [_cells(line, document["disturbance"]) for line in lines]
    failed = [rung for rung in document["rungs"] if rung["reason"]]
    remarks = [f"{rung['rung']} failed: {rung['reason']}" for rung in failed]
    if document["floor_source"] != "hardware":
        remarks.append("The roofline bound is this run's best time. The hardware may be faster.")
    if cause := document["disturbance"]:
        remarks.append(f"Unstable times, as {cause}. Run this again on an idle machine.")
    if as_json:
        print_json(document)
    else:
        say(title, style="bold")
        _print_rungs(cells, [line["floor_share"] for line in lines])
        for remark in remarks:
            say(remark)
    if html:
        # Matplotlib takes a second to import.
        from warpwave.tools.report.charts import ladder_chart
        from warpwave.tools.report.page import Listing, render_page

        times = [(rung["rung"], rung["own_us"]) for rung in document["rungs"] if rung["own_us"]]
        baseline = (document["vendor"], document["peer_us"]) if document["vendor"] else None
        chart = ladder_chart(times, baseline, document["floor_us"]) if times else None
        listing = Listing("Rungs", _COLUMNS, cells, chart, " ".join(remarks))
        flaw = None if times else "no rung was timed"
        note(write_report(html, render_page(title, [], [listing]), flaw))
    return not failed


def _lines(document: Record) -> list[Record]:
    """The rungs, and then the vendor's routine and the roofline bound in the same form."""
    bound = document["floor_us"]
    marks = ((document["vendor"], document["peer_us"]), ("roofline", bound))
    others = [{"rung": name, "own_us": us, "floor_share": bound / us} for name, us in marks if us]
    return [*document["rungs"], *others]


def _cells(line: Record, disturbance: str | None) -> list[str]:
    return [
        line["rung"],
        line.get("variant", ""),
        format_us(line["own_us"]) or "failed",
        format_ratio(line.get("gain"), disturbance),
        format_ratio(line.get("speedup"), disturbance),
        f"{line['floor_share']:.1%}" if line["floor_share"] else "",
    ]


def _print_rungs(cells: list[list[str]], shares: list[float | None]) -> None:
    """The bars get the room that the figures leave."""
    rung, _kernel, *figures = _COLUMNS
    taken = narrowest_width([rung, *figures], [[row[0], *row[2:]] for row in cells])
    length = max(_MIN_BAR_CELLS, min(_MAX_BAR_CELLS, terminal_width() - taken - GAP))
    bars = ("#" * max(1, round(length * min(share, 1))) if share else "" for share in shares)
    rows = [[*row, bar] for row, bar in zip(cells, bars, strict=True)]
    print_table([*_COLUMNS, "speed"], rows, ("rung", "kernel", "speed"), foldable=["kernel"])
