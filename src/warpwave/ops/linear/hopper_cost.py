"""How long the wgmma kernels take."""

from typing import NamedTuple

from warpwave.model import Target, ceil_div
from warpwave.ops.linear.problem import LinearProblem

# A cluster must fit within one group of multiprocessors, so large ones leave some idle. These are
# the driver's counts for the 132 of an H100, by the blocks on each and the size of the cluster.
_CLUSTERS = {1: (132, 66, 39, 30, 22, 17, 15, 15), 2: (264, 132, 79, 62, 47, 39, 32, 30)}


class Work(NamedTuple):
    down: int
    across: int
    cluster: int
    resident: int
    steps: int
    stages: int
    tall: int
    wide: int
    rows: int
    columns: int
    late_inbox: bool = False


def clusters_at_once(size: int, resident: int, target: Target) -> int:
    return max(target.units * _CLUSTERS[resident][size - 1] // 132, 1)


def _blend(power: float, *times: float) -> float:
    return float(sum(time**power for time in times) ** (1 / power))


def split(w: Work, p: LinearProblem, target: Target) -> float:
    cap = clusters_at_once(w.cluster, w.resident, target)
    waves, u = ceil_div(w.down * w.across, cap), ceil_div(w.down * w.across * w.resident, cap)
    step = _blend(3, 1.6e-5 * w.tall * w.wide, 1e-3 * (0.25 * w.tall / 64 * (64 + w.wide) + 0.6 * (w.rows + w.columns)))
    unit = w.steps * _blend(3, u * step, waves * _blend(3, 0.08, 0.5 / w.stages))
    l2 = 2e-6 * p.K * (p.M * w.across + p.N * w.down) / 11
    area = w.tall * w.wide / 1e4
    return 1.4 - 0.28 * (u < w.resident) + _blend(2.3, unit, l2, 2e-6 * p.N * p.K / 3.1) + 0.3 * area + (waves - 1) * 1.2 * area + waves * (w.cluster > 1) * (0.2 + 1.7 * area + 0.5 * w.late_inbox)


def persistent(w: Work, p: LinearProblem, target: Target) -> float:
    waves = ceil_div(w.down * w.across, clusters_at_once(w.cluster, 1, target))
    step = _blend(3, 1.39e-5 * w.tall * w.wide, 4.8e-4 * (w.rows + w.columns), 0.05, 0.9 / w.stages)
    l2 = 2e-6 * p.K * (p.M * w.across + p.N * w.down) / 15
    power = 2e-8 * w.down * w.across * w.cluster * w.tall * w.wide * p.K / 11.9
    return 1.62 - 0.87 * (w.resident > 1) + _blend(2.47, waves * w.steps * step, l2, 2e-6 * p.N * p.K / 3.2, power) + 0.5 * (w.cluster > 1) + 0.33e-4 * w.tall * w.wide + 0.6 * (waves - 1)
