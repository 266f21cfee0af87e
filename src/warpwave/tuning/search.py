"""The search for one row's fastest variant: a shortlist, hill climbing, and a final."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from warpwave.backends import Device
from warpwave.core import Kernel
from warpwave.results.lookup import variant_fingerprint
from warpwave.results.result import Attempt, Result
from warpwave.tuning.baseline import Baseline
from warpwave.tuning.budget import Budget, clamped
from warpwave.tuning.config import config_for
from warpwave.tuning.job import Code, Job, Step
from warpwave.tuning.outcome import Outcome
from warpwave.tuning.trials import AnyVariant, Candidate, CandidateFailed, Trials
from warpwave.tuning.twins import Twins
from warpwave.verify.neighbours import has_neighbours
from warpwave.verify.routines import Timer, median_times
from warpwave.verify.stability import LoadMonitor


class Search:
    def __init__(self, job: Job, device: Device, announce: Callable[[Step], object]) -> None:
        self._job, self._device, self._target = job, device, device.target
        self._config = config_for(device.target)
        self._trials = Trials(job, device, announce)
        self._twins = Twins(job, device.target, self._trials)
        self._estimate = self._twins.estimate
        self._baseline = Baseline(job, device, self._trials)
        self._budget = Budget(job.budget, self._config)
        self._candidates = job.op.candidates(job.problem, device.target)
        self._times: dict[AnyVariant, float] = {}
        self._originals: dict[AnyVariant, AnyVariant] = {}  # a timed twin with the same plan
        self._short_calls = 0
        self._is_ranking_suspect = False

    def run(self) -> Outcome:
        outcome, budget = self._search(), self._budget
        has_time = budget.seconds_left(self._config.budget_share) > budget.seconds_spent()
        # The disturbance has passed, but the candidates were ranked during it.
        if self._is_ranking_suspect and has_time:
            self._times.clear()
            self._originals.clear()
            return self._search()
        return outcome

    def _search(self) -> Outcome:
        problem, device, monitor = self._job.problem, self._device.name, LoadMonitor(self._target)
        # Each further pass of this loop follows the failure of at least one candidate.
        while self._ranking() or self._screen_shortlist():
            with contextlib.suppress(CandidateFailed):
                self._climb()
                return Outcome(problem, "tuned", device, self._conclude(monitor))
        failures = self._failures()
        reason = f"no kernel can run it on {device}"
        if failures:
            reason = f"every candidate failed; {failures[0].variant}: {failures[0].failure}"
        return Outcome(problem, "failed", device, reason=reason, failures=failures)

    def _screen_shortlist(self) -> bool:
        """Goes down the candidates until one passes the check. False if none does."""
        while not self._ranking():
            seeds, ranked = self._untried(self._job.seeds), self._untried(self._candidates)
            if not (seeds or ranked):
                return False
            limit = self._config.prune_ratio * min(map(self._estimate, seeds + ranked[:1]))
            seeds = [seed for seed in seeds if self._estimate(seed) <= limit]
            untuned = [variant for variant in self._job.untuned if self._estimate(variant) <= limit]
            self._screen(seeds[: self._config.seeds] + untuned + self._shortlist(ranked, limit))
        return True

    def _shortlist(self, ranked: Sequence[AnyVariant], limit: float) -> list[AnyVariant]:
        """The cost model is best at ranking the variants of one kernel, so take a few of many."""
        config = self._config
        codes: Counter[Code] = Counter()
        families: Counter[str] = Counter()
        chosen: list[AnyVariant] = []
        for variant in ranked:
            if self._estimate(variant) > limit:
                break
            is_due = families[variant.family] < config.per_family
            if is_due or len(chosen) < config.shortlist:
                code = self._trials.code(variant)
                if is_due or codes[code] < config.per_code:
                    chosen.append(variant)
                    codes[code] += 1
                    families[variant.family] += 1
        return chosen

    def _climb(self) -> None:
        """Tries the neighbours of the best variant whose neighbours have not been tried."""
        config, problem = self._config, self._job.problem
        climbed: set[AnyVariant] = set()
        stalled = 0
        while stalled < config.patience and not self._is_exhausted():
            leaders = self._leaders()
            start = next((variant for variant in leaders if variant not in climbed), None)
            if start is None:
                return
            climbed.add(start)
            limit = config.prune_ratio * self._estimate(leaders[0])
            fitting = [v for v in start.neighbours() if self._job.op.fits(v, problem, self._target)]
            # Other settings are tried only from a leader, and not on each of its neighbours.
            eldest = self._twins.eldest
            tried = set(map(eldest, self._times)) - {eldest(start)}
            steps = [variant for variant in fitting if eldest(variant) not in tried]
            self._screen(
                sorted((v for v in steps if self._estimate(v) <= limit), key=self._estimate)
            )
            gained = self._best_us() * config.gain_ratio < self._times[leaders[0]]
            stalled = 0 if gained else stalled + 1

    def _screen(self, queue: Sequence[AnyVariant]) -> None:
        queue = self._untried(queue)
        for position, variant in enumerate(queue):
            if self._is_exhausted():
                return
            twins, plan = self._twins.of(variant, self._times), self._trials.plan
            if same := [twin for twin in twins if plan(twin) == plan(variant)]:
                self._originals[variant] = same[0]
                continue
            with contextlib.suppress(CandidateFailed):
                likely = self._likely_kernels(queue[position:])
                self._times[variant] = self._short_timing(self._trials.prepare(variant, likely))

    def _short_timing(self, candidate: Candidate) -> float:
        config = self._config
        if not self._short_calls:  # the same for all, since a replay has a cost of its own
            us = self._trials.timer(candidate, 1)()
            self._short_calls = clamped(config.short_us / us, config.short_calls)
        timer = self._trials.timer(candidate, self._short_calls)
        us = timer()
        for ratio in (config.single_replay_ratio, config.finalist_ratio):
            if us < ratio * self._best_us() and not self._is_exhausted():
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
                limit = self._config.prune_ratio * op.estimate(ranked[0], problem, target)
                for variant in ranked[: 4 * self._config.shortlist]:
                    if op.estimate(variant, problem, target) <= limit:
                        yield from op.plan(variant, problem, tensors, target).kernels

    def _conclude(self, monitor: LoadMonitor) -> Result:
        config, trials, problem = self._config, self._trials, self._job.problem
        others = self._family_leaders(self._ranking(), config.finalist_ratio)
        finalists = list(dict.fromkeys(self._leaders() + others))
        finalists = finalists[: 1 if self._budget.seconds_left() <= 0 else None]
        us = self._best_us()
        calls = clamped(config.long_us / us, max(config.long_calls, trials.harness.copies))
        # A second check, since a race may pass one.
        candidates = {variant: trials.prepare(variant) for variant in finalists}
        timers = {v: trials.timer(candidate, calls) for v, candidate in candidates.items()}
        if len(finalists) > config.last_finalists:
            self._race(timers, calls * us, config.heat_rounds)
            fastest = sorted(finalists, key=self._times.__getitem__)[: config.last_finalists]
            finalists = list(dict.fromkeys(fastest + self._tied(finalists)))
        if len(finalists) > 1:
            self._race({v: timers[v] for v in finalists}, calls * us, config.rounds)
        winner = self._winner({v: candidates[v] for v in finalists}, calls)
        in_ranking = monitor.disturbance()
        # The time that won is biased low, so the one to report is measured again.
        reported, baseline = self._baseline.time_against(
            timers[winner], calls, calls * self._best_us(), self._budget
        )
        self._is_ranking_suspect = bool(in_ranking and not reported.disturbance)
        others = [variant for variant in self._ranking() if variant != winner]
        runners_up = [Attempt(v.name, self._times[v]) for v in others[: config.runners_up]]
        timed_as = {v: self._originals.get(v, v) for v in self._job.untuned if v != winner}
        untuned = [Attempt(v.name, self._times[t]) for v, t in timed_as.items() if t in self._times]
        return Result(
            device=self._target.key,
            problem=problem,
            variant=winner.name,
            own_us=reported.medians[0],
            fingerprint=variant_fingerprint(winner, problem, self._target),
            error=candidates[winner].error,
            baseline=baseline,
            attempts=(*runners_up, *self._failures()),
            untuned=tuple(untuned),
            disturbance=reported.disturbance or in_ranking,
        )

    def _winner(self, candidates: dict[AnyVariant, Candidate], calls: int) -> AnyVariant:
        """A near tie is broken by a second way of calling, in which they may be far apart."""
        trials, tied = self._trials, self._tied(candidates)
        if len(tied) == 1:
            return tied[0]
        if has_neighbours(trials.harness):
            timers = [trials.timer(candidates[v], calls, in_a_row=True) for v in tied]
        else:
            timers = [trials.timer(trials.without_pdl(v, candidates[v]), calls) for v in tied]
        rounds = self._budget.rounds(calls * self._best_us() * len(tied))
        times = dict(zip(tied, median_times(timers, rounds), strict=True))
        return min(tied, key=lambda variant: self._times[variant] + times[variant])

    def _tied(self, variants: Iterable[AnyVariant]) -> list[AnyVariant]:
        """PDL's gain differs among families, and the gain from calls in a row among tiles too."""
        if not has_neighbours(self._trials.harness):
            return self._family_leaders(variants, self._config.tie_ratio)
        ranked = sorted(variants, key=self._times.__getitem__)
        limit = self._config.tie_ratio * self._times[ranked[0]]
        return self._twins.firsts(v for v in ranked if self._times[v] <= limit)

    def _race(self, timers: dict[AnyVariant, Timer], replay_us: float, most_rounds: int) -> None:
        rounds = min(self._budget.rounds(replay_us * len(timers)), most_rounds)
        self._times.update(zip(timers, median_times(list(timers.values()), rounds), strict=True))

    def _ranking(self) -> list[AnyVariant]:
        """The variants that have a time and no failure, fastest first."""
        if failures := self._trials.failures:
            self._times = {v: us for v, us in self._times.items() if v.name not in failures}
        return sorted(self._times, key=self._times.__getitem__)

    def _leaders(self) -> list[AnyVariant]:
        """Of those close to the best: the fastest that are not twins, and then the fastest."""
        config, ranking = self._config, self._ranking()
        limit = config.finalist_ratio * self._best_us()
        close = [variant for variant in ranking if self._times[variant] <= limit]
        distinct = self._twins.firsts(close)[: config.finalists]
        return list(dict.fromkeys(distinct + close[: config.last_finalists]))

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

    def _is_exhausted(self) -> bool:
        """Never before one candidate has passed."""
        out_of_time = (
            bool(self._times) and self._budget.seconds_left(self._config.budget_share) <= 0
        )
        return out_of_time or len(self._times) >= self._config.max_trials

    def _failures(self) -> tuple[Attempt, ...]:
        return tuple(Attempt(name, None, cause) for name, cause in self._trials.failures.items())
