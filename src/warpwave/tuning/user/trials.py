"""The caller's side of checks and timings, and the record of what became of each configuration."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from warpwave.backends import Device
from warpwave.tuning.budget import Budget, clamped
from warpwave.tuning.config import config_for
from warpwave.tuning.job import HOST_SECONDS, Call, Fault, Remote
from warpwave.tuning.supervisor import Supervisor
from warpwave.tuning.trials import HANG_FACTOR, CandidateFailed, cause_of, hang_seconds
from warpwave.tuning.user.geometry import GeometryFunction, checked_geometry
from warpwave.tuning.user.harness import MISFIT, Candidate, Passed, Rejection, Setup, UserHarness
from warpwave.tuning.user.space import Point, Space
from warpwave.verify.stability import Times

# The emulator finds a kernel that never ends by counting its instructions.
_EMULATOR_SECONDS = 3600
# Once there is a winner, an untimed one's hang may overrun the budget by this share of the wait.
_LATE_HANG_SHARE = 0.2
# Drivers keep what they have loaded, so a worker is replaced after this many compilations.
_COMPILATIONS_PER_WORKER = 1000
_MAX_BAD_GEOMETRIES = 200_000  # before any launch; a mistake in `geometry` fails them all
# The check's own launch rules a configuration out if it takes this many times the best, and this
# much more for what a first launch costs.
_HOPELESS_RATIO, _FIRST_LAUNCH_US = 2.5, 1000


class UserTrials:
    def __init__(
        self,
        setup: Setup,
        space: Space,
        geometry: GeometryFunction,
        device: Device,
        supervisor: Supervisor,
        budget: Budget,
    ) -> None:
        """`geometry` takes only a configuration."""
        self.space, self.device, self.budget = space, device, budget
        self._setup, self._geometry, self._supervisor = setup, geometry, supervisor
        self._remote, self._settings = Remote(UserHarness, (setup,)), config_for(device.target)
        self.times: dict[Point, float] = {}  # of those that passed; NaN on the emulator
        self.failures: dict[Point, str] = {}
        self.signatures: Counter[str] = Counter()  # of the wrong results
        self.tried: set[Point] = set()
        self.lost_workers = 0
        self._candidates: dict[Point, Candidate | None] = {}
        self._has_candidate = False
        self._compiled: set[Point] = set()
        # For each probed memory: how many elements each configuration leaves unwritten.
        self._unwritten: dict[int, dict[Point, int]] = {}
        self._unprobed: set[int] = set()

    def candidate(self, point: Point) -> Candidate | None:
        """None if it is illegal, or if its geometry failed. Raises CandidateFailed if all do."""
        if point not in self._candidates:
            if not self.space.is_legal(point):
                return None
            self._candidates[point] = None
            try:
                if (returned := self._geometry(self.space.config(point))) is not None:
                    geometry = checked_geometry(returned, self.device.target)
                    self._candidates[point] = Candidate(self.space.options(point), geometry)
                    self._has_candidate = True
            except Exception as error:
                self.failures[point] = f"geometry: {cause_of(error)}"
                if len(self.failures) >= _MAX_BAD_GEOMETRIES and not self._has_candidate:
                    raise CandidateFailed from None
        return self._candidates[point]

    def best_us(self) -> float:
        return min(self.times.values(), default=math.inf)

    def misfits_arguments(self) -> bool:
        """Whether all that were tried have failed because their parameters do not take them."""
        causes = (self.failures.get(point, "") for point in self.tried)
        return bool(self.tried) and all(cause.startswith(MISFIT) for cause in causes)

    def compile_ahead(self, points: Sequence[Point]) -> None:
        """A failure here has no suspect. It comes again when that one is compiled alone."""
        if len(self._compiled) >= _COMPILATIONS_PER_WORKER:
            self._compiled.clear()
            self._supervisor.retire_worker()
        self._compiled.update(points)
        if len(points) > 1:
            call = Call("compile", ([self.space.options(point) for point in points],))
            self._supervisor.call(self._remote, call, HOST_SECONDS)

    def screen(self, point: Point) -> None:
        """Checks it, and times it the longer the closer it is to the best."""
        self.tried.add(point)
        try:
            us = self.check(point)
            self.times[point] = math.nan if us is None else self._short_time(point, us)
        except CandidateFailed:
            pass

    def check(self, point: Point) -> float | None:
        """Returns a rough time. Raises CandidateFailed, as the methods below do."""
        passed: Passed = self._ask(point, "check")
        self._setup.written |= passed.changed
        if passed.reference:
            self._setup.expectation = passed.reference
        for memory in set(passed.to_probe) - self._unprobed:
            self._probe(point, memory)
        return passed.us

    def calls_in(self, sample_us: float, call_us: float, most: int) -> int:
        return clamped(sample_us / max(call_us, 1e-3), most)

    def time(self, point: Point, calls: int) -> float:
        return float(self._ask(point, "time", calls, launches=calls))

    def final_time(self, point: Point, calls: int, rounds: int) -> Times:
        arguments = calls, rounds, self.budget.seconds_left()
        times: Times = self._ask(point, "final_time", *arguments, launches=3 * rounds * calls)
        return times

    def _short_time(self, point: Point, first_us: float) -> float:
        settings, best = self._settings, self.best_us()
        if first_us > _HOPELESS_RATIO * best + _FIRST_LAUNCH_US:
            return first_us
        us = self.time(point, 1)
        if (calls := self.calls_in(settings.short_us, us, settings.short_calls)) > 1:
            us = self.time(point, calls)
        for ratio in (settings.single_replay_ratio, settings.finalist_ratio):
            if us < ratio * best:
                us = min(us, self.time(point, calls))
        return us

    def _probe(self, point: Point, memory: int) -> None:
        """An element may stay unwritten, as a stencil's boundary does, only if none writes it."""
        counts = self._unwritten.setdefault(memory, {})
        try:
            count = self._ask(point, "probe", memory)
        except CandidateFailed:
            if counts:
                raise
            del self.failures[point]  # the array holds indices or locks, and poison breaks those
            self._unprobed.add(memory)
            return
        if count is None:
            return
        least = min(counts.values(), default=count)
        counts[point] = count
        label = self._setup.expectation.answers[memory][0].label
        for other in list(counts) if count < least else [point]:
            if (missed := counts[other] - min(least, count)) > 0:
                cause = f"leaves {missed:,} elements of {label} unwritten that others write"
                self._fail(other, f"wrong result: {cause}")
        if count > least:
            raise CandidateFailed

    def _ask(self, point: Point, method: str, *arguments: Any, launches: int = 1) -> Any:
        candidate = self._candidates[point]
        assert candidate
        # Once more each time, since a new worker has to.
        self._call(point, Call("compile", ([candidate.macros],)), HOST_SECONDS, "compile: ")
        call = Call(method, (candidate, *arguments))
        return self._call(point, call, self._time_limit(point, launches))

    def _call(self, point: Point, call: Call, seconds: float, stage: str = "") -> Any:
        reply = self._supervisor.call(self._remote, call, seconds)
        if isinstance(reply, Fault):
            self.lost_workers += 1
            self._fail(point, stage + reply.cause)
        elif isinstance(reply, Rejection):
            self.signatures.update([reply.signature] if reply.signature else [])
            self._fail(point, reply.cause)
            if reply.has_spread:
                self._supervisor.retire_worker()
        else:
            return reply
        raise CandidateFailed

    def _fail(self, point: Point, cause: str) -> None:
        self.times.pop(point, None)
        self.failures.setdefault(point, cause)

    def _time_limit(self, point: Point, launches: int) -> float:
        if self.device.is_emulated:
            return _EMULATOR_SECONDS
        # For the copies and comparisons around a launch, at a rate that any host reaches.
        nbytes = sum(memory.size for memory in self._setup.snapshot.memories)
        seconds, wait = launches * nbytes / 20e6, hang_seconds()
        if not self.times:
            return wait + seconds
        seconds += launches * HANG_FACTOR * self.times.get(point, self.best_us()) / 1e6
        if point in self.times:  # it has run, so a stall is likelier than a hang
            return seconds + wait
        return seconds + min(wait, max(self.budget.seconds_left(), _LATE_HANG_SHARE * wait))
