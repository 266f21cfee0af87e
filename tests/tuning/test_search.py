"""The search's choices. Kernels really run and are checked, but their times are scripted."""

import gc
import math
import weakref
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import ClassVar

import pytest

from tests.support.toy_op import DoublingProblem, Sound
from tests.support.tuning import causes, doubling  # noqa: F401
from warpwave.core import choice
from warpwave.results.result import Attempt
from warpwave.tuning import trials
from warpwave.tuning.config import GPU_CONFIG
from warpwave.tuning.job import Job
from warpwave.tuning.search import Search
from warpwave.verify.harness import Harness
from warpwave.verify.routines import Routine


@dataclass(frozen=True)
class Grid(Sound):
    """Its cost model likes low values, and its candidates are only the lowest."""

    family: ClassVar[str] = "grid"

    idle: int = choice(*range(10))
    across: int = choice(*range(10))

    @classmethod
    def candidates(cls, problem, target):
        return [cls(0, 0), cls(1, 0)]

    def fits(self, problem, target):
        return self.across != 9

    def estimate(self, problem, target):
        return 1000 if self.idle == 8 else 10 + self.idle + self.across


def bowl(idle, across):
    return lambda variant: 100 + 20 * (abs(variant.idle - idle) + abs(variant.across - across))


@pytest.fixture
def search(cpu, doubling, monkeypatch):  # noqa: F811
    """Runs a search in which `time_of(variant)` is every timing. Returns who was timed too."""
    doubling.families = (Grid,)

    def run(time_of, **job):
        suspects, timed = [], set()

        def measure():
            timed.add(variant := Grid.parse(suspects[-1]))
            return time_of(variant)

        monkeypatch.setattr(Routine, "timer", lambda self, calls: measure)
        described = replace(Job(doubling, DoublingProblem(64), library=None), **job)
        return Search(described, cpu, lambda step: suspects.append(step.suspect)).run(), timed

    return run


def test_it_climbs_to_a_variant_that_is_no_candidate(search):
    outcome, timed = search(bowl(4, 3))
    assert outcome.result.variant == Grid(4, 3).name
    assert len(timed) < 40
    assert [attempt.us for attempt in outcome.result.attempts] == [120] * 4


@pytest.mark.parametrize(("best", "reachable"), [((0, 9), (0, 8)), ((8, 0), (7, 0))])
def test_it_never_runs_what_does_not_fit_or_is_pruned(search, best, reachable):
    outcome, timed = search(bowl(*best))
    assert outcome.result.variant == Grid(*reachable).name
    assert Grid(*best) not in timed


def test_it_starts_from_the_winners_of_similar_problems(search):
    def plain_with_a_well(variant):
        return 50 if variant == Grid(6, 7) else 100

    assert search(plain_with_a_well)[0].result.own_us == 100
    assert search(plain_with_a_well, seeds=(Grid(6, 6),))[0].result.own_us == 50


@pytest.mark.parametrize("reading", [0.0, -1.0, math.nan, math.inf])
@pytest.mark.parametrize("sound_readings", [0, 4], ids=["at-once", "as-the-winner"])
def test_a_time_that_cannot_be_is_no_winner(search, reading, sound_readings):
    readings = iter([10] * sound_readings)
    outcome, _ = search(lambda v: next(readings, reading) if v == Grid(0, 0) else bowl(1, 0)(v))
    assert (outcome.result.variant, outcome.result.own_us) == (Grid(1, 0).name, 100)
    assert causes(outcome) == {Grid(0, 0).name: f"the timer returned {reading}"}


def test_the_stored_time_is_not_the_lucky_one_that_won(search):
    readings = iter([10] * 4)
    outcome, _ = search(lambda variant: next(readings, 70) if variant == Grid(0, 0) else 100)
    assert (outcome.result.variant, outcome.result.own_us) == (Grid(0, 0).name, 70)


def test_the_smallest_budget_still_gives_one_checked_variant(search):
    outcome, timed = search(bowl(4, 3), budget=1e-9)
    assert timed == {Grid(0, 0)}
    assert outcome.result.error == 0


def test_the_untuned_choices_of_neighbours_are_timed_and_kept(search):
    outcome, _ = search(bowl(1, 0), untuned=(Grid(1, 0), Grid(5, 5)))
    assert outcome.result.variant == Grid(1, 0).name
    assert outcome.result.untuned == (Attempt(Grid(5, 5).name, 280),)


@dataclass(frozen=True)
class Tiles(Grid):
    """Its cost model does not see `idle`. Its plans differ in nothing else, and not past 4."""

    family: ClassVar[str] = "grid"

    @classmethod
    def candidates(cls, problem, target):
        return [cls(0, 0), cls(0, 1)]

    def estimate(self, problem, target):
        return 10 + self.across

    def plan(self, problem, tensors, target):
        return Sound(min(self.idle, 4)).plan(problem, tensors, target)


def test_settings_are_tried_on_the_leaders_alone_and_an_equal_plan_only_once(search, doubling):  # noqa: F811
    doubling.families = (Tiles,)
    outcome, timed = search(
        lambda v: 100 - 2 * min(v.idle, 4) + 50 * v.across, untuned=(Tiles(4, 0), Tiles(7, 0))
    )
    assert outcome.result.variant == Tiles(4, 0).name
    assert timed == {Grid(0, 1), *(Grid(idle, 0) for idle in range(5))}
    assert outcome.result.untuned == (Attempt(Tiles(7, 0).name, 92),)


def test_the_twins_of_one_tile_do_not_crowd_another_out_of_the_final(search, doubling):  # noqa: F811
    doubling.families, unlucky = (Tiles,), iter([105] * 3)
    twins = tuple(Tiles(idle, 0) for idle in range(5))
    outcome, _ = search(
        lambda v: next(unlucky, 90) if v == Grid(0, 1) else 100 + 50 * v.across, untuned=twins
    )
    assert (outcome.result.variant, outcome.result.own_us) == (Tiles(0, 1).name, 90)


def test_a_row_frees_its_buffers_without_the_cycle_collector(device, doubling, monkeypatch):  # noqa: F811
    harnesses = []

    def watched(*arguments):
        harnesses.append(weakref.ref(harness := Harness(*arguments)))
        return harness

    monkeypatch.setattr(trials, "Harness", watched)
    job = Job(doubling, DoublingProblem(64))
    gc.disable()
    try:
        assert Search(job, device, lambda step: None).run().status == "tuned"
        assert [harness() for harness in harnesses] == [None]
    finally:
        gc.enable()


@dataclass(frozen=True)
class Other(Grid):
    family: ClassVar[str] = "other"


@pytest.mark.parametrize(("other_us", "winner"), [(102, "other"), (105, "grid")])
def test_the_time_without_pdl_breaks_only_a_near_tie(
    cpu,
    doubling,  # noqa: F811
    monkeypatch,
    other_us,
    winner,
):
    doubling.families, own = (Grid, Other), trials.own
    times = {Grid: {True: 100, False: 130}, Other: {True: other_us, False: 110}}

    def scripted(harness, variant, pdl=True):
        us = times[type(variant)][pdl]
        return SimpleNamespace(
            **vars(real := own(harness, variant)), check=real.check, timer=lambda _: lambda: us
        )

    monkeypatch.setattr(trials, "own", scripted)
    monkeypatch.setattr("warpwave.tuning.search.config_for", lambda target: GPU_CONFIG)
    outcome = Search(Job(doubling, DoublingProblem(64), library=None), cpu, lambda step: None).run()
    assert outcome.result.variant.startswith(winner)


@pytest.mark.parametrize(("second_us", "winner"), [(102, Grid(1, 0)), (105, Grid(0, 0))])
def test_the_time_in_a_row_breaks_only_a_near_tie_in_a_model(
    cpu,
    doubling,  # noqa: F811
    monkeypatch,
    second_us,
    winner,
):
    doubling.families = (Grid,)
    in_a_model, in_a_row = {Grid(0, 0): 100, Grid(1, 0): second_us}, {Grid(1, 0): 80}

    def timer(self, candidate, calls, **how):
        return lambda: (in_a_row if how else in_a_model).get(Grid.parse(candidate.name), 200)

    monkeypatch.setattr(trials.Trials, "timer", timer)
    monkeypatch.setattr("warpwave.tuning.search.has_neighbours", lambda harness: True)
    monkeypatch.setattr("warpwave.tuning.search.config_for", lambda target: GPU_CONFIG)
    outcome = Search(Job(doubling, DoublingProblem(64), library=None), cpu, lambda step: None).run()
    assert outcome.result.variant == winner.name
