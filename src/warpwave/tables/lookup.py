"""Which variant serves a problem: tuned, else shipped, else the nearest, else the default."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

from warpwave.errors import StoreError
from warpwave.model import Problem, Target, Variant
from warpwave.ops import AnyOp, get_op
from warpwave.tables.result import Result, Rival
from warpwave.tables.shipped import shipped_kin
from warpwave.tables.store import stored_kin
from warpwave.toolchains.sources import fingerprint

Source = Literal["tuned", "shipped", "nearest", "default"]


@dataclass(frozen=True)
class Choice:
    variant: Variant[Any]  # the best of our own
    source: Source
    faster_rival: Rival | None = None


def variant_fingerprint(variant: Variant[Any], problem: Problem, target: Target) -> str:
    op = get_op(problem.op)
    return fingerprint(op.plan(variant, problem, op.operands(problem), target).kernels)


def current_result(problem: Problem, target: Target) -> Result | None:
    """The user's result, if it was made on this very device with today's kernel source."""
    return next((r for r in stored_kin(problem, target) if _is_current(r, problem, target)), None)


class Lookup:
    """Reads the tables once, and then answers for every problem of one kin."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self._op: AnyOp = get_op(problem.op)
        self._target = target
        self._shipped = shipped_kin(problem, target)
        try:
            self._stored = stored_kin(problem, target)
        except StoreError as error:
            warnings.warn(f"{error}. Going on without its results.", stacklevel=1)
            self._stored = []

    @property
    def known_problems(self) -> list[Problem]:
        return [result.problem for result in self._stored + self._shipped]

    def choose(self, problem: Problem) -> Choice:
        op, target = self._op, self._target
        for result in self._stored:
            if _is_current(result, problem, target) and (variant := self._legal(result, problem)):
                return Choice(variant, "tuned", result.rival if result.vendor_wins else None)
        for result in self._shipped:
            exact = result.problem == problem and result.device == target.key
            if exact and (variant := self._legal(result, problem)):
                return Choice(variant, "shipped")
        # Going by the bucket keeps the kernels of one weight few, and lets `prepare` list them.
        bucket = op.bucket(problem)
        if near := self.nearest(bucket):
            return Choice(near[0], "nearest")
        return Choice(op.default(bucket, target), "default")

    def nearest(self, problem: Problem) -> list[Variant[Any]]:
        """The legal winners of like problems, the most promising first."""
        ranked = []
        for result in self._stored + self._shipped:
            distance = self._op.distance(problem, result.problem, self._target)
            if distance is not None and (variant := self._legal(result, problem)):
                # A winner for other sizes may leave its tiles half empty here: the estimate knows.
                cost = variant.estimate(problem, self._target) if distance >= 0.02 else 0
                ranked.append(((cost, distance, result.device != self._target.key), variant))
        return list(dict.fromkeys(variant for _, variant in sorted(ranked, key=lambda r: r[0])))

    def _legal(self, result: Result, problem: Problem) -> Variant[Any] | None:
        return self._op.variant(result.variant, problem, self._target)


def _is_current(result: Result, problem: Problem, target: Target) -> bool:
    if result.problem != problem or result.device != target.key:
        return False
    variant = get_op(problem.op).variant(result.variant, problem, target)
    return bool(variant and variant_fingerprint(variant, problem, target) == result.fingerprint)
