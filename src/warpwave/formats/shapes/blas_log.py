"""What rocBLAS, hipBLASLt and their benchmarks print: commands, profiles and CSV among banners."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from warpwave.formats.shapes.blas import blas_row
from warpwave.formats.shapes.header import Line, column_key
from warpwave.formats.shapes.row import ShapeRow
from warpwave.formats.shapes.sheet import FileError, Record, Sheet, within_limit

_PROGRAM = re.compile(r"(rocblas|hipblas|hipblaslt)-bench(?:\.exe)?[\"']?(?=\s+(?:\\\s+)?-)")
_FLAG = re.compile(r"--?[A-Za-z]")
_FLAGS_ALONE = re.compile(r"^[ \t]*(?=--?[A-Za-z])(?:[^\r\n]*[ \t])?(?:-m|--sizem)[ \t=]", re.M)
_PROFILE = re.compile(r"\brocblas_function[\"']?:|\bfunction[\"']?: *[\"']?(matmul|gemm)")
_PROFILE_PAIR = re.compile(r"[{,]\s*[\"']?(\w+)[\"']?\s*:\s*(\"[^\"]*\"|'[^']*'|\[[^\]]*\]|[^,}]*)")
_BANNER = re.compile(r"(rocblas|hipblaslt)-G(flops|B/s)|Query device|\[0\]:", re.IGNORECASE)
_TRACE = re.compile(r"^rocblas_\w+,|\]\[HIPBLASLT\]\[", re.M)
_SOLUTION_NUMBER = re.compile(r"^(\W{0,9}?)\[[0-9]+\]:")
_DEVICE = re.compile(r"Device ID [0-9]+ :.{0,200}?\b(gfx[0-9a-f]+)")
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,eE+-]*")
_FLAG_NAMES = {"sizem": "m", "sizen": "n", "sizek": "k", "f": "function", "r": "precision"}


@dataclass(frozen=True)
class _Entry:
    line: int
    values: dict[str, str]  # by column or flag
    kind: Literal["command", "profile", "output"]
    delimiter: str = ","
    run: int = 0  # how many banners of a benchmark came before it


def is_log(text: str) -> bool:
    return any(sign.search(text) for sign in (_PROGRAM, _BANNER, _PROFILE, _FLAGS_ALONE, _TRACE))


def read_log(path: Path, text: str, op: str | None) -> list[ShapeRow]:
    """Lines of any other kind, such as the application's own output, are passed over."""
    sheet = functools.cache(functools.partial(Sheet.of, path))
    rows, seen = [], set()
    for entry in _answered(within_limit(path, _entries(path, text))):
        if (key := (entry.kind, *entry.values.items())) not in seen:  # a log repeats its calls
            seen.add(key)
            header, cells = tuple(entry.values), list(entry.values.values())
            record = Record(sheet(entry.delimiter, header), entry.line, cells)
            rows.append(blas_row(record, op, is_request=entry.kind != "output"))
    if not rows and _TRACE.search(text):
        raise FileError(
            f"{path} is a trace log, whose arguments have no names: log the calls with"
            " ROCBLAS_LAYER=2 or HIPBLASLT_LOG_MASK=32"
        )
    return rows


def _entries(path: Path, text: str) -> Iterator[_Entry]:
    header: Sheet | None = None
    hardware: set[str] = set()
    run = 0
    for number, line in _joined_lines(text):
        if line.startswith("#") and not line.startswith(("#,", "#;", "#\t")):
            continue
        if found := _header(path, line):
            header = found
        elif header and (values := _results(header, number, line)):
            values.setdefault("hardware", " or ".join(sorted(hardware)))
            yield _Entry(number, values, "output", header.delimiter, run)
        elif _PROFILE.search(line):
            yield _profile_entry(path, number, line)
        elif line.startswith("Query device"):
            run, hardware = run + 1, set()
        elif device := _DEVICE.search(line):
            hardware.add(device[1])
        else:
            yield from _commands(number, line)


def _answered(entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """A command and the rows that it printed become those rows, with the flags that they lack.

    rocblas-bench prints neither the function nor the types, unless it is asked to.
    """
    command: _Entry | None = None
    its_run: int | None = None  # once a row has answered it
    for entry in entries:
        if command and its_run in (None, entry.run) and _is_output_of(command, entry):
            printed = {"yaml", *map(column_key, entry.values)}
            flags = {n: v for n, v in command.values.items() if column_key(n) not in printed}
            its_run = entry.run
            yield replace(entry, values=flags | entry.values)
            continue
        if command and its_run is None:
            yield command
        command, its_run = entry if entry.kind == "command" else None, None
        if not command:
            yield entry
    if command and its_run is None:
        yield command


def _is_output_of(command: _Entry, entry: _Entry) -> bool:
    printed = {column_key(name): value for name, value in entry.values.items()}
    asked = {column_key(name): value for name, value in command.values.items()}
    shared = printed.keys() & asked.keys() & {"m", "n", "k", "transa", "transb", "batchcount"}
    return entry.kind == "output" and all(printed[key] == asked[key] for key in shared)


def _joined_lines(text: str) -> Iterator[Line]:
    """A command that goes on over several lines becomes one."""
    parts: list[str] = []
    first, is_command = 0, False
    for number, line in enumerate(map(str.strip, io.StringIO(text, newline="")), 1):
        goes_on = is_command and (
            parts[-1].endswith("\\") or (_FLAG.match(line) and not _FLAGS_ALONE.match(line))
        )
        if goes_on:
            parts.append(line)
            continue
        if parts:
            yield first, " ".join(parts)
        first, parts = number, [line] * bool(line)
        is_command = bool("-bench" in line or _FLAGS_ALONE.match(line))
    if parts:
        yield first, " ".join(parts)


def _commands(number: int, line: str) -> Iterator[_Entry]:
    """Several threads may have logged theirs on one line."""
    _, *pieces = _PROGRAM.split(line)
    if not pieces and _FLAGS_ALONE.match(line):
        pieces = ["hipblaslt" if re.search(r"--trans[AB]|--api_method", line) else "rocblas", line]
    for program, arguments in zip(pieces[::2], pieces[1::2], strict=True):
        values, name = {}, None
        for word in re.split(r"[|;&#<]|[0-9]?>", arguments)[0].replace("=", " ").split():
            word = word.strip("\"',\\")
            if _FLAG.match(word):
                name = _FLAG_NAMES.get(word.lstrip("-"), word.lstrip("-"))
                values[name] = "true"  # a switch, unless a value follows
            elif word and name:
                values[name], name = word, None
        if "yaml" not in values:  # the type of each matrix that has no flag of its own
            values.setdefault("precision", "f16_r" if program == "hipblaslt" else "f32_r")
            values.setdefault("d_type", values["precision"])
        if values.keys().isdisjoint(("h", "help", "version")):
            yield _Entry(number, values, "command")


def _profile_entry(path: Path, number: int, line: str) -> _Entry:
    """The libraries log each call as a YAML mapping on a line of its own."""
    start, end = line.find("{"), line.rfind("}")
    if not 0 <= start < end:
        raise FileError(
            f"{path}, line {number}: of YAML we read only profile logs, which have each call"
            " whole on one line, as in - {function: matmul, M: 16, ...}"
        )
    pairs = _PROFILE_PAIR.findall(line[start:end])
    values = {name: value.strip().strip("\"'") for name, value in pairs}
    return _Entry(number, values, "profile")


def _header(path: Path, line: str) -> Sheet | None:
    if not re.search(r"trans_?a|blas(lt)?-G", line, re.IGNORECASE):
        return None
    for delimiter in ",;\t":
        sheet = Sheet.of(path, delimiter, _cells(line.rstrip(f"{delimiter} "), delimiter))
        is_gemm = all(map(sheet.has_any, ("transA", "M", "N", "K")))
        if is_gemm or sheet.has_any("rocblas-Gflops", "rocblas-GB/s", "hipblaslt-Gflops"):
            return sheet
    return None


def _results(header: Sheet, number: int, line: str) -> dict[str, str] | None:
    """None for a line that is no row of results, such as the banner of the next run."""
    cells = _cells(line, header.delimiter)
    if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < 2 or _TRACE.match(line):
        return None
    width = len(header.header)
    if len(cells) < width or any(cells[width:]):
        raise FileError(
            f"{header.path}, line {number}: {len(cells)} cells under a header of {width}: the row"
            f" is cut short, or a number holds the separator {header.delimiter!r}"
        )
    values: dict[str, str] = {}
    for name, cell in zip(header.header, cells, strict=False):
        values.setdefault(name, cell)  # old versions call the CPU's time `us` too
    return values


def _cells(line: str, delimiter: str) -> list[str]:
    line = _SOLUTION_NUMBER.sub(r"\1", line)
    # The sizes of a grouped GEMM are printed as (128,256), without quotes.
    line = re.sub(r"\([^()]*\)", lambda group: group[0].replace(",", " "), line[:100_000])
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]
