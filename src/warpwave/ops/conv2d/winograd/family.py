"""A transform of both operands, a GEMM for each pair of points, and a transform back."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from warpwave.core import (
    Cost,
    Int32,
    Kernel,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensors,
    ceil_div,
    choice,
    round_up,
)
from warpwave.core.problem import Pair
from warpwave.ops.common.streaming import launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.costs import FittedOnNvidia
from warpwave.ops.conv2d.digits import even_part, radix
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands as GemmOperands
from warpwave.ops.gemm.portable.pipelined import Pipelined
from warpwave.ops.gemm.problem import Gemm, Operand

_HEADER = Path(__file__).with_name("transforms.h")
_THREADS = 128  # as in transforms.h
_VECTOR = 4
# Of a tile's side, as in transforms.h. With 4, some rounding errors exceed the tolerance.
_OUTPUTS = 2
# The floats of the transformed filters, and of one batch's tiles and products.
_MAX_SCRATCH = 2**26
_MAX_BATCHES = 256
# With fewer, the transforms cost more than they save, and their rounding errors near the tolerance.
_LEAST_CHANNELS = 32
# A thread's rows and columns, and the k-tile, for each tile of the GEMM.
_GEMM_TILES = {
    (128, 128): (8, 8, 8),
    (128, 64): (8, 8, 16),
    (64, 128): (8, 8, 16),
    (64, 64): (8, 4, 16),
    (32, 64): (4, 4, 16),
    (64, 32): (4, 4, 16),
}


class _Matrices(NamedTuple):
    """A scratch array, with one matrix for each pair of points."""

    name: str
    outer: int
    inner: int

    @property
    def pitch(self) -> int:
        return round_up(self.inner, _VECTOR)

    @property
    def size(self) -> int:
        return self.outer * self.pitch

    @property
    def blocks(self) -> int:
        return ceil_div(self.outer * self.inner, _THREADS)

    def matrix(self, groups: int, divides_inner: bool) -> Matrix:
        """A batch over the points and the groups, which divide one of the two axes."""
        group = (self.inner if divides_inner else self.size) // groups
        return Matrix(self.name, "float32", self.pitch, 1, (self.size, group * (groups > 1)))

    @property
    def arguments(self) -> tuple[Pointer, Scalar]:
        sizes = {"outer": self.outer, "pitch": self.pitch, "size": self.size}
        described = packed_struct(_HEADER, "Matrices", inner=radix(self.inner), **sizes)
        return Pointer(self.name), described


@dataclass(frozen=True)
class Winograd(FittedOnNvidia):
    """The GEMMs have tiles of `m` by `n`."""

    family: ClassVar[str] = "winograd"

    m: int = choice(32, 64, 128)
    n: int = choice(32, 64, 128)

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        settings = (problem.dtype, problem.stride, problem.dilation)
        is_plain = settings == ("float32", "1x1", "1x1") and problem.window in ("3x3", "5x5")
        return is_plain and problem.group_channels >= _LEAST_CHANNELS

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        return [cls(*tile) for tile in _GEMM_TILES]

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        filters = self._points(problem) * _scratch(problem, 1)[1].size
        tiles, batch = self._tiles(problem), self._batch(problem)
        if (self.m, self.n) not in _GEMM_TILES or filters > _MAX_SCRATCH:
            return False
        gemm = self._gemm(problem, batch)
        return tiles <= _MAX_BATCHES * batch and self._multiplier(gemm).fits(gemm, target)

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        tiles, batch, points = self._tiles(problem), self._batch(problem), self._points(problem)
        gemm, batches = self._gemm(problem, batch), ceil_div(tiles, batch)
        pixels, is_planar = problem.M, problem.layout != "nhwc"
        serial = {
            "start": 4 * batches,
            "points": batches * points / 32,
            "filters": 4 * problem.filters * (problem.K + points * problem.group_channels),
            "tiles": 4 * problem.channels * (pixels + points * tiles),
            "products": 4 * problem.filters * (pixels + points * tiles),
            "planes": 2 * (problem.channels + problem.filters) * pixels * _OUTPUTS * is_planar,
        }
        for name in ("filters", "tiles", "products", "planes"):
            serial[name] = costs.memory_us(serial[name], target)
        multiplying = self._multiplier(gemm).gemm_cost(gemm, target)
        return [Cost("conv_winograd", serial), *[multiplying] * batches]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        operands, plan = Operands.of(problem, tensors), Plan(())
        tiles, batch, points = self._tiles(problem), self._batch(problem), self._points(problem)
        for first in range(0, tiles, batch):
            plan += self._plan_batch(operands, first, min(batch, tiles - first), target)
        scratch = ((one.name, 4 * points * one.size) for one in _scratch(problem, batch))
        return plan + Plan((), tuple(scratch))

    def _plan_batch(self, operands: Operands, first: int, count: int, target: Target) -> Plan:
        problem, (down, across) = operands.problem, self._sides(operands.problem)
        (x, weight, products), gemm = _scratch(problem, count), self._gemm(problem, count)
        places = {"across": radix(across), "down": radix(down), "first": first}
        tiles = packed_struct(
            _HEADER, "Tiles", **places, channels=problem.group_channels, filters=problem.N
        )
        into = launched(
            self._kernel(operands, "winograd_in.cl"),
            x.blocks + weight.blocks * (first == 0),
            _THREADS,
            target,
            *(operands.x.pointer, operands.weight.pointer, operands.geometry, tiles),
            *(Int32(x.blocks), *x.arguments, *weight.arguments),
        )
        groups, is_last = problem.groups, problem.layout == "nhwc"
        a, b = x.matrix(groups, is_last), weight.matrix(groups, False)
        if not is_last:
            a, b = b, a.transposed()
        items = (self._points(problem), groups)
        matrices = GemmOperands(gemm, items, a, b, products.matrix(groups, is_last))
        kernel = self._kernel(operands, "winograd_out.cl")
        arguments = (*operands.arguments, tiles, *products.arguments)
        back = launched(kernel, products.blocks, _THREADS, target, *arguments)
        return into + self._multiplier(gemm).gemm_plan(gemm, matrices, target) + back

    def _kernel(self, operands: Operands, file: str) -> Kernel:
        return operands.general_kernel(
            f"winograd/{file}",
            WINDOW=Pair.of(operands.problem.window).x,
            CHANNELS_LAST=operands.problem.layout == "nhwc",
        )

    def _points(self, problem: Conv2dProblem) -> int:
        return (_OUTPUTS + Pair.of(problem.window).x - 1) ** 2

    def _sides(self, problem: Conv2dProblem) -> list[int]:
        return [ceil_div(side, _OUTPUTS) for side in problem.out_sides]

    def _tiles(self, problem: Conv2dProblem) -> int:
        return problem.images * math.prod(self._sides(problem))

    def _batch(self, problem: Conv2dProblem) -> int:
        """The tiles that scratch memory holds at once."""
        floats = self._points(problem) * (problem.channels + problem.filters)
        return even_part(self._tiles(problem), max(_MAX_SCRATCH // floats, 1))

    def _gemm(self, problem: Conv2dProblem, tiles: int) -> Gemm:
        """Planes put the tiles along N, in whole vectors. Nothing reads the padding's products."""
        x, weight = Operand("x", "float32"), Operand("weight", "float32")
        sizes, a, b = (tiles, problem.N), x, weight
        if problem.layout != "nhwc":
            sizes = problem.N, round_up(tiles, _VECTOR)
            a, b = weight, Operand("x", "float32", "columns")
        batch = self._points(problem) * problem.groups
        return Gemm(*sizes, problem.group_channels, a, b, "float32", batch=batch)

    def _multiplier(self, gemm: Gemm) -> Pipelined:
        return Pipelined.of(gemm, self.m, self.n, *_GEMM_TILES[self.m, self.n])


def _scratch(problem: Conv2dProblem, tiles: int) -> tuple[_Matrices, ...]:
    """The transformed image and filters, and their products."""
    order = 1 if problem.layout == "nhwc" else -1
    return (
        _Matrices("x_points", *(tiles, problem.channels)[::order]),
        _Matrices("weight_points", problem.filters, problem.group_channels),
        _Matrices("products", *(tiles, problem.filters)[::order]),
    )
