"""The rows of a report, and what the terminal, the JSON and the page all say of them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from warpwave.core import Problem
from warpwave.formats.shapes.reader import InputTime
from warpwave.results.result import Attempt, Result
from warpwave.tuning.outcome import Outcome


@dataclass(frozen=True)
class Row:
    problem: Problem
    status: str
    device: str | None = None  # its name, such as "cuda:0"
    result: Result | None = None
    reason: str | None = None
    failures: tuple[Attempt, ...] = ()  # of a row without a result
    input_times: tuple[InputTime, ...] = ()

    @classmethod
    def of(cls, outcome: Outcome, input_times: tuple[InputTime, ...] = ()) -> "Row":
        return cls(
            *(outcome.problem, outcome.status, outcome.device, outcome.result),
            *(outcome.reason, outcome.failures, input_times),
        )

    @property
    def disturbance(self) -> str | None:
        return self.result.disturbance if self.result else None

    @property
    def speedup(self) -> float | None:
        """None if the times are unstable, so that no mean or chart has it."""
        return self.result.speedup if self.result and not self.disturbance else None

    @property
    def runners_up(self) -> list[Attempt]:
        """With their times from the search, which are rougher than the winner's."""
        if not self.result:
            return []
        winner = self.result.variant
        timed = (a for a in self.result.attempts if a.us and not a.failure and a.variant != winner)
        return sorted(timed, key=lambda attempt: attempt.us or 0)

    @property
    def failed_candidates(self) -> list[Attempt]:
        attempts = self.result.attempts if self.result else self.failures
        return [attempt for attempt in attempts if attempt.failure]


@dataclass(frozen=True)
class Comparison:
    """Our own kernels against one baseline on one model of device. The fields are JSON keys."""

    hardware: str
    peer: str
    rows: int
    geometric_mean: float
    worst: float
    best: float


def comparisons(rows: Iterable[Row]) -> list[Comparison]:
    speedups = defaultdict(list)
    for row in rows:
        if row.result and row.result.baseline and row.speedup:
            speedups[row.result.device, row.result.baseline.label].append(row.speedup)
    return [
        Comparison(*key, len(ratios), statistics.geometric_mean(ratios), min(ratios), max(ratios))
        for key, ratios in speedups.items()
    ]


def status_counts(statuses: Iterable[str]) -> str:
    """Such as "3 rows: 2 tuned, 1 failed"."""
    counts = Counter(statuses)
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return counted(counts.total(), "row") + (f": {parts}" if parts else "")


def unstable_remark(disturbances: Iterable[str | None]) -> str | None:
    """What to say of the rows whose times are unstable, if there are any."""
    causes = Counter(filter(None, disturbances))
    if not causes:
        return None
    return (
        f"Unstable times in {counted(causes.total(), 'row')}, as {' or '.join(causes)}."
        " Speed-ups and means leave those out. Run this again on an idle machine."
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def significant_fields(problems: Sequence[Problem]) -> list[str]:
    """The fields worth a column: the sizes, and any that differs from its default somewhere."""
    names: dict[str, None] = {"op": None} if len({p.op for p in problems}) > 1 else {}
    for problem in problems:
        names |= dict.fromkeys(pair.partition("=")[0] for pair in str(problem).split(","))
    return list(names)


def field_cells(problem: Problem, names: Sequence[str]) -> list[str]:
    fields = problem.fields()
    return ["" if fields.get(name) is None else str(fields[name]) for name in names]


def hardware_name(device_key: str) -> str:
    """A `Target.key` in words. Any other text stays as it is."""
    parts = device_key.split("/")
    if len(parts) < 4:
        return device_key
    api, arch, *name, count = parts
    noun = "SMs" if api == "cuda" else "threads" if arch.startswith("cpu") else "CUs"
    return f"{'/'.join(name)} ({arch}, {count} {noun})"


def format_us(us: float | None) -> str:
    if us is None:
        return ""
    return f"{us:,.2f}" if us < 100 else f"{us:,.1f}" if us < 1000 else f"{us:,.0f}"


def format_ratio(ratio: float | None, disturbance: str | None = None) -> str:
    return "" if ratio is None else "unstable" if disturbance else f"{ratio:.2f}×"
