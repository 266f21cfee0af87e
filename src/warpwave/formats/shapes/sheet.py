"""Reads a CSV file as people save it: finds the header, and knows the line of every cell."""

import csv
import functools
import io
import itertools
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Self, TypeVar

from warpwave.core import FieldError, Problem
from warpwave.core.problem import parse_size
from warpwave.formats.shapes.header import (
    Header,
    Line,
    column_key,
    find_header,
    is_comment,
    size_places,
    why_no_header,
)
from warpwave.formats.shapes.split_numbers import split_number
from warpwave.ops import all_ops, get_op

MAX_ROWS = 100_000
MAX_BYTES = 16 * 2**20
_MAX_TITLE_LINES = 100
_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
_ZIP = b"PK\x03\x04"
# .xlsx and .ods, which are ZIP archives; .xls; and either as plain XML.
_WORKBOOK = re.compile(
    _ZIP + rb".*?(xl/workbook|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0"
    rb"|<\?xml.{0,4000}?[:.]spreadsheet",
    re.DOTALL,
)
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


def shortened(text: str) -> str:
    """A file's text for a problem's field, in which a comma would start another."""
    text = text.replace(",", " ")
    return text if len(text) <= 80 else f"{text[:77]}..."


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    delimiter: str
    header: Sequence[str]
    columns: dict[str, list[int]]  # by `column_key`

    @classmethod
    def of(cls, path: Path, delimiter: str, header: Sequence[str]) -> Self:
        columns: dict[str, list[int]] = {}
        for at, name in enumerate(header):
            columns.setdefault(column_key(name), []).append(at)
        return cls(path, delimiter, header, columns)

    @functools.cached_property
    def size_places(self) -> list[int]:
        return size_places(self.header)

    def has_any(self, *names: str) -> bool:
        return any(column_key(name) in self.columns for name in names)


@dataclass(frozen=True)
class Record:
    """One row below the header, or one entry of a log with its flags as the header."""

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

    def filled(self, *names: str) -> list[str]:
        """Those of the columns in which this row has something."""
        columns = self.sheet.columns
        return [name for name in names if column_key(name) in columns and self.text(name)]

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

    def size(self, name: str) -> int:
        if not self.text(name):
            raise self.bad(name, "a size is required")
        return self.value(name, parse_size)

    def problem(self, op: str = "linear") -> Problem:
        """From the columns that are its fields, and no others."""
        try:
            kind = get_op(self.text("op") or op).typical
            problem: Problem = kind.parse({name: self.plain(name) for name in kind.field_names()})
        except FieldError as error:
            raise self.bad(error.field, error.reason) from None
        return problem

    def column(self, name: str) -> str:
        """As the file spells it."""
        places = self.sheet.columns.get(column_key(name))
        return self.sheet.header[places[0]] if places else name

    def cited(self, name: str) -> str:
        """Such as `scaleAB=True`, for the reason of a failed row."""
        return f"{shortened(self.column(name))}={shortened(self.text(name))}"

    def bad(self, name: str, reason: object, value: str | None = None) -> FileError:
        shown = self.text(name) if value is None else value
        return bad_value(self.sheet.path, self.line, self.column(name), shown, reason)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if _WORKBOOK.match(data):
        raise FileError(f"{path} is a workbook: save the sheet with the sizes as CSV")
    if data.startswith(_ZIP):
        raise FileError(
            f"{path}: found no header in this ZIP archive: unpack it or, if it is a workbook,"
            " save it as CSV"
        )
    if len(data) > MAX_BYTES:
        raise FileError(
            f"{path} is larger than the limit of 16 MiB: split it, or drop repeated lines"
        )
    # What we read is ASCII, so a title or a note in a legacy code page does no harm.
    return data.decode(json.detect_encoding(data), errors="replace")


def first_lines(text: str) -> list[Line]:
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
            if "".join(cells).strip() and (line == first_line or not is_comment(cells, delimiter)):
                yield line, [cell.strip() for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise FileError(f"{path}, line {line}: not valid CSV ({error}): check its quotes") from None


def within_limit(path: Path, rows: Iterable[_T]) -> list[_T]:
    found = list(itertools.islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise FileError(f"{path} has more than the limit of {MAX_ROWS:,} rows: split it")
    return found


def read_records(path: Path, text: str) -> list[Record]:
    """The rows below the header. Files that were joined with `cat` have one header each."""
    lines = first_lines(text)
    header = find_header(lines)
    if header is None:
        raise FileError(f"{path}: {why_no_header(lines)}")
    records = within_limit(path, _records(path, text, header))
    if not records and _is_prose(header):
        raise FileError(f"{path}: found no header such as M,N,K with rows of sizes below it")
    for number, line in lines:
        is_title = number < header.line and not line.lstrip().startswith("#")
        if is_title and all(header.sizes_in(line)):
            raise FileError(
                f"{path}, line {number}: a row of sizes above the header, which is on line"
                f" {header.line}: move the header to the top"
            )
    for record in records:
        _require_aligned(record)
    for record in records[-1:]:
        # Its sums would read as sizes.
        for column, cell in zip(record.sheet.header, record.cells, strict=False):
            if cell.casefold() in _TOTAL_LABELS:
                raise record.bad(column, "a row of totals: delete or rename it", cell)
    return records


def _records(path: Path, text: str, header: Header) -> Iterator[Record]:
    delimiter = header.delimiter
    rows = read_rows(path, text, delimiter, header.line)
    _, names = next(rows)
    if delimiter == " " and names[0] != header.names[0]:
        names = names[1:]  # the "#" that makes it a comment
    sheet = Sheet.of(path, delimiter, names)
    for line, cells in rows:
        if cells == sheet.header:
            continue
        if not any(map(str.isdigit, cells)) and len(size_places(cells)) > 1:
            sheet = Sheet.of(path, delimiter, cells)
        else:
            yield Record(sheet, line, cells)


def _is_prose(header: Header) -> bool:
    """Such as "M = 1, N = 2" or "the M N K of it", which only looks like an empty table."""
    if header.delimiter != " ":
        return any(map(str.isdigit, header.names))
    fields = {column_key(name) for op in all_ops() for name in op.typical.fields()}
    return not fields >= set(filter(None, map(column_key, header.names)))


def _require_aligned(record: Record) -> None:
    """An unquoted 4,096 shifts every later cell by one, and would read as other sizes."""
    sheet, cells = record.sheet, record.cells
    separator = _SEPARATOR_NAMES[sheet.delimiter]
    for at, surplus in enumerate(cells[len(sheet.header) :], len(sheet.header) + 1):
        if surplus:
            reason = (
                f"the header has {len(sheet.header)} columns; every {separator} is a separator"
                " of cells, so write numbers without one"
            )
            raise bad_value(sheet.path, record.line, str(at), surplus, reason)
    if sheet.delimiter not in ", ":
        return
    if (first := split_number(sheet.header, sheet.size_places, cells)) is not None:
        reason = (
            f"ambiguous: the {separator} may be the separator of two cells, or a thousands or"
            f" decimal separator. Write numbers without a {separator}, and one cell for each column"
        )
        number = sheet.delimiter.join(cells[first : first + 2])
        raise record.bad(sheet.header[first], reason, number)
