"""One problem of a shape file, in whichever format it came."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from warpwave.core import Problem
from warpwave.core.problem import Value
from warpwave.formats.shapes.sheet import Record, shortened

UNNAMED_HARDWARE = "unnamed hardware"
_TIME_COLUMNS = ("own_us", "us", "soltimes", "rocblas-us")


@dataclass(frozen=True)
class InputTime:
    """A time that a tuned input table gives. We did not measure it."""

    us: float
    hardware: str


@dataclass(frozen=True)
class ShapeRow:
    problem: Problem
    refusal: str | None = None  # what the row asks for that we lack
    input_times: tuple[InputTime, ...] = ()  # the best of each hardware
    remarks: tuple[str, ...] = ()  # what we took the file to mean, where it does not say
    recorded_from: str | None = None  # the library of the call's arrays, if `ww.record` wrote it


@dataclass(frozen=True)
class OtherProblem(Problem):
    """Of an operation that we lack, in the file's own terms. Its row always has a refusal."""

    op: str  # type: ignore[misc]
    given: tuple[tuple[str, Value], ...]

    def fields(self) -> dict[str, Value]:
        return {"op": self.op, **dict(self.given)}

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.fields().items())


def other_row(op: str, cells: Mapping[str, str], refusal: str) -> ShapeRow:
    given = tuple(
        (name, int(text) if text.isdecimal() and len(text) < 19 else shortened(text))
        for name, text in cells.items()
        if text
    )
    return ShapeRow(OtherProblem(shortened(op), given), refusal)


def refused(row: ShapeRow, *reasons: str) -> ShapeRow:
    """With these reasons, if there are any, before its own."""
    if not reasons:
        return row
    return replace(row, refusal="; ".join(filter(None, (*reasons, row.refusal))))


def times_in(record: Record) -> tuple[InputTime, ...]:
    time = next(filter(None, map(record.plain, _TIME_COLUMNS)), "")
    return input_times(time, _hardware(record)) if time else ()


def input_times(text: str, hardware: str, us_per_unit: float = 1) -> tuple[InputTime, ...]:
    """None where the other tuner failed, which it marks with a blank, -1, inf or a word."""
    try:
        us = float(text) * us_per_unit
    except ValueError:
        return ()
    return (InputTime(us, hardware or UNNAMED_HARDWARE),) if 0 < us < math.inf else ()


def _hardware(record: Record) -> str:
    if cus := record.plain("cu_num").partition(".")[0]:
        return f"{record.text('gfx') or 'AMD GPU'} with {cus} CUs"
    arch = record.text("gcnArchName").partition(":")[0]  # gfx942:sramecc+:xnack-
    return record.text("gfx") or arch or record.text("hardware")
