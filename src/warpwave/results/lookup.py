"""Which variant serves a problem: tuned, else shipped, else the nearest, else the default.

Tuning one problem must never slow another. So a problem's untuned choice, which the shipped tables
and the cost model make, gives way to a similar problem's winner only where that is the faster.
An upgrade must not slow a tuned problem either, so its result outlives the kernel's source.
"""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from warpwave.compile.sources import fingerprint
from warpwave.core import Problem, Target, Variant
from warpwave.errors import StoreError
from warpwave.ops import AnyOp, get_op
from warpwave.results.result import BaselineTiming, Result, Winner
from warpwave.results.shipped import shipped_by_key
from warpwave.results.store import stored_by_key

Source = Literal["tuned", "shipped", "nearest", "default"]

# `Op.distance` is below this between problems of equal sizes.
_SAME_SIZES = 0.02
# How many octaves of size the cost model may extrapolate a measured speed-up over.
_MAX_DISTANCE = 1 + _SAME_SIZES
# No shipped winner is estimated at this many times its problem's default. Past it, trust the model.
_MODEL_ERROR = 1.5
# The usual error of the models that are fitted for CUDA. A winner of other sizes gets no more.
_FITTED_ERROR = 1.03
# For another length of the same weight it gets this, since it also spares a compilation.
_OTHER_LENGTH = 1.06


@dataclass(frozen=True)
class Choice:
    variant: Variant[Any]  # the best of our own
    source: Source
    faster_baseline: BaselineTiming | None = None


# Ranking a bucket's kernels takes as long as all the rest of a first call.
_by_bucket: dict[Hashable, Choice] = {}
_MAX_BUCKETS = 4096


def variant_fingerprint(variant: Variant[Any], problem: Problem, target: Target) -> str:
    op = get_op(problem.op)
    return fingerprint(op.plan(variant, problem, op.operands(problem), target).kernels)


def current_result(problem: Problem, target: Target) -> Result | None:
    """The user's result, if it was made on this very device with today's kernel source."""
    stored = stored_by_key(problem, target)
    return next((r for r in stored if r.problem == problem and is_current(r, target)), None)


def is_current(result: Result, target: Target) -> bool:
    """Whether it was measured on this model of device, and with today's source of its winner."""
    return result.device == target.key and has_current_source(result, target)


def has_current_source(result: Result, target: Target) -> bool:
    problem = result.problem
    variant = get_op(problem.op).variant(result.variant, problem, target)
    return bool(variant and variant_fingerprint(variant, problem, target) == result.fingerprint)


class Lookup:
    """Reads the tables once, and then answers for every problem with the same lookup key."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self._op: AnyOp = get_op(problem.op)
        self._target = target
        self._shipped = shipped_by_key(problem, target)
        try:
            self._stored = stored_by_key(problem, target)
        except StoreError as error:
            warnings.warn(f"{error}. Going on without its results.", stacklevel=1)
            self._stored = []

    @property
    def known_problems(self) -> list[Problem]:
        return [winner.problem for winner in (*self._stored, *self._shipped)]

    def choose(self, problem: Problem) -> Choice:
        own = [result for result in self._stored if result.problem == problem]
        local = next((result for result in own if result.device == self._target.key), None)
        # A change in our kernels' source takes nothing from the vendor's time or its check.
        baseline = local.baseline if local and local.vendor_wins else None
        if local and is_current(local, self._target) and (variant := self._legal(local, problem)):
            return Choice(variant, "tuned", baseline)
        untuned = self.untuned(problem)
        if self._op.bucket(problem).is_empty:
            return untuned
        near = self._stale_winner(local, untuned) if local else None
        if not near and untuned.source != "shipped":
            near = self._other_models_winner(own, untuned) or self._similar_winner(problem, untuned)
        if near:
            return Choice(near, "nearest", baseline)
        return Choice(untuned.variant, untuned.source, baseline)

    def untuned(self, problem: Problem) -> Choice:
        """What would serve if the user had no results."""
        op, target = self._op, self._target
        for winner in self._shipped:
            exact = winner.problem == problem and winner.device == target.key
            if exact and (variant := self._legal(winner, problem)):
                return Choice(variant, "shipped")
        # Going by the bucket keeps the kernels of one weight few, and lets `prepare` list them.
        key = op.bucket(problem), target, tuple(self._shipped)
        if (choice := _by_bucket.get(key)) is None:
            if len(_by_bucket) >= _MAX_BUCKETS:
                _by_bucket.clear()
            choice = _by_bucket[key] = self._for_bucket(key[0])
        return choice

    def _for_bucket(self, bucket: Problem) -> Choice:
        default = self._op.default(bucket, self._target)
        has_own_sizes = any(self._is_same_size(bucket, one.problem) for one in self._shipped)
        limit = _OTHER_LENGTH if self._op.length_field else _FITTED_ERROR
        if has_own_sizes or self._target.api != "cuda":
            limit = _MODEL_ERROR
        for variant in () if bucket.is_empty else self._ranked(self._shipped, bucket):
            if self._estimated_ratio(variant, default, bucket) <= limit:
                return Choice(variant, "nearest")
        return Choice(default, "default")

    def nearest(self, problem: Problem) -> list[Variant[Any]]:
        """The legal winners of similar problems, for a search to time. The best guess first."""
        return self._ranked((*self._stored, *self._shipped), problem)

    def _ranked(self, winners: Iterable[Winner], problem: Problem) -> list[Variant[Any]]:
        ranked = []
        for winner in winners:
            distance = self._op.distance(problem, winner.problem, self._target)
            if distance is not None and (variant := self._legal(winner, problem)):
                # A winner for other sizes may leave its tiles half empty here: the estimate knows.
                estimate = self._op.estimate(variant, problem, self._target)
                cost = estimate if distance >= _SAME_SIZES else 0
                ranked.append(((cost, distance, winner.device != self._target.key), variant))
        return list(dict.fromkeys(variant for _, variant in sorted(ranked, key=lambda r: r[0])))

    def _is_same_size(self, problem: Problem, other: Problem) -> bool:
        distance = None if problem.is_empty else self._op.distance(problem, other, self._target)
        return distance is not None and distance < _SAME_SIZES

    def _stale_winner(self, result: Result, untuned: Choice) -> Variant[Any] | None:
        """This very problem's winner on this model of device, tuned with an older source."""
        variant, shipped = self._legal(result, result.problem), untuned.variant
        if not variant or untuned.source != "shipped":
            return variant
        if variant == shipped or result.disturbance:
            return None
        # A release may ship a far better kernel, which that search never saw.
        ratio = self._estimated_ratio(variant, shipped, result.problem)
        return variant if result.time_of(shipped.name) or ratio <= _MODEL_ERROR else None

    def _other_models_winner(self, own: Iterable[Result], untuned: Choice) -> Variant[Any] | None:
        """This very problem's winner on another model of device, unless it is plainly slow here."""
        for result in own:
            if not (variant := self._legal(result, result.problem)):
                continue
            if self._estimated_ratio(variant, untuned.variant, result.problem) <= _MODEL_ERROR:
                return variant
        return None

    def _similar_winner(self, problem: Problem, untuned: Choice) -> Variant[Any] | None:
        """The one that is fastest relative to the untuned choice. A measured one comes first.

        It is that choice itself where a search timed it, and its winner is no faster at this size.
        """
        op, bucket, other = self._op, self._op.bucket(problem), untuned.variant
        ratios, ends, timed = [], op.bucket_ends(problem), []
        for result in self._stored:
            distance = op.distance(bucket, result.problem, self._target)
            if (
                distance is None
                or distance > _MAX_DISTANCE
                or not op.is_similar(bucket, result.problem)
            ):
                continue
            timed += [result] if result.time_of(other.name) else []
            if not (variant := self._legal(result, bucket)):
                continue
            ratio = max(self._estimated_ratio(variant, other, end) for end in ends)
            correction = self._correction(result, variant, other)
            # Without a timing of the two, the cost model may overrule only itself.
            may_guess = untuned.source == "default" and not result.disturbance
            if correction or may_guess or variant == other:
                ratios.append(((not correction, ratio * (correction or 1), distance), variant))
        faster = [(rank, variant) for rank, variant in ratios if rank[1] <= 1]
        if faster:
            return min(faster, key=lambda entry: entry[0])[1]
        return other if any(map(self._times_hold, timed)) else None

    def _correction(
        self, result: Result, winner: Variant[Any], other: Variant[Any]
    ) -> float | None:
        """The measured ratio of their times over the estimated one, if that timing still holds."""
        us = result.time_of(other.name)
        if not (us and self._op.variant(other.name, result.problem, self._target)):
            return None
        if not self._times_hold(result):
            return None
        # The winner won the search, whatever its fresh timing says.
        return min(result.own_us / us, 1) / self._estimated_ratio(winner, other, result.problem)

    def _times_hold(self, result: Result) -> bool:
        return not result.disturbance and is_current(result, self._target)

    def _estimated_ratio(self, one: Variant[Any], other: Variant[Any], problem: Problem) -> float:
        op, target = self._op, self._target
        return op.estimate(one, problem, target) / op.estimate(other, problem, target)

    def _legal(self, winner: Winner, problem: Problem) -> Variant[Any] | None:
        return self._op.variant(winner.variant, problem, self._target)
