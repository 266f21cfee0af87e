"""Tells a table's header from the titles and comments around it."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from warpwave.ops import all_ops

EXPERT_SIZES = ("token", "model_dim", "inter_dim", "expert", "topk")  # of aiter's fmoe tables
_DELIMITERS = ",;\t "
_SPELLINGS = {"transposea": "transa", "transposeb": "transb"}
_SIZE_LIKE = re.compile(r"[+-]?[0-9][0-9.,xXeE×+-]*")

Line = tuple[int, str]  # its number and its text


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Equal for `out_dtype`, `outdtype` and `Out Dtype`."""
    if name.casefold() == "d_type":  # BLAS's type of the result D, not that of the operands
        return "d_type"
    key = re.sub(r"[\s_#\ufeff-]", "", name).casefold()
    return _SPELLINGS.get(key, key)


@dataclass(frozen=True)
class Header:
    """A line that names the sizes of an operation."""

    line: int
    delimiter: str
    names: list[str]
    has_rows: bool = False

    @functools.cached_property
    def _size_places(self) -> list[int]:
        return size_places(self.names)

    def sizes_in(self, line: str) -> list[bool]:
        """For each column of a size, whether the line has a number there."""
        cells = _split(line, self.delimiter)
        return [
            at < len(cells) and bool(_SIZE_LIKE.fullmatch(cells[at])) for at in self._size_places
        ]

    def above(self, line: str) -> "Header":
        """With that line as its first row."""
        names = self.names
        # numpy.savetxt writes "# M N K", but a "#" may also head a column of row numbers.
        if self.delimiter == " " and names[0] == "#" and len(_split(line, " ")) < len(names):
            names = names[1:]
        return Header(self.line, self.delimiter, names, has_rows=True)


def find_header(lines: Sequence[Line]) -> Header | None:
    """The one above the first row of sizes. Without such a row, the likeliest."""
    without_rows: list[Header] = []
    for delimiter in _DELIMITERS:
        candidates: list[Header] = []
        for number, line in lines:
            if size_places(cells := _split(line, delimiter)):
                candidates.append(Header(number, delimiter, cells))
            elif not is_comment(cells, delimiter):
                headers = (candidate.above(line) for candidate in _nearest_first(candidates))
                if header := next((one for one in headers if any(one.sizes_in(line))), None):
                    return header
        without_rows += candidates
    return min(without_rows, key=lambda header: header.names[0].startswith("#"), default=None)


def why_no_header(lines: Sequence[Line]) -> str:
    most_found, complaint = 0, "found no header such as M,N,K: expected a CSV file that has one"
    for delimiter in _DELIMITERS:
        for number, line in lines:
            keys = set(map(column_key, _split(line, delimiter)))
            for sizes in _size_names():
                missing = [name for name in sizes if column_key(name) not in keys]
                if missing and len(sizes) - len(missing) > most_found:
                    most_found = len(sizes) - len(missing)
                    complaint = f"the header on line {number} lacks the column {', '.join(missing)}"
    return complaint


def size_places(names: Sequence[str]) -> list[int]:
    """The columns of each operation whose sizes these cells all name. Of a row of data, none."""
    places = {column_key(name): at for at, name in enumerate(names)}
    wanted = ([column_key(name) for name in sizes] for sizes in _size_names())
    return sorted({places[key] for keys in wanted if places.keys() >= set(keys) for key in keys})


def is_comment(cells: Sequence[str], delimiter: str) -> bool:
    if len(cells) == 1 and cells[0].startswith("```"):  # as pasted from Markdown
        return True
    # "#1" or "#REF!" in the first cell of a row of sizes is data.
    if not cells or not cells[0].startswith("#"):
        return False
    if cells[0].startswith("# ") or (delimiter == " " and cells[0] == "#"):
        return True
    return not any(cell.strip().isdigit() for cell in cells[1:])


def _size_names() -> list[Sequence[str]]:
    return [*(op.typical.size_names() for op in all_ops()), EXPERT_SIZES]


def _nearest_first(candidates: Iterable[Header]) -> list[Header]:
    """A comment is the header only where no plain line is."""
    return sorted(candidates, key=lambda header: (header.names[0].startswith("#"), -header.line))


def _split(line: str, delimiter: str) -> list[str]:
    """For recognising a line, which may be anything: it never fails."""
    line = re.sub(r'"[^"]*"', lambda cell: cell[0].replace(delimiter, ""), line[:10_000])
    cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter, 1000)]
    return [cell for cell in cells if cell] if delimiter == " " else cells
