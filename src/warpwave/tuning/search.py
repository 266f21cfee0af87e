"""The search for one row's fastest variant: shortlist, climb, final, and a fresh timing."""

import contextlib
import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpwave.arrays import get_library
from warpwave.backends import Device
from warpwave.core import Kernel, Vendor
from warpwave.ops.common.thread_pools import threads_of, with_threads
from warpwave.results.lookup import variant_fingerprint
from warpwave.results.result import Attempt, BaselineTiming, Result
from warpwave.tuning.job import DEFAULT_LIBRARY, HOST_SECONDS, VENDOR, Code, Job, Step
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.trials import AnyVariant, Candidate, CandidateFailed, Trials
from warpwave.verify.routines import (
    Timer,
    default_vendor,
    equal_threads,
    median_times,
    round_robin,
    strict_baseline,
    vendor_baseline,
)
from warpwave.verify.stability import LoadMonitor, Times, stable_times


@dataclass(frozen=True)
class Effort:
    """The search's knobs. A ratio is to the best time, or the best estimate, so far."""

    seeds: int = 5  # what serves now, and winners of similar problems
    shortlist: int = 24  # variants taken by their estimate,
    per_code: int = 3  # at most this many of them with the same kernels,
    per_family: int = 2  # and at least this many from each family
    hopeless: float = 4.0  # the ratio of estimates past which a variant is not tried
    short_us: float = 600  # one replay of a short timing,
    short_calls: int = 24  # and the most calls in it
    replays: int = 3
    loser: float = 1.2  # the ratio past which one replay is enough
    close: float = 1.08  # the ratio within which a variant is climbed from, or is a finalist
    tie: float = 1.03  # the ratio within which the time without overlap counts as well
    gain: float = 1.01  # what counts as a step up
    patience: int = 3  # climbs in a row without one
    most_trials: int = 72
    finalists: int = 5
    long_us: float = 2000  # one replay of the final and of the fresh timing,
    long_calls: int = 128  # and the most calls in it, unless the rotation is longer
    rounds: int = 5
    turns_seconds: float = 0.2  # slow rows get fewer rounds
    budget_share: float = 0.6  # of a budget for finding the finalists; the rest times them
    runners_up: int = 4


GPU_EFFORT = Effort()
# A CPU's timings are noisier, and are not replayed from a graph.
CPU_EFFORT = replace(
    GPU_EFFORT,
    short_us=3000,
    loser=1.6,
    close=1.25,
    tie=1,
    finalists=3,
    long_us=10_000,
    turns_seconds=3,
)


def effort_for(device: Device) -> Effort:
    return CPU_EFFORT if device.target.is_cpu else GPU_EFFORT


class Search:
    def __init__(self, job: Job, device: Device, announce: Callable[[Step], object]) -> None:
        self._job, self._device, self._target = job, device, device.target
        self._effort = effort_for(device)
        self._trials = Trials(job, device, announce)
        self._vendor = self._import_vendor()
        self._started = time.monotonic()
        self._candidates = job.op.candidates(job.problem, device.target)
        self._times: dict[AnyVariant, float] = {}
        self._short_calls = 0
        self._ranked_in_vain = False

    def run(self) -> Outcome:
        outcome = self._search()
        spent = time.monotonic() - self._started
        # The disturbance has passed, but the candidates were ranked during it.
        if self._ranked_in_vain and self._seconds_left(self._effort.budget_share) > spent:
            self._times.clear()
            return self._search()
        return outcome

    def _search(self) -> Outcome:
        problem, device, watch = self._job.problem, self._device.name, LoadMonitor(self._target)
        # Each turn of this loop puts at least one candidate out.
        while self._standing() or self._screen_shortlist():
            with contextlib.suppress(CandidateFailed):
                self._climb()
                return Outcome(problem, "tuned", device, self._conclude(watch))
        failures = self._failures()
        reason = f"no kernel can run it on {device}"
        if failures:
            reason = f"every candidate failed; {failures[0].variant}: {failures[0].failure}"
        return Outcome(problem, "failed", device, reason=reason, failures=failures)

    def _import_vendor(self) -> Vendor[Any] | None:
        job, trials = self._job, self._trials
        if VENDOR in trials.failures:
            return None
        with contextlib.suppress(CandidateFailed), trials.blamed(Step(HOST_SECONDS, VENDOR)):
            is_default = job.library == DEFAULT_LIBRARY
            vendor = (
                default_vendor(job.op, self._device) if is_default else job.op.vendor(job.library)
            )
            if vendor:
                get_library(vendor.library)
            return vendor
        return None

    def _screen_shortlist(self) -> bool:
        """Goes down the candidates until one stands. False if none does."""
        while not self._standing():
            seeds, ranked = self._untried(self._job.seeds), self._untried(self._candidates)
            if not (seeds or ranked):
                return False
            limit = self._effort.hopeless * min(map(self._estimate, seeds + ranked[:1]))
            seeds = [seed for seed in seeds if self._estimate(seed) <= limit]
            untuned = [variant for variant in self._job.untuned if self._estimate(variant) <= limit]
            self._screen(seeds[: self._effort.seeds] + self._shortlist(ranked, limit) + untuned)
        return True

    def _shortlist(self, ranked: Sequence[AnyVariant], limit: float) -> list[AnyVariant]:
        """The cost model is best at ranking the variants of one kernel, so take a few of many."""
        effort = self._effort
        codes: Counter[Code] = Counter()
        families: Counter[str] = Counter()
        chosen: list[AnyVariant] = []
        for variant in ranked:
            if self._estimate(variant) > limit:
                break
            is_due = families[variant.family] < effort.per_family
            if is_due or len(chosen) < effort.shortlist:
                code = self._trials.code(variant)
                if is_due or codes[code] < effort.per_code:
                    chosen.append(variant)
                    codes[code] += 1
                    families[variant.family] += 1
        return chosen

    def _climb(self) -> None:
        """Tries the neighbours of the best variant whose neighbours have not been tried."""
        effort, problem = self._effort, self._job.problem
        climbed: set[AnyVariant] = set()
        fruitless = 0
        while fruitless < effort.patience and not self._is_spent():
            leaders = self._leaders()
            start = next((variant for variant in leaders if variant not in climbed), None)
            if start is None:
                return
            climbed.add(start)
            limit = effort.hopeless * self._estimate(leaders[0])
            fitting = [v for v in start.neighbours() if self._job.op.fits(v, problem, self._target)]
            self._screen(
                sorted((v for v in fitting if self._estimate(v) <= limit), key=self._estimate)
            )
            gained = self._best_us() * effort.gain < self._times[leaders[0]]
            fruitless = 0 if gained else fruitless + 1

    def _screen(self, queue: Sequence[AnyVariant]) -> None:
        queue = self._untried(queue)
        for position, variant in enumerate(queue):
            if self._is_spent():
                return
            with contextlib.suppress(CandidateFailed):
                likely = self._likely_kernels(queue[position:])
                self._times[variant] = self._short_timing(self._trials.enter(variant, likely))

    def _short_timing(self, candidate: Candidate) -> float:
        effort = self._effort
        if not self._short_calls:  # the same for all, since a replay has a cost of its own
            us = self._trials.timer(candidate, 1)()
            self._short_calls = _clamp(effort.short_us / us, effort.short_calls)
        timer = self._trials.timer(candidate, self._short_calls)
        us = timer()
        if us < effort.loser * self._best_us() and not self._is_spent():
            for _ in range(effort.replays - 1):
                us = min(us, timer())
        return us

    def _likely_kernels(self, queue: Sequence[AnyVariant]) -> Iterator[Kernel]:
        for variant in queue:
            yield from self._trials.code(variant)
        if self._job.budget is not None:
            return
        op, target = self._job.op, self._target
        for problem in (self._job.problem, *self._job.upcoming):
            with contextlib.suppress(Exception):  # that row will report it
                tensors, ranked = op.operands(problem), op.candidates(problem, target)
                limit = self._effort.hopeless * self._job.op.estimate(ranked[0], problem, target)
                for variant in ranked[: 4 * self._effort.shortlist]:
                    if self._job.op.estimate(variant, problem, target) <= limit:
                        yield from op.plan(variant, problem, tensors, target).kernels

    def _conclude(self, watch: LoadMonitor) -> Result:
        effort, trials, problem = self._effort, self._trials, self._job.problem
        others = self._family_leaders(self._standing(), effort.close)
        finalists = list(dict.fromkeys(self._leaders() + others))
        finalists = finalists[: 1 if self._seconds_left() <= 0 else None]
        us = self._best_us()
        calls = _clamp(effort.long_us / us, max(effort.long_calls, trials.harness.copies))
        # A second check, since a race may pass one.
        candidates = {variant: trials.enter(variant) for variant in finalists}
        timers = {v: trials.timer(candidate, calls) for v, candidate in candidates.items()}
        if len(finalists) > 1:
            times = self._in_turns(list(timers.values()), calls * us)
            self._times.update(zip(finalists, times, strict=True))
        winner = self._winner(candidates, calls)
        in_ranking = watch.disturbance()
        # The time that won is biased low, so the one to report is taken afresh.
        with equal_threads(self._vendor, self._target):
            times_afresh, baseline = self._against_vendor(timers[winner], calls)
        own_us, disturbance = times_afresh.medians[0], times_afresh.disturbance
        self._ranked_in_vain = bool(in_ranking and not disturbance)
        others = [variant for variant in self._standing() if variant != winner]
        runners_up = [Attempt(v.name, self._times[v]) for v in others[: effort.runners_up]]
        untuned = [Attempt(v.name, self._times[v]) for v in others if v in self._job.untuned]
        fingerprint = variant_fingerprint(winner, problem, self._target)
        return Result(
            *(
                self._target.key,
                problem,
                winner.name,
                own_us,
                fingerprint,
                candidates[winner].error,
            ),
            *(
                baseline,
                (*runners_up, *self._failures()),
                tuple(untuned),
                disturbance or in_ranking,
            ),
        )

    def _winner(self, candidates: dict[AnyVariant, Candidate], calls: int) -> AnyVariant:
        """In a model few launches overlap, and families that tie here can be a tenth apart."""
        trials = self._trials
        tied = self._family_leaders(candidates, self._effort.tie)
        if len(tied) == 1:
            return tied[0]
        apart = [trials.timer(trials.without_pdl(v, candidates[v]), calls) for v in tied]
        times = dict(zip(tied, self._in_turns(apart, calls * self._best_us()), strict=True))
        return min(tied, key=lambda variant: self._times[variant] + times[variant])

    def _against_vendor(self, ours: Timer, calls: int) -> tuple[Times, BaselineTiming | None]:
        trials, vendor, replay_us = self._trials, self._vendor, calls * self._best_us()
        if vendor is None or VENDOR in trials.failures:
            return self._stable_times([ours], replay_us), None
        harness, call_seconds = trials.harness, 10 * trials.worst_case_seconds + 1
        with trials.blamed(Step(HOST_SECONDS + call_seconds, VENDOR)):
            routine = vendor_baseline(harness, vendor)
            passed, settings = routine.check().failure is None, vendor.settings()
            peers = [peer for peer in (routine, strict_baseline(harness, vendor)) if peer]
        timers = [trials.timer(Candidate(VENDOR, p, call_seconds), calls) for p in peers]
        times = self._stable_times([ours, *timers], replay_us)
        own_us, us, *strict_us = times.medians
        label, peer_us = vendor.label(self._target), next(iter(strict_us), None)
        baseline = BaselineTiming(vendor.library, label, us, passed, settings, peer_us)
        may_win = passed and self._job.op.vendor_may_serve and not times.disturbance
        if may_win and us < own_us and self._target.is_cpu:
            baseline = replace(baseline, threads=self._fewest_threads(baseline, timers[0], own_us))
        return times, baseline

    def _fewest_threads(
        self, baseline: BaselineTiming, routine: Timer, own_us: float
    ) -> int | None:
        """With which the vendor still wins, since a caller may allow it fewer than our kernels."""
        threads, us = threads_of(baseline.library), baseline.us
        while threads and (fewer := threads // 2):
            us *= threads / fewer  # the most that it can lose
            if us >= own_us and self._seconds_left() > 0:
                with with_threads(baseline.library, fewer):
                    (us,) = median_times([routine], 1)
            if us >= own_us:
                break
            threads = fewer
        return threads

    def _in_turns(self, timers: Sequence[Timer], replay_us: float) -> list[float]:
        return median_times(timers, self._rounds(replay_us * len(timers)))

    def _stable_times(self, timers: Sequence[Timer], replay_us: float) -> Times:
        rounds = self._rounds(replay_us * len(timers))
        take = functools.partial(round_robin, timers, rounds)
        return stable_times(take, self._target, self._seconds_left())

    def _rounds(self, round_us: float) -> int:
        seconds = min(self._effort.turns_seconds, self._seconds_left() / 2)
        return _clamp(1e6 * seconds / round_us, self._effort.rounds)

    def _standing(self) -> list[AnyVariant]:
        """The variants that have a time and no failure, fastest first."""
        if failures := self._trials.failures:
            self._times = {v: us for v, us in self._times.items() if v.name not in failures}
        return sorted(self._times, key=self._times.__getitem__)

    def _leaders(self) -> list[AnyVariant]:
        limit = self._effort.close * self._best_us()
        return [v for v in self._standing()[: self._effort.finalists] if self._times[v] <= limit]

    def _family_leaders(self, variants: Iterable[AnyVariant], ratio: float) -> list[AnyVariant]:
        """The fastest of each family that comes within that ratio of the fastest of all."""
        ranked = sorted(variants, key=self._times.__getitem__)
        close = [v for v in ranked if self._times[v] <= ratio * self._times[ranked[0]]]
        leaders = {variant.family: variant for variant in reversed(close)}
        return [variant for variant in close if variant is leaders[variant.family]]

    def _best_us(self) -> float:
        return min(self._times.values(), default=math.inf)

    def _untried(self, variants: Sequence[AnyVariant]) -> list[AnyVariant]:
        failures = self._trials.failures
        fresh = (v for v in dict.fromkeys(variants) if v not in self._times)
        return [variant for variant in fresh if not (failures and variant.name in failures)]

    def _estimate(self, variant: AnyVariant) -> float:
        return self._job.op.estimate(variant, self._job.problem, self._target)

    def _seconds_left(self, share: float = 1) -> float:
        budget = self._job.budget
        return math.inf if budget is None else self._started + share * budget - time.monotonic()

    def _is_spent(self) -> bool:
        """Never before one candidate stands."""
        out_of_time = bool(self._times) and self._seconds_left(self._effort.budget_share) <= 0
        return out_of_time or len(self._times) >= self._effort.most_trials

    def _failures(self) -> tuple[Attempt, ...]:
        return tuple(Attempt(name, None, cause) for name, cause in self._trials.failures.items())


def _clamp(count: float, most: int) -> int:
    return int(max(1, min(count, most)))
