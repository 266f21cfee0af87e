"""Which kernels may run an operation's problem, and which tuned problems may stand in for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from warpwave.core.meaning import Meaning
from warpwave.core.plan import Plan
from warpwave.core.target import Target
from warpwave.core.tensor import Tensors
from warpwave.core.variant import P, Variant, ranked
from warpwave.core.vendor import Vendor
from warpwave.errors import DeviceError


class TuningPolicy(Meaning[P]):
    families: Sequence[type[Variant[Any]]]
    vendors: Sequence[Vendor[P]] = ()
    # The operands that a timing keeps out of the caches; all of them if empty.
    cold: tuple[str, ...] = ()
    # If so, the autotuner times it between the kernels of other layers, and not behind itself.
    runs_in_models: bool = False
    vendor_may_serve: bool = True  # if not, its routine is only the baseline of reports
    # Besides the sizes, the fields in which problems may differ and still rank their kernels alike.
    minor_fields: tuple[str, ...] = ()
    # The size that follows the length of a model's input. Of a recording's many, a few are tuned.
    length_field: str | None = None

    def plan(self, variant: Variant[Any], problem: P, tensors: Tensors, target: Target) -> Plan:
        plan = self.kernel_plan(variant, problem, tensors, target)
        extents = tuple((name, one.extent) for name, one in tensors.items())
        further = (name for name in self.further_outputs if name in tensors)
        return replace(plan, extents=extents, written=(*self.signature.written, *further))

    def kernel_plan(
        self, variant: Variant[Any], problem: P, tensors: Tensors, target: Target
    ) -> Plan:
        seen = self.kernel_problem(problem), self.kernel_tensors(problem, tensors)
        return variant.plan(*seen, target)

    def kernel_problem(self, problem: P) -> Any:
        """The problem as its kernel families see it, where several operations share them."""
        return problem

    def kernel_tensors(self, problem: P, tensors: Tensors) -> Tensors:
        return tensors

    def fits(self, variant: Variant[Any], problem: P, target: Target) -> bool:
        seen = self.kernel_problem(problem)
        return variant.serves(seen) and variant.fits(seen, target)

    def estimate(self, variant: Variant[Any], problem: P, target: Target) -> float:
        return variant.estimate(self.kernel_problem(problem), target)

    def families_for(self, problem: P) -> Sequence[type[Variant[Any]]]:
        return self.families

    def needs_float64(self, problem: P) -> bool:
        return False

    def default(self, problem: P, target: Target) -> Variant[Any]:
        return self.candidates(problem, target)[0]

    def candidates(self, problem: P, target: Target) -> list[Variant[Any]]:
        """The variants worth trying, most promising first."""
        if self.needs_float64(problem) and not target.has_float64:
            raise DeviceError(f"{target.name} has no float64 arithmetic, which {problem} needs")
        return ranked(self.families_for(problem), self.kernel_problem(problem), target)

    def variant(self, name: str, problem: P, target: Target) -> Variant[Any] | None:
        """The variant of that name, if we would generate it and it can run this problem."""
        if self.needs_float64(problem) and not target.has_float64:
            return None
        for family in self.families_for(problem):
            if family.runs_on(target) and (variant := family.parse(name)):
                return variant if self.fits(variant, problem, target) else None
        return None

    def ladder(self, problem: P, target: Target) -> Sequence[tuple[str, Variant[Any]]]:
        """Labelled rungs that can run this problem, naive first, each adding one idea.

        `bench --ladder` puts the tuned choice on top. A rung need not be among the candidates.
        """
        return ()

    def runnable(
        self, rungs: Mapping[str, Variant[Any]], problem: P, target: Target
    ) -> list[tuple[str, Variant[Any]]]:
        return [(label, v) for label, v in rungs.items() if self.variant(v.name, problem, target)]

    def vendor(self, library: str | None) -> Vendor[P] | None:
        return next((v for v in self.vendors if v.library == library and v.is_installed), None)

    def bucket(self, problem: P) -> P:
        """The problem that stands for this one when there is no exact result to go by."""
        return problem

    def bucket_ends(self, problem: P) -> Sequence[P]:
        """The smallest and the largest problem of its bucket."""
        return [problem]

    def buckets_up_to(self, problem: P, max_m: int) -> Iterable[P]:
        """Every bucket that calls like this one can fall in, with at most `max_m` rows."""
        return [self.bucket(problem)]

    def lookup_key(self, problem: P) -> str:
        """Equal for the problems whose winners may stand in for each other."""
        return str(problem)

    def distance(self, problem: P, other: P, target: Target) -> float | None:
        """How unlike a tuned problem with the same lookup key is; None if too far to go by."""
        return 0.0

    def is_similar(self, problem: P, other: P) -> bool:
        """Whether they differ only in sizes and minor fields, and so in no type or layout."""
        free = {*problem.size_names(), *self.minor_fields}
        fixed = (name for name in problem.field_names() if name not in free)
        return all(getattr(problem, name) == getattr(other, name) for name in fixed)

    def neighbours(self, problem: P) -> Iterable[P]:
        """A sample of the problems that are likely to be called too, and to want its winner."""
        return ()
