"""An operation: its meaning, its kernel families, and its counterparts in array libraries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from numpy.typing import NDArray

from warpwave.core.plan import Plan
from warpwave.core.target import Target
from warpwave.core.tensor import Tensor, Tensors
from warpwave.core.variant import P, Variant


@dataclass(frozen=True)
class Tolerance:
    """An element is right if it lies within `absolute + relative * |exact|` of the exact value."""

    relative: float
    absolute: float


# For results that must equal the reference bit for bit, which then has their own type.
EXACT = Tolerance(0, 0)


class Vendor(ABC, Generic[P]):
    """An array library's own routine for an operation."""

    library: str  # the module's name
    graphs: bool = False  # whether a CUDA graph can capture `run`

    @property
    def is_installed(self) -> bool:
        """For a routine that is not in the array library's own package."""
        return True

    @abstractmethod
    def label(self, target: Target) -> str:
        """What reports call it: the yardstick, if there is one."""

    @abstractmethod
    def run(self, problem: P, arrays: Mapping[str, Any]) -> None:
        """Writes `arrays["out"]`. The call's numbers are among the arrays."""

    def settings(self) -> str:
        """All that could change its accuracy. It serves only under those it was checked with."""
        return ""

    def strict_baseline(self, problem: P, arrays: Mapping[str, Any]) -> Callable[[], object] | None:
        """A harder peer for reports, where `run` spends its time on converting the operands."""
        return None


class Op(ABC, Generic[P]):
    name: str
    inputs: tuple[str, ...]  # the names of the array arguments
    typical: P  # what the command line runs when it is given no problem
    families: Sequence[type[Variant[P]]]
    vendors: Sequence[Vendor[P]] = ()
    # The operands that a timing keeps out of the caches; all of them if empty.
    cold: tuple[str, ...] = ()
    vendor_may_serve: bool = True  # if not, its routine is only the peer of reports
    in_place: str | None = None  # the input that may be the very same array as `out`
    # Besides the sizes, the fields in which problems may differ and still rank their kernels alike.
    minor_fields: tuple[str, ...] = ()

    @abstractmethod
    def bind(self, *args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        """Splits the public function's arguments into the arrays of `inputs` and the options."""

    @abstractmethod
    def describe(self, tensors: Tensors, options: tuple[Any, ...]) -> tuple[P, Tensor]:
        """Validates a call. Returns its problem and the result, without gaps, to allocate."""

    def arrange(self, tensors: Tensors, options: tuple[Any, ...]) -> Tensors:
        """Views of a call's operands that make its options, such as an axis, plain to `plan`."""
        return tensors

    @abstractmethod
    def operands(self, problem: P) -> dict[str, Tensor]:
        """Operands, "out" included and without negative strides, that pose this problem."""

    @abstractmethod
    def reference(self, problem: P, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """The result in the order of its memory. In float64, unless the tolerance is `EXACT`."""

    @abstractmethod
    def tolerance(self, problem: P) -> Tolerance:
        """For the inputs of `sample_input` and `input_scale`."""

    @abstractmethod
    def flops(self, problem: P) -> int: ...

    def arithmetic(self, problem: P) -> str:
        """Names the units that do its `flops`. Each kind has a peak rate of its own."""
        return "float32"

    def sample_numbers(self, problem: P) -> Mapping[str, Any]:
        """The values of its plans' `Number`s in a check or a timing, and so in `reference`."""
        return {}

    def sample_input(self, problem: P, name: str) -> NDArray[Any] | None:
        """A dense input for checks and timings. If None, the device draws normal values."""
        return None

    def input_scale(self, problem: P, name: str) -> float:
        """The deviation of those normal values."""
        return 1.0

    def reference_plan(self, problem: P, target: Target) -> Plan | None:
        """Writes `reference` to a float64 "out" on the device, where the host would be slow."""
        return None

    def require_supported(self, problem: P) -> None:
        """Raises UnsupportedError for a problem that no kernel computes."""

    def plan(self, variant: Variant[P], problem: P, tensors: Tensors, target: Target) -> Plan:
        return variant.plan(problem, tensors, target)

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
        """How unlike a tuned problem of its kin is; None if too far to go by."""
        return 0.0

    def is_similar(self, problem: P, other: P) -> bool:
        """Whether they differ only in sizes and minor fields, and so in no type or layout."""
        free = {*problem.size_names(), *self.minor_fields}
        fixed = (name for name in problem.field_names() if name not in free)
        return all(getattr(problem, name) == getattr(other, name) for name in fixed)

    def neighbours(self, problem: P) -> Iterable[P]:
        """A sample of the problems that are likely to be called too, and to want its winner."""
        return ()

    def kernel_problem(self, problem: P) -> Any:
        """The problem as its kernel families see it, where several operations share them."""
        return problem

    def fits(self, variant: Variant[Any], problem: P, target: Target) -> bool:
        seen = self.kernel_problem(problem)
        return variant.serves(seen) and variant.fits(seen, target)

    def estimate(self, variant: Variant[Any], problem: P, target: Target) -> float:
        return variant.estimate(self.kernel_problem(problem), target)

    def families_for(self, problem: P) -> Sequence[type[Variant[P]]]:
        return self.families

    def default(self, problem: P, target: Target) -> Variant[P]:
        return self.candidates(problem, target)[0]

    def candidates(self, problem: P, target: Target) -> list[Variant[P]]:
        """The variants worth trying, most promising first."""
        seen = self.kernel_problem(problem)
        found = dict.fromkeys(
            variant
            for family in self.families_for(problem)
            if family.runs_on(target) and family.serves(seen)
            for variant in family.candidates(seen, target)
            if variant.fits(seen, target)
        )
        return sorted(found, key=lambda variant: variant.estimate(seen, target))

    def variant(self, name: str, problem: P, target: Target) -> Variant[P] | None:
        """The variant of that name, if we would generate it and it can run this problem."""
        for family in self.families_for(problem):
            if family.runs_on(target) and (variant := family.parse(name)):
                return variant if self.fits(variant, problem, target) else None
        return None

    def ladder(self, problem: P, target: Target) -> Sequence[tuple[str, Variant[P]]]:
        """Labelled rungs that can run this problem, naive first, each adding one idea.

        `bench --ladder` puts the tuned choice on top. A rung need not be among the candidates.
        """
        return ()

    def vendor(self, library: str | None) -> Vendor[P] | None:
        return next((v for v in self.vendors if v.library == library and v.is_installed), None)

    def bytes_moved(self, problem: P) -> int:
        """The least traffic: every operand read or written once."""
        return sum(tensor.size * tensor.itemsize for tensor in self.operands(problem).values())
