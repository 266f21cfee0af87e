"""Which captured launches may start early, and read an operand before their PDL wait."""

import itertools
from pathlib import Path

import pytest

from warpwave.backends.cuda import pdl_chain
from warpwave.core import EarlyRead, Kernel, Launch, Plan

SIZE, STREAM = 1000, 7
KERNEL = Kernel.of(Path(__file__), "unused")


class Capture:
    """A stream that is being captured. Every operand has SIZE bytes."""

    def __init__(self):
        self.nodes = itertools.count()
        self.add_foreign_kernel()

    def add_foreign_kernel(self):
        self.tip = (1, next(self.nodes))

    def call(self, weight, out, scratch=None, pdl=True, extents=True):
        """Whether it starts early, and whether it reads its weight before the wait."""
        plan = Plan(
            (Launch(KERNEL, 1, 32, (), pdl=pdl),),
            (("packed", SIZE),) * (scratch is not None),
            (("weight", (0, SIZE)), ("out", (0, SIZE))) * extents,
        )
        chain = pdl_chain.PdlChain(plan)
        chain.tip = lambda stream: self.tip
        cell = chain.cell(EarlyRead("weight"))
        follows = chain.join(STREAM, self.tip, {"weight": weight, "out": out, "packed": scratch})
        reads_early = bool(cell.value)
        self.tip = (self.tip[0], next(self.nodes))
        chain.clear_arguments()
        chain.extend(STREAM)
        assert not cell.value
        return follows, reads_early


@pytest.fixture
def capture(monkeypatch):
    monkeypatch.setattr(pdl_chain, "entry_point", lambda name: None)
    monkeypatch.setattr(pdl_chain, "has_edge_data", lambda: True)
    monkeypatch.setattr(pdl_chain, "_chains", {})
    return Capture()


def test_a_launch_starts_early_only_right_behind_a_pdl_launch_of_ours(capture):
    starts = [capture.call(0, 5000)[0], capture.call(0, 5000)[0]]
    capture.add_foreign_kernel()
    starts += [capture.call(0, 5000)[0], capture.call(0, 5000, pdl=False)[0]]
    starts.append(capture.call(0, 5000)[0])
    capture.tip = (2, *capture.tip[1:])  # another graph, whose node has the same address
    starts.append(capture.call(0, 5000)[0])
    assert starts == [False, True, False, True, False, False]


@pytest.mark.parametrize(
    ("weight", "reads_early"), [(4000, True), (4001, False), (5999, False), (6000, True)]
)
@pytest.mark.parametrize("written", ["out", "scratch"])
def test_a_weight_that_any_launch_of_the_chain_writes_is_read_late(
    capture, written, weight, reads_early
):
    capture.call(0, **{"out": 20_000, written: 5000})
    capture.call(0, 30_000)
    assert capture.call(weight, 40_000) == (True, reads_early)


def test_a_weight_in_the_plans_own_scratch_is_read_late(capture):
    assert capture.call(5000, 0, scratch=5000) == (False, False)


def test_a_plan_without_extents_may_write_anywhere(capture):
    capture.call(0, 5000, extents=False)
    assert capture.call(20_000, 30_000) == (True, False)


def test_a_full_wait_ends_what_was_written_before(capture):
    capture.call(0, 5000)
    capture.add_foreign_kernel()
    assert capture.call(5000, 20_000) == (False, True)


def test_a_long_chain_is_broken_by_a_full_wait(capture):
    starts = [capture.call(0, SIZE * at)[0] for at in range(1, 600)]
    assert [at for at, early in enumerate(starts) if not early] == [0, 256, 512]
