"""The base of the memory-bound operations."""

import math
from abc import abstractmethod
from collections.abc import Mapping

from warpwave.core import (
    Meaning,
    Op,
    Target,
    TuningPolicy,
    UnsupportedError,
    Variant,
)
from warpwave.core.dtypes import ORDERED_TYPES
from warpwave.core.variant import P
from warpwave.errors import DeviceError

# Far past any memory, and far enough below 2⁶³ for products of sizes and strides.
MAX_ELEMENTS = 2**48
# The octaves, summed over all sizes, within which another problem's winner is worth more than
# the default.
_NEAR_OCTAVES = 3


class _StreamingMeaning(Meaning[P]):
    dtypes: tuple[str, ...] = ORDERED_TYPES

    @abstractmethod
    def sizes(self, problem: P) -> tuple[int, ...]:
        """Their product counts the elements of `x`."""

    def types(self, problem: P) -> dict[str, str]:
        """Those that its kernels compute on, by the name of a field."""
        return {}

    def require_supported(self, problem: P) -> None:
        for name, dtype in self.types(problem).items():
            if dtype not in self.dtypes:
                allowed = ", ".join(self.dtypes)
                raise UnsupportedError(f"{name}={dtype}: {self.name} supports {allowed}")
        if math.prod(self.sizes(problem)) > MAX_ELEMENTS:
            raise UnsupportedError(f"too large for memory: at most {MAX_ELEMENTS:,} elements")

    def flops(self, problem: P) -> int:
        return 0


class StreamingPolicy(_StreamingMeaning[P], TuningPolicy[P]):
    vendor_may_serve = False

    def distance(self, problem: P, other: P, target: Target) -> float | None:
        pairs = zip(self.sizes(problem), self.sizes(other), strict=True)
        octaves = sum(abs(math.log2(max(own, 1) / theirs)) for own, theirs in pairs)
        return octaves if octaves <= _NEAR_OCTAVES else None

    def candidates(self, problem: P, target: Target) -> list[Variant[P]]:
        if self._lacks_float64(problem, target):
            raise DeviceError(f"{target.name} has no float64 arithmetic, which {problem} needs")
        return super().candidates(problem, target)

    def variant(self, name: str, problem: P, target: Target) -> Variant[P] | None:
        lacks_type = self._lacks_float64(problem, target)
        return None if lacks_type else super().variant(name, problem, target)

    def runnable(
        self, rungs: Mapping[str, Variant[P]], problem: P, target: Target
    ) -> list[tuple[str, Variant[P]]]:
        return [(label, v) for label, v in rungs.items() if self.variant(v.name, problem, target)]

    def _lacks_float64(self, problem: P, target: Target) -> bool:
        return "float64" in self.types(problem).values() and not target.has_float64


class StreamingOp(StreamingPolicy[P], Op[P]):
    pass
