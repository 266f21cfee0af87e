"""What the operations that slide a window share."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Plan,
    Reference,
    Target,
    Tolerance,
)
from warpwave.core.dtypes import unit_roundoff
from warpwave.ops.common.stepping import require_one_plan
from warpwave.ops.common.streaming_op import StreamingOp, StreamingPolicy
from warpwave.ops.stencil import variants
from warpwave.ops.stencil.registers import Direct, March
from warpwave.ops.stencil.staged import Staged
from warpwave.ops.stencil.window import WINDOW_TYPES, Window, source_indices

P = TypeVar("P", bound=Window)
# A distance that only breaks ties.
_OTHER_MODE = 0.001


class WindowReference(Reference[P]):
    def tolerance(self, problem: P) -> Tolerance:
        rounding = unit_roundoff(problem.dtype)
        return Tolerance(4 * rounding, 16 * rounding * math.sqrt(problem.steps))

    def reference_plan(self, problem: P, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        return variants.reference_plan(problem, self.operands(problem), target)


class WindowPolicy(StreamingPolicy[P]):
    families = (March, Direct, Staged, variants.Cpu, variants.Tile, variants.Naive)
    # The boundary condition costs the interior nothing, so a winner in one mode serves them all.
    # In lookup keys, this mode stands for every other.
    key_mode: str

    def lookup_key(self, problem: P) -> str:
        kind = (problem.dtype, problem.extent, problem.pattern, self.key_mode, problem.is_flat)
        return f"{kind} {min(problem.steps, 8)}"

    def distance(self, problem: P, other: P, target: Target) -> float | None:
        octaves = super().distance(problem, other, target)
        return None if octaves is None else octaves + _OTHER_MODE * (problem.mode != other.mode)


class WindowOp(WindowReference[P], WindowPolicy[P], StreamingOp[P]):
    dtypes = WINDOW_TYPES

    def sizes(self, problem: P) -> tuple[int, ...]:
        return problem.sides

    def types(self, problem: P) -> dict[str, str]:
        return {"dtype": problem.dtype}

    def require_supported(self, problem: P) -> None:
        super().require_supported(problem)
        require_one_plan(problem.sides, problem.steps)

    def flops(self, problem: P) -> int:
        return 2 * problem.taps * problem.cells * problem.steps

    def arithmetic(self, problem: P) -> str:
        return problem.dtype


def sample_weights(problem: Window) -> NDArray[Any]:
    """All different, and with a sum of 1, so that many steps neither overflow nor cancel."""
    weights = np.random.default_rng(0).uniform(0.5, 1.5, problem.extent)
    if problem.pattern is not None:
        weights *= np.array(list(problem.pattern), int).reshape(problem.extent)
    return np.asarray(weights / (weights.sum() or 1), problem.dtype)


def padded(grid: Any, extent: Sequence[int], mode: str, beyond: float = 0) -> Any:
    """With the window's reach on every side. For the arrays of any library."""
    for axis, side in enumerate(extent):
        indices, before = source_indices(grid.shape[axis], side, mode), (slice(None),) * axis
        if side > 1:
            grid = grid[(*before, indices.tolist())]
            grid[(*before, np.flatnonzero(indices < 0).tolist())] = beyond
    return grid


def taps_of(weights: NDArray[Any]) -> list[tuple[list[int], float]]:
    return [(place, float(weights[tuple(place)])) for place in np.argwhere(weights).tolist()]


def inner_sums(grid: Any, extent: Sequence[int], taps: list[tuple[list[int], float]]) -> Any:
    """For the cells whose window lies within the grid."""
    sides = [max(size - side + 1, 0) for size, side in zip(grid.shape, extent, strict=True)]
    sums = 0
    for place, weight in taps:
        box = tuple(slice(start, start + n) for start, n in zip(place, sides, strict=True))
        sums = sums + weight * grid[box]
    return sums
