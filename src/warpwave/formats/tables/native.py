"""Our table of results: what `tune --out` writes and `import` reads."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from warpwave.core.problem import parse_flag, parse_size
from warpwave.formats.shapes.sheet import FileError, Record, read_records, read_text
from warpwave.results import shipped
from warpwave.results.migration import migrated_result
from warpwave.results.result import Attempt, BaselineTiming, Result

FORMAT_VERSION = 2
_RESULT_COLUMNS = (
    *("hardware", "variant", "own_us", "fingerprint", "error", "vendor", "vendor_us", "peer_us"),
    *("vendor_library", "vendor_passed", "vendor_settings", "format"),
)
# Written only where some row has something to say in them.
_OPTIONAL_COLUMNS = ("vendor_threads", "untuned", "disturbance")
_FORMULA_STARTS = ("=", "+", "-", "@")


def table_text(results: Sequence[Result]) -> str:
    rows = list(map(_cells, results))
    used = [name for name in _OPTIONAL_COLUMNS if any(row.get(name) for row in rows)]
    return csv_text([*_problem_columns(results), *_RESULT_COLUMNS, *used], rows)


def shipped_text(results: Sequence[Result]) -> str:
    """With only the columns that are read from the package's own tables."""
    return csv_text([*_problem_columns(results), *shipped.COLUMNS], map(_cells, results))


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def read_table(path: Path) -> list[tuple[Record, Result]]:
    """Each row and what it claims. Nothing here checks that the claim applies."""
    return [(record, _result(record)) for record in read_records(path, read_text(path))]


def _problem_columns(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.problem.fields()))


def _inert(value: object) -> object:
    """What a spreadsheet will not run as a formula."""
    if not isinstance(value, str):
        return value
    text = " ".join(value.split())  # a line break or a tab could start another cell
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _cells(result: Result) -> dict[str, object]:
    cells: dict[str, object] = {
        **result.problem.fields(),
        "hardware": result.device,
        "variant": result.variant,
        "own_us": _rounded(result.own_us),
        "fingerprint": result.fingerprint,
        "error": None if result.error is None else _rounded(result.error),
        "format": FORMAT_VERSION,
        "untuned": " ".join(f"{a.variant}={_rounded(a.us)}" for a in result.untuned if a.us),
        "disturbance": result.disturbance,
    }
    if baseline := result.baseline:
        cells |= {
            "vendor": baseline.label,
            "vendor_us": _rounded(baseline.us),
            "peer_us": _rounded(baseline.peer_us),
            "vendor_library": baseline.library,
            "vendor_passed": baseline.passed,
            "vendor_settings": baseline.settings,
            "vendor_threads": baseline.threads,
        }
    return cells


def _rounded(number: float) -> float:
    return float(f"{number:.6g}")


def _result(record: Record) -> Result:
    if "format" not in record.sheet.columns:
        raise FileError(
            f"{record.sheet.path} has no column 'format', and `import` reads only what"
            " `warpwave tune --out` writes by default. To tune its shapes, use `warpwave tune`"
        )
    if (version := record.value("format", parse_size)) > FORMAT_VERSION:
        raise record.bad("format", "a newer warpwave wrote this table; upgrade to read it")
    result = Result(
        device=record.text("hardware"),
        problem=record.problem(),
        variant=record.text("variant"),
        own_us=record.value("own_us", _parse_time),
        fingerprint=record.text("fingerprint"),
        error=record.value("error", _parse_amount) if record.text("error") else None,
        baseline=_baseline(record) if record.text("vendor_us") else None,
        untuned=record.value("untuned", _parse_attempts) if record.text("untuned") else (),
        disturbance=record.text("disturbance") or None,
    )
    return migrated_result(result) if version == 1 else result


def _baseline(record: Record) -> BaselineTiming:
    us = record.value("vendor_us", _parse_time)
    peer_us = record.value("peer_us", _parse_time) if record.text("peer_us") else us
    return BaselineTiming(
        library=record.text("vendor_library"),
        label=record.text("vendor"),
        us=us,
        passed=record.value("vendor_passed", parse_flag),
        settings=record.text("vendor_settings"),
        strict_us=None if peer_us == us else peer_us,
        threads=record.value("vendor_threads", parse_size)
        if record.text("vendor_threads")
        else None,
    )


def _parse_attempts(text: str) -> tuple[Attempt, ...]:
    pairs = (word.partition("=") for word in text.split())
    try:
        return tuple(Attempt(variant, _parse_time(us)) for variant, _, us in pairs)
    except ValueError:
        raise ValueError("expected kernels and their times, such as gemv-m4=9.5") from None


def _parse_amount(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise ValueError("expected a finite number that is not negative")


def _parse_time(text: str) -> float:
    if not (us := _parse_amount(text)):
        raise ValueError("expected a time above zero")
    return us
