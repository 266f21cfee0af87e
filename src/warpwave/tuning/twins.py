"""Which variants are twins: alike but for settings that the cost model does not see.

Such settings, as a prefetch distance or the order of the tiles, are worth a few percent. A search
that ignores this spends its trials and its final on the twins of one tile shape.
"""

import dataclasses
from collections.abc import Iterable

from warpwave.core import Target
from warpwave.tuning.job import Job
from warpwave.tuning.trials import AnyVariant, Trials


class Twins:
    def __init__(self, job: Job, target: Target, trials: Trials) -> None:
        self._op, self._problem, self._target, self._trials = job.op, job.problem, target, trials
        self._estimates: dict[AnyVariant, float] = {}
        self._eldest: dict[AnyVariant, AnyVariant] = {}
        self._alike: dict[tuple[str, float], list[AnyVariant]] = {}

    def estimate(self, variant: AnyVariant) -> float:
        if variant not in self._estimates:
            self._estimates[variant] = self._op.estimate(variant, self._problem, self._target)
        return self._estimates[variant]

    def of(self, variant: AnyVariant, others: Iterable[AnyVariant]) -> list[AnyVariant]:
        eldest = self.eldest(variant)
        return [other for other in others if self.eldest(other) is eldest]

    def firsts(self, variants: Iterable[AnyVariant]) -> list[AnyVariant]:
        """Those that have no twin before them."""
        found: dict[AnyVariant, AnyVariant] = {}
        for variant in variants:
            found.setdefault(self.eldest(variant), variant)
        return list(found.values())

    def eldest(self, variant: AnyVariant) -> AnyVariant:
        """The first among its twins that was asked about, which stands for them all."""
        if (eldest := self._eldest.get(variant)) is None:
            alike = self._alike.setdefault((variant.family, self.estimate(variant)), [])
            eldest = next((one for one in alike if self._are_twins(one, variant)), variant)
            self._eldest[variant] = eldest
            if eldest is variant:
                alike.append(variant)
        return eldest

    def _are_twins(self, one: AnyVariant, other: AnyVariant) -> bool:
        """Equal estimates do not prove it: a tile and its transpose may have them too."""
        changed = (name for name in one.space() if getattr(one, name) != getattr(other, name))
        steps = (dataclasses.replace(one, **{name: getattr(other, name)}) for name in changed)
        return self._trials.code(one) == self._trials.code(other) and all(
            self._op.fits(step, self._problem, self._target)
            and self.estimate(step) == self.estimate(one)
            for step in steps
        )
