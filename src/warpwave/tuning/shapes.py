"""Shape files: lists that people type, aiter's and TunableOp's files, and our own."""

import os
from collections.abc import Iterable
from pathlib import Path

from warpwave.model import Problem, UnsupportedError
from warpwave.model.problem import parse_flag
from warpwave.ops import get_op
from warpwave.tuning.shapes_row import InputTime, ShapeRow, input_times
from warpwave.tuning.shapes_sheet import FileError, Record, read_records, read_text
from warpwave.tuning.shapes_tunableop import read_tunableop, tunableop_start

__all__ = ["FileError", "InputTime", "ShapeRow", "read_shapes"]

_AITER_OPTIONS = {"scaleAB": "scaled operands", "bpreshuffle": "pre-shuffled weights"}
_TIME_COLUMNS = ("own_us", "us", "soltimes")


def read_shapes(path: str | os.PathLike[str], op: str | None = None) -> list[ShapeRow]:
    """The distinct problems, in the file's order. Raises FileError, a ValueError, for bad input.

    `op` is the operation of the rows that name none.
    """
    path = Path(path)
    text = read_text(path)
    if not text.strip():
        return []  # as `ww.record` leaves its file when no operation ran
    if start := tunableop_start(text):
        return _distinct(read_tunableop(path, text, *start))
    return _distinct(_shape_row(record, op) for record in read_records(path, text))


def _shape_row(record: Record, op: str | None) -> ShapeRow:
    problem = record.problem(op)
    lacking = [
        f"{column}: {meaning} are not supported"
        for column, meaning in _AITER_OPTIONS.items()
        if record.text(column) and record.value(column, parse_flag)
    ]
    time = next(filter(None, map(record.plain, _TIME_COLUMNS)), "")
    times = input_times(time, _hardware(record)) if time else ()
    return ShapeRow(problem, "; ".join(lacking) or None, times)


def _hardware(record: Record) -> str:
    if units := record.plain("cu_num").partition(".")[0]:
        return f"{record.text('gfx') or 'AMD GPU'} with {units} compute units"
    return record.text("gfx") or record.text("hardware")


def _distinct(rows: Iterable[ShapeRow]) -> list[ShapeRow]:
    # A row that we must refuse is not the same as its plain twin, which we can tune.
    best: dict[tuple[Problem, str | None], dict[str, float]] = {}
    for row in rows:
        by_hardware = best.setdefault((row.problem, row.refusal), {})
        for time in row.input_times:
            by_hardware[time.hardware] = min(time.us, by_hardware.get(time.hardware, time.us))
    return [
        ShapeRow(
            problem,
            "; ".join(filter(None, (unsupported(problem), refusal))) or None,
            tuple(InputTime(us, hardware) for hardware, us in by_hardware.items()),
        )
        for (problem, refusal), by_hardware in best.items()
    ]


def unsupported(problem: Problem) -> str | None:
    """Why no kernel computes this problem, if none does."""
    try:
        get_op(problem.op).require_supported(problem)
    except UnsupportedError as error:
        return str(error)
    return None
