"""Reads a CSV file as people save it: finds the header, and knows the line of every cell."""

import csv
import functools
import io
import itertools
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from warpwave.model import FieldError, Problem
from warpwave.ops import all_ops, get_op

MAX_ROWS = 100_000
MAX_BYTES = 16 * 2**20
_MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t "
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_SCIENTIFIC = re.compile(r"[0-9](\.[0-9]{1,30})?[eE]\+?[0-9]{1,2}")
_TOTAL_LABELS = {"total", "totals", "total:", "grand total"}
_T = TypeVar("_T")

Row = tuple[int, list[str]]  # a line's number and its cells


class FileError(ValueError):
    """The file is not what it should be. The message says where."""


def bad_value(path: Path, line: int, column: str, value: str, reason: object) -> FileError:
    return FileError(f"{path}, line {line}, column {column}: {quoted(value)}: {reason}")


def quoted(value: str) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shortener.repr(value)


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Equal for `out_dtype`, `outdtype` and `Out Dtype`."""
    return re.sub(r"[\s_#-]", "", name).casefold()


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header: list[str]
    columns: dict[str, list[int]]  # by `column_key`


@dataclass(frozen=True)
class Record:
    """One row below the header."""

    sheet: Sheet
    line: int
    cells: list[str]

    def text(self, name: str) -> str:
        """Blank where the column or the cell is missing."""
        places = self.sheet.columns.get(column_key(name))
        if not places:
            return ""
        first, *others = (self.cells[at] if at < len(self.cells) else "" for at in places)
        if any(other != first for other in others):
            raise self.bad(name, "another column of this name differs; rename one of them", first)
        return first

    def plain(self, name: str) -> str:
        """With a number written the plain way: no decimal comma, and no needless exponent."""
        text = self.text(name)
        if self.sheet.delimiter != "," and _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        # 4.096e+03 is exact. 4.10E+03 is a spreadsheet's rounding, and stays as it is.
        if _SCIENTIFIC.fullmatch(text) and int((number := Decimal(text)).as_tuple().exponent) <= 0:
            return f"{number.normalize():f}"
        return text

    def value(self, name: str, parse: Callable[[str], _T]) -> _T:
        try:
            return parse(self.plain(name))
        except FileError:
            raise
        except ValueError as error:
            raise self.bad(name, error) from None

    def problem(self, op: str | None = None) -> Problem:
        is_blas = not self.sheet.columns.keys().isdisjoint(("transa", "transb"))
        try:
            kind = get_op(self.text("op") or op or ("gemm" if is_blas else "linear")).typical
            problem: Problem = kind.parse({name: self.plain(name) for name in kind.field_names()})
        except FieldError as error:
            raise self.bad(error.field, error.reason) from None
        return problem

    def bad(self, name: str, reason: object, value: str | None = None) -> FileError:
        places = self.sheet.columns.get(column_key(name))
        column = self.sheet.header[places[0]] if places else name
        shown = self.text(name) if value is None else value
        return bad_value(self.sheet.path, self.line, column, shown, reason)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"{path} is larger than the limit of 16 MiB: split it")
    # What we read is ASCII, so a title or a note in a legacy code page does no harm.
    return data.decode(json.detect_encoding(data), errors="replace")


def first_lines(text: str) -> list[tuple[int, str]]:
    """The numbered lines, blank ones aside, among which the data must begin."""
    lines = enumerate(io.StringIO(text, newline=""), 1)
    return list(itertools.islice((pair for pair in lines if pair[1].strip()), _MAX_TITLE_LINES))


def read_rows(path: Path, text: str, delimiter: str, first_line: int) -> Iterator[Row]:
    """The rows from that line on that are neither blank nor a `#` comment."""
    if delimiter != " ":
        # Without `strict`, a quote left open swallows rows. With it, so much as a space after
        # a closing quote is refused.
        text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    lines = itertools.islice(io.StringIO(text, newline=""), first_line - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if "".join(cells).strip() and (line == first_line or not _is_comment(cells)):
                yield line, [cell.strip() for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise FileError(f"{path}, line {line}: not valid CSV ({error}): check its quotes") from None


def within_limit(path: Path, rows: Iterable[Row]) -> list[Row]:
    found = list(itertools.islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise FileError(f"{path} has more than the limit of {MAX_ROWS:,} rows: split it")
    return found


def read_records(path: Path, text: str) -> list[Record]:
    """The rows below the first line that names the sizes of an operation."""
    header_line, delimiter = _find_header(path, text)
    rows = read_rows(path, text, delimiter, header_line)
    _, header = next(rows)
    columns: dict[str, list[int]] = {}
    for at, name in enumerate(header):
        columns.setdefault(column_key(name), []).append(at)
    sheet = Sheet(path, delimiter, header, columns)
    # Files that were joined with `cat` repeat their header.
    body = within_limit(path, (row for row in rows if row[1] != header))
    for line, cells in body:
        # An unquoted 4,096 shifts every later cell by one, and would read as other sizes.
        for at, surplus in enumerate(cells[len(header) :], len(header) + 1):
            if surplus:
                reason = f"the header has {len(header)} columns; write sizes without separators"
                raise bad_value(path, line, str(at), surplus, reason)
    for line, cells in body[-1:]:
        # Its sums would read as sizes.
        for column, cell in zip(header, cells, strict=False):
            if cell.casefold() in _TOTAL_LABELS:
                raise bad_value(path, line, column, cell, "a row of totals: delete or rename it")
    return [Record(sheet, line, cells) for line, cells in body]


def split_line(line: str, delimiter: str) -> list[str]:
    """For recognising a line, which may be anything: it never fails."""
    return [cell.strip().strip('"').strip() for cell in line.split(delimiter, 1000)]


def _is_comment(cells: list[str]) -> bool:
    # "#1" or "#REF!" in the first cell of a row of sizes is data.
    if not cells[0].startswith("#"):
        return False
    return cells[0].startswith("# ") or not any(cell.strip().isdigit() for cell in cells[1:])


def _find_header(path: Path, text: str) -> tuple[int, str]:
    most_found, complaint = 0, "found no header such as M,N,K: expected a CSV file that has one"
    for delimiter, (number, line) in itertools.product(_DELIMITERS, first_lines(text)):
        keys = {column_key(cell) for cell in split_line(line[:10_000], delimiter)}
        for op in all_ops():
            sizes = op.typical.size_names()
            missing = [name for name in sizes if column_key(name) not in keys]
            if not missing:
                return number, delimiter
            if len(sizes) - len(missing) > most_found:
                most_found = len(sizes) - len(missing)
                complaint = f"the header on line {number} lacks the column {', '.join(missing)}"
    raise FileError(f"{path}: {complaint}")
