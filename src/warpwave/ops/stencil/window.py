"""What the kernels know of a sliding window, whichever function asked for it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Problem, Tensor
from warpwave.core.problem import MAX_SIZE

WINDOW_TYPES = ("float32", "float64")
MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "fixed")  # as in window.h
# The weights in one launch's arguments, for which OpenCL promises only 1 KiB.
CHUNK = 120

_NUMPY_MODES = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}


class Triple(NamedTuple):
    z: int
    y: int
    x: int


class Window(Problem):
    """`steps` correlations of a grid. A flat one is a single plane."""

    if TYPE_CHECKING:  # a subclass has each as a field or derives it

        @property
        def dtype(self) -> str: ...
        @property
        def steps(self) -> int: ...
        @property
        def mode(self) -> str: ...
        @property
        def sides(self) -> Triple: ...
        @property
        def extent(self) -> Triple:
            """The sides of the window."""

        @property
        def pattern(self) -> str | None:
            """0 or 1 for each weight, if the plan knows which are zero."""

    @property
    def taps(self) -> int:
        return math.prod(self.extent) if self.pattern is None else self.pattern.count("1")

    @property
    def is_flat(self) -> bool:
        return self.sides.z == self.extent.z == 1

    @property
    def exceeds_radius(self) -> bool:
        """Whether every side is longer than the window's radius, so that one fold maps a ghost."""
        return all(n > side // 2 for n, side in zip(self.sides, self.extent, strict=True))

    @property
    def cells(self) -> int:
        return math.prod(self.sides)


def require_grid(name: str, grid: Tensor, ranks: tuple[int, ...]) -> None:
    if grid.dtype not in WINDOW_TYPES:
        raise TypeError(f"{name} has dtype {grid.dtype}: expected float32 or float64")
    if len(grid.shape) not in ranks:
        expected = " or ".join(map(str, ranks))
        raise ValueError(f"{name} has shape {grid.shape}: expected {expected} axes")
    if max(grid.shape) > MAX_SIZE:
        raise ValueError(f"{name} has shape {grid.shape}: a side may be at most {MAX_SIZE:,}")


def host_weights(weights: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(weights.tolist() if hasattr(weights, "is_cuda") else weights)
    except (ValueError, TypeError):
        array = np.array(None)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(f"weights={weights!r:.60}: expected an array of real numbers on the host")
    return array.astype(np.float64)


def weight_numbers(weights: NDArray[Any]) -> dict[str, Any]:
    """The arguments of write_weights.cl."""
    flat = weights.ravel()
    return {f"weights{first}": flat[first : first + CHUNK] for first in range(0, flat.size, CHUNK)}


def weights_among(numbers: dict[str, Any], problem: Window) -> NDArray[Any]:
    chunks = (numbers[f"weights{first}"] for first in range(0, math.prod(problem.extent), CHUNK))
    return np.concatenate(list(chunks)).reshape(problem.extent)


def source_indices(size: int, side: int, mode: str) -> NDArray[Any]:
    """The indices of an axis with ghost cells at both ends. -1 stands for the fill value."""
    indices, radii = np.arange(size), (side // 2, (side - 1) // 2)
    if mode not in _NUMPY_MODES:
        return np.pad(indices, radii, constant_values=-1)
    return np.pad(indices, radii, _NUMPY_MODES[mode])  # type: ignore[call-overload,no-any-return]
