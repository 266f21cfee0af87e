"""Picks the few sizes to tune, where a recording has one layer at many input lengths."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from warpwave.core import Problem
from warpwave.ops import get_op

# A layer with no more lengths than this has them all tuned.
MOST_SIZES = 8
# In octaves, the closest first. A result serves no problem that is further away than the last.
_REACHES = [step / 16 for step in range(1, 17)]

# For a problem that is tuned, the others that its result is to serve.
Groups = dict[Problem, list[Problem]]


def grouped(problems: Iterable[Problem]) -> Groups:
    """Each of the distinct problems is a key, or in the list of exactly one."""
    layers: dict[Problem, list[Problem]] = defaultdict(list)
    for problem in problems:
        field = get_op(problem.op).length_field
        layers[replace(problem, **{field: 1}) if field else problem].append(problem)
    groups: Groups = {}
    for lengths in layers.values():
        if len(lengths) <= MOST_SIZES:
            groups |= {problem: [] for problem in lengths}
            continue
        lengths.sort(key=length_of)
        tuned = _cover(lengths)
        groups |= {problem: [] for problem in tuned}
        for problem in lengths:
            if problem not in tuned:
                groups[min(tuned, key=lambda one: _octaves(problem, one))].append(problem)
    return groups


def length_of(problem: Problem) -> int:
    return int(getattr(problem, str(get_op(problem.op).length_field)))


def _cover(lengths: Sequence[Problem]) -> list[Problem]:
    """As close to all as `MOST_SIZES` can be. The shortest is among them: it is the decode step."""
    for reach in _REACHES:
        tuned = [lengths[0]]
        for at, problem in enumerate(lengths):
            if length_of(problem) > length_of(tuned[-1]) and _octaves(problem, tuned[-1]) > reach:
                near = (other for other in lengths[at:] if _octaves(problem, other) <= reach)
                tuned.append(max(near, key=length_of, default=problem))
        if len(tuned) <= MOST_SIZES:
            break
    return tuned


def _octaves(problem: Problem, tuned: Problem) -> float:
    """From its bucket, as the look-up measures it."""
    return abs(math.log2(length_of(get_op(problem.op).bucket(problem)) / length_of(tuned)))
