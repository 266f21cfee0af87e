"""The base of the memory-bound operations."""

import math
from abc import abstractmethod

from warpwave.core import (
    Meaning,
    Op,
    Target,
    TuningPolicy,
    UnsupportedError,
)
from warpwave.core.dtypes import ORDERED_TYPES
from warpwave.core.variant import P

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

    def needs_float64(self, problem: P) -> bool:
        return "float64" in self.types(problem).values()


class StreamingOp(StreamingPolicy[P], Op[P]):
    pass
