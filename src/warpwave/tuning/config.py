"""How widely the autotuner searches, and how long it times a candidate."""

from dataclasses import dataclass, replace

from warpwave.core import Target


@dataclass(frozen=True)
class SearchConfig:
    """A ratio is relative to the best time, or the best estimate, so far."""

    seeds: int = 5  # what serves now, and winners of similar problems
    shortlist: int = 24  # variants taken by their estimate,
    per_code: int = 3  # at most this many of them with the same kernels,
    per_family: int = 2  # and at least this many from each family
    prune_ratio: float = 4.0  # of estimates, past which a variant is not tried
    short_us: float = 600  # one replay of a short timing,
    short_calls: int = 24  # and the most calls in it
    single_replay_ratio: float = 1.2  # past which one replay is enough
    finalist_ratio: float = 1.08  # within which it gets a third, is climbed from, or is a finalist
    tie_ratio: float = 1.03  # within which a second way of calling counts as well
    gain_ratio: float = 1.01  # what counts as an improvement
    patience: int = 4  # hill-climbing steps in a row without one
    max_trials: int = 72
    finalists: int = 5  # that are not twins of each other
    heat_rounds: int = 2  # in which all finalists are timed,
    last_finalists: int = 3  # and how many of them go on
    long_us: float = 2000  # one replay of the final and of the reported timing,
    long_calls: int = 128  # and the most calls in it, unless the rotation is longer
    rounds: int = 5
    rounds_seconds: float = 0.2  # for all of them, so slow rows get fewer
    budget_share: float = 0.6  # of a budget for finding the finalists; the rest times them
    runners_up: int = 4


GPU_CONFIG = SearchConfig()
# A CPU's timings are noisier, and are not replayed from a graph.
CPU_CONFIG = replace(
    GPU_CONFIG,
    short_us=3000,
    single_replay_ratio=1.6,
    finalist_ratio=1.25,
    tie_ratio=1,
    patience=3,
    finalists=3,
    long_us=10_000,
    rounds_seconds=3,
)


def config_for(target: Target) -> SearchConfig:
    return CPU_CONFIG if target.is_cpu else GPU_CONFIG
