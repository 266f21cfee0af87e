"""One problem of a shape file, in whichever format it came."""

import math
from dataclasses import dataclass

from warpwave.model import Problem

UNNAMED_HARDWARE = "unnamed hardware"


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


def input_times(text: str, hardware: str, us_per_unit: float = 1) -> tuple[InputTime, ...]:
    """None where the other tuner failed, which it marks with a blank, -1, inf or a word."""
    try:
        us = float(text) * us_per_unit
    except ValueError:
        return ()
    return (InputTime(us, hardware or UNNAMED_HARDWARE),) if 0 < us < math.inf else ()
