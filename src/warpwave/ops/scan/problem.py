"""The problem of `scan`."""

from dataclasses import dataclass
from typing import ClassVar

from warpwave.core.problem import field, parse_choice, parse_flag
from warpwave.ops.reduce.problem import LinesProblem

SCANS = ("sum", "min", "max")


@dataclass(frozen=True)
class ScanProblem(LinesProblem):
    op: ClassVar[str] = "scan"

    reduction: str = field(parse_choice(*SCANS), "sum")
    exclusive: bool = field(parse_flag, False)
