"""A variant: a kernel family (the class) with a frozen configuration (the instance)."""

import dataclasses
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from warpwave.core.cost import Cost
from warpwave.core.hardware import further_launch_us
from warpwave.core.plan import Plan
from warpwave.core.problem import Problem
from warpwave.core.target import Target
from warpwave.core.tensor import Tensors

P = TypeVar("P", bound=Problem)
# What a family computes: an operation's problem, or its `kernel_problem`.
P_contra = TypeVar("P_contra", contravariant=True)


def choice(*values: int) -> Any:
    """Declares a parameter and every value that it may take. Its name has letters only."""
    return dataclasses.field(metadata={"values": values})


@dataclass(frozen=True)
class Variant(ABC, Generic[P_contra]):
    family: ClassVar[str]

    @classmethod
    def space(cls) -> dict[str, tuple[int, ...]]:
        return {f.name: f.metadata["values"] for f in dataclasses.fields(cls)}

    @classmethod
    def every(cls) -> Iterator[Self]:
        return itertools.starmap(cls, itertools.product(*cls.space().values()))

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """The variant of this family with that name, if its values are all declared ones."""
        space = cls.space()
        pattern = "".join(f"-{parameter}([0-9]{{1,9}})" for parameter in space)
        match = re.fullmatch(re.escape(cls.family) + pattern, name)
        if not match:
            return None
        values = [int(digits) for digits in match.groups()]
        declared = all(v in allowed for v, allowed in zip(values, space.values(), strict=True))
        return cls(*values) if declared else None

    @property
    def name(self) -> str:
        return "-".join([self.family, *(f"{p}{getattr(self, p)}" for p in self.space())])

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return True

    @classmethod
    def serves(cls, problem: P_contra) -> bool:
        """Whether the family computes this kind of problem. If not, nothing below is asked."""
        return True

    @classmethod
    def candidates(cls, problem: P_contra, target: Target) -> Iterable[Self]:
        """Configurations worth a look for this problem. Those that do not fit are dropped."""
        return cls.every()

    def fits(self, problem: P_contra, target: Target) -> bool:
        """Whether it computes this problem correctly within the device's resources."""
        return True

    def estimate(self, problem: P_contra, target: Target) -> float:
        """Expected microseconds. Ranks defaults and prunes the search; never reported."""
        costs = self.costs(problem, target)
        further = (len(costs) - 1) * further_launch_us(target)
        return further + sum(cost.on(target).microseconds for cost in costs)

    def costs(self, problem: P_contra, target: Target) -> Sequence[Cost]:
        """One for each launch. A family whose model is not fitted may override `estimate`."""
        return [Cost.unfitted(1)]

    def neighbours(self) -> Iterable[Self]:
        """Variants one step away in one parameter, where the search goes from a good one."""
        for parameter, values in self.space().items():
            at = values.index(getattr(self, parameter))
            for value in values[max(at - 1, 0) : at] + values[at + 1 : at + 2]:
                yield dataclasses.replace(self, **{parameter: value})

    @abstractmethod
    def plan(self, problem: P_contra, tensors: Tensors, target: Target) -> Plan: ...


V = TypeVar("V", bound=Variant[Any])


def fitting(families: Iterable[type[V]], problem: Any, target: Target) -> Iterator[V]:
    """The families' candidates that can run the problem."""
    for family in families:
        if family.runs_on(target) and family.serves(problem):
            yield from (
                one for one in family.candidates(problem, target) if one.fits(problem, target)
            )


def ranked(families: Iterable[type[V]], problem: Any, target: Target) -> list[V]:
    """Each of those once, with the best estimate first."""
    found = dict.fromkeys(fitting(families, problem, target))
    return sorted(found, key=lambda variant: variant.estimate(problem, target))
