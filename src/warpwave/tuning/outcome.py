"""What became of one row of a tuning run."""

from dataclasses import dataclass
from typing import Literal

from warpwave.model import Problem
from warpwave.tables.result import Attempt, Result

Status = Literal["tuned", "cached", "failed", "planned"]


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    status: Status
    device: str | None = None  # its name, such as "cuda:0"
    result: Result | None = None  # if tuned or cached
    reason: str | None = None  # if failed
    failures: tuple[Attempt, ...] = ()  # if failed: the candidates that were tried
