"""Loads a table that was tuned elsewhere, as far as it applies to the devices here."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from warpwave.core import Problem, Target
from warpwave.formats.shapes.named_columns import list_row
from warpwave.formats.shapes.reader import unsupported
from warpwave.formats.shapes.sheet import FileError, Record, quoted
from warpwave.formats.tables.native import read_table
from warpwave.ops import get_op
from warpwave.results import store
from warpwave.results.lookup import variant_fingerprint
from warpwave.results.result import Result

# "near" is stored too, but under the other model's name, so it never counts as tuned here.
Status = Literal["imported", "near", "present", "kept", "skipped"]


@dataclass(frozen=True)
class ImportedRow:
    line: int
    result: Result
    status: Status
    reason: str | None = None


def import_table(path: Path, targets: Sequence[Target], replace: bool = False) -> list[ImportedRow]:
    """Stores the rows that apply, all or none, and says what became of every row."""
    rows = []
    known = _Known()
    first_line: dict[tuple[Problem, str], int] = {}
    if not (table := read_table(path)):
        raise FileError(f"{path} has no rows, so `warpwave tune --out` did not write it")
    for record, result in table:
        line = record.line
        target = _closest_target(result, targets)
        if target is None:
            row = ImportedRow(line, result, "skipped", _no_such_device(result))
        elif reason := _objection(result, target) or _other_meaning(record, result):
            row = ImportedRow(line, result, "skipped", reason)
        elif (first := first_line.setdefault((result.problem, result.device), line)) != line:
            row = ImportedRow(line, result, "kept", f"line {first} has this problem and device")
        else:
            result = _with_known_baseline(result, target)
            existing = None if replace else known.current(result, target)
            row = ImportedRow(line, result, *_verdict(result, existing, target))
        rows.append(row)
    if accepted := [row.result for row in rows if row.status in ("imported", "near")]:
        store.save(*accepted)
    return rows


class _Known:
    """The store's results, read once for each kin."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str, str], dict[tuple[Problem, str], Result]] = {}

    def current(self, result: Result, target: Target) -> Result | None:
        """The one that storing this result would replace, unless it is stale or less stable."""
        problem = result.problem
        kin = (problem.op, get_op(problem.op).lookup_key(problem), target.kind)
        if kin not in self._by_key:
            stored = store.stored_by_key(problem, target)
            self._by_key[kin] = {(other.problem, other.device): other for other in stored}
        existing = self._by_key[kin].get((problem, result.device))
        if existing and existing.disturbance and not result.disturbance:
            return None
        return existing if existing and not _objection(existing, target) else None


def _closest_target(result: Result, targets: Sequence[Target]) -> Target | None:
    alike = [target for target in targets if result.device.startswith(target.kind + "/")]
    return max(alike, key=lambda target: target.key == result.device, default=None)


def _no_such_device(result: Result) -> str:
    return f"measured on {quoted(result.device)}, and no device of that kind is here"


def _other_meaning(record: Record, result: Result) -> str | None:
    """A column that someone added may say that the time is not of the problem in the fields."""
    row = list_row(record)
    if not row.refusal and row.problem != result.problem:
        return "its other columns make it another problem than its fields describe"
    return row.refusal


def _objection(result: Result, target: Target) -> str | None:
    problem = result.problem
    if reason := unsupported(problem):
        return reason
    variant = get_op(problem.op).variant(result.variant, problem, target)
    if variant is None:
        return f"unknown variant: we would not generate {quoted(result.variant)} for it here"
    if variant_fingerprint(variant, problem, target) != result.fingerprint:
        return "measured with another kernel source: tune it again with this version"
    if result.error is None or result.error > 1:
        return "its error does not show that it passed the check"
    return None


def _with_known_baseline(result: Result, target: Target) -> Result:
    """A table can name only a vendor's routine that we know, and cannot rename it."""
    baseline = result.baseline
    vendor = get_op(result.problem.op).vendor(baseline.library if baseline else None)
    known = (
        dataclasses.replace(baseline, label=vendor.label(target)) if baseline and vendor else None
    )
    return dataclasses.replace(result, baseline=known)


def _verdict(result: Result, existing: Result | None, target: Target) -> tuple[Status, str | None]:
    if existing:
        same_time = math.isclose(existing.own_us, result.own_us, rel_tol=1e-5)
        if existing.variant == result.variant and same_time:
            return "present", None
        return "kept", "the store has another result for it; --replace takes the table's"
    if result.device != target.key:
        return "near", f"measured on {quoted(result.device)}, so it serves as a near match"
    return "imported", None
