"""The problem of `life`, and its rule."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from warpwave.core import Problem
from warpwave.core.arguments import is_whole
from warpwave.core.problem import field, parse_size

NEIGHBOURS = 26


def neighbour_counts(name: str, counts: Any) -> tuple[int, ...]:
    """Validates half of a call's rule."""
    listed: list[Any] = list(counts) if isinstance(counts, Iterable) else [None]
    if not all(map(is_whole, listed)):
        raise TypeError(f"{name}={counts!r}: expected counts of neighbours, such as (5, 6, 7)")
    ordered = sorted(set(map(operator.index, listed)))
    if ordered and not 0 <= ordered[0] <= ordered[-1] <= NEIGHBOURS:
        raise ValueError(f"{name}={counts!r}: a cell has from 0 to {NEIGHBOURS} neighbours")
    return tuple(ordered)


def rule_text(counts: Iterable[int]) -> str:
    """As a field holds it: 5x6x7, which no spreadsheet takes for a number or a date."""
    return "x".join(map(str, sorted(set(counts)))) or "none"


def parse_counts(value: object) -> list[int]:
    """From 5,6,7 or 5x6x7 or 5-7. "none" is no count."""
    text, counts = str(value).strip().lower(), list[int]()
    for part in re.findall(r"[^x,;\s]+", "" if text == "none" else text):
        match = re.fullmatch(r"(\d\d?)(?:\.0|-(\d\d?))?", part, re.ASCII)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= NEIGHBOURS:
            raise ValueError(
                f"expected counts from 0 to {NEIGHBOURS}, such as 5,6,7 or 5x6x7, or none"
            )
        counts += range(int(match[1]), int(match[2] or match[1]) + 1)
    return counts


def _parse_rule(value: object) -> str:
    return rule_text(parse_counts(value))


@dataclass(frozen=True)
class LifeProblem(Problem):
    op: ClassVar[str] = "life"

    depth: int = field(parse_size)
    height: int = field(parse_size)
    width: int = field(parse_size)
    steps: int = field(parse_size, 1)
    birth: str = field(_parse_rule, "6")
    survive: str = field(_parse_rule, "5x6x7")

    @property
    def is_empty(self) -> bool:
        return not self.cells * self.steps

    @property
    def sides(self) -> tuple[int, int, int]:
        return self.depth, self.height, self.width

    @property
    def cells(self) -> int:
        return math.prod(self.sides)

    @property
    def rule(self) -> tuple[list[int], list[int]]:
        return parse_counts(self.birth), parse_counts(self.survive)
