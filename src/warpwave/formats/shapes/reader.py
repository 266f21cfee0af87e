"""Shape files: lists that people type, other tools' tables and logs, and our own."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from warpwave.arrays import LIBRARY_NAMES
from warpwave.core import Problem, UnsupportedError
from warpwave.core.problem import parse_choice
from warpwave.formats.shapes.blas import is_blas
from warpwave.formats.shapes.blas_log import is_log, read_log
from warpwave.formats.shapes.header import find_header
from warpwave.formats.shapes.named_columns import list_row
from warpwave.formats.shapes.row import InputTime, ShapeRow
from warpwave.formats.shapes.sheet import (
    FileError,
    Record,
    Sheet,
    first_lines,
    read_records,
    read_text,
)
from warpwave.formats.shapes.tunableop import read_tunableop, tunableop_start
from warpwave.ops import get_op
from warpwave.runtime.recording_table import LIBRARY_COLUMN

__all__ = ["FileError", "InputTime", "ShapeRow", "read_shapes", "remarks_on"]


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
    if not _is_list(path, text) and is_log(text) and (rows := read_log(path, text, op)):
        return _distinct(rows)
    return _distinct(_with_library(list_row(one, op), one) for one in read_records(path, text))


def remarks_on(rows: Iterable[ShapeRow]) -> list[str]:
    """What the user should know of how the file was read, each thing once."""
    return list(dict.fromkeys(remark for row in rows for remark in row.remarks))


def _is_list(path: Path, text: str) -> bool:
    """Then a command in its title or in a cell is only a note."""
    header = find_header(first_lines(text))
    if header is None or not header.has_rows:
        return False
    sheet = Sheet.of(path, header.delimiter, header.names)
    return not (is_blas(sheet) or sheet.has_any("rocblas-Gflops", "hipblaslt-Gflops"))


def _with_library(row: ShapeRow, record: Record) -> ShapeRow:
    if not record.text(LIBRARY_COLUMN):
        return row
    return replace(row, recorded_from=record.value(LIBRARY_COLUMN, parse_choice(*LIBRARY_NAMES)))


def _distinct(rows: Iterable[ShapeRow]) -> list[ShapeRow]:
    # A row that we must refuse stays apart from the dense problem of its sizes, which we can tune.
    by_problem: dict[tuple[Problem, str | None], list[ShapeRow]] = {}
    for row in rows:
        by_problem.setdefault((row.problem, row.refusal), []).append(row)
    return [
        ShapeRow(
            problem,
            refusal or unsupported(problem),
            _best(duplicates),
            tuple(remarks_on(duplicates)),
            _library(duplicates),
        )
        for (problem, refusal), duplicates in by_problem.items()
    ]


def _library(rows: Iterable[ShapeRow]) -> str | None:
    """A result has one baseline. NumPy's is the default, so another that was recorded is taken."""
    recorded = [row.recorded_from for row in rows if row.recorded_from]
    return min(recorded, key=lambda library: library == "numpy", default=None)


def _best(rows: Iterable[ShapeRow]) -> tuple[InputTime, ...]:
    best: dict[str, float] = {}
    for row in rows:
        for time in row.input_times:
            best[time.hardware] = min(time.us, best.get(time.hardware, time.us))
    return tuple(InputTime(us, hardware) for hardware, us in best.items())


def unsupported(problem: Problem) -> str | None:
    """Why no kernel computes this problem, if none does."""
    try:
        get_op(problem.op).require_supported(problem)
    except UnsupportedError as error:
        return str(error)
    return None
