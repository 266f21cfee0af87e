"""The problem of `stencil`."""

import functools
import math
import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from warpwave.core import FieldError
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import field, parse_choice, parse_size
from warpwave.ops.stencil.window import Triple, Window

BOUNDARIES = {"fixed": "fixed", "wrap": "wrap", "zero": "constant"}  # and the mode of each
MAX_SIDE = 9


def _parse_window(value: object) -> str:
    if not re.fullmatch(r"[13579](x[13579]){1,2}", text := str(value).strip().lower()):
        raise ValueError(f"expected two or three odd sides up to {MAX_SIDE}, such as 3x3x3")
    return text


def _parse_points(value: object) -> str:
    if not re.fullmatch(r"star|box|p[01]{1,729}", text := str(value).strip().lower()):
        raise ValueError("expected star, box, or p and then 0 or 1 for each weight")
    return text


@dataclass(frozen=True)
class StencilProblem(Window):
    op: ClassVar[str] = "stencil"

    height: int = field(parse_size)
    width: int = field(parse_size)
    depth: int = field(parse_size, 1)
    window: str = field(_parse_window, "")  # three cells along each of the grid's axes, if empty
    points: str = field(_parse_points, "star")
    steps: int = field(parse_size, 1)
    boundary: str = field(parse_choice(*BOUNDARIES), "fixed")
    dtype: str = field(dtype_name, "float32")

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", self.window or ("3x3" if self.depth == 1 else "3x3x3"))
        sides = self.extent[1:] if self.extent.z == 1 else self.extent
        object.__setattr__(self, "window", "x".join(map(str, sides)))
        if len(self.pattern) != math.prod(sides):
            raise FieldError("points", self.points, f"expected a digit for each of {self.window}")
        names = {self._named("box"): "box", self._named("star"): "star"}
        object.__setattr__(self, "points", names.get(self.pattern, self.points))

    @property
    def is_empty(self) -> bool:
        return not self.cells * self.steps

    @property
    def mode(self) -> str:
        return BOUNDARIES[self.boundary]

    @property
    def sides(self) -> Triple:
        return Triple(self.depth, self.height, self.width)

    @property
    def extent(self) -> Triple:
        return Triple(*[1, *map(int, self.window.split("x"))][-3:])

    @property
    def pattern(self) -> str:
        return self.points[1:] if self.points.startswith("p") else self._named(self.points)

    def _named(self, points: str) -> str:
        return _named_pattern(self.extent, points)


@functools.cache
def _named_pattern(extent: Triple, points: str) -> str:
    """A star has the cells that are off the centre along one axis at most."""
    off_centre = (np.array(extent) // 2 != np.indices(extent).T).T.sum(0)
    return "".join("01"[int(points == "box" or count <= 1)] for count in off_centre.ravel())
