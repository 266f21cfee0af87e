"""The families for processors: work-groups of one work-item, which uses the vector registers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.model import Int32, Int64, Launch, Plan, Pointer, Target, ceil_div, choice, round_up
from warpwave.ops.linear.family import Family, Operands, linear_kernel
from warpwave.ops.linear.portable import strided_arguments
from warpwave.ops.linear.problem import LinearProblem

_LINE = 32  # as in cpu_vectors.h
_CONTIGUOUS_ROWS = ("rows", "unaligned")

# What one core of a Zen 3 processor does in a microsecond. They only rank the variants.
_INSTRUCTION_RATE = 5_000
_WEIGHT_RATE = 6_000  # elements from memory
_LAUNCH_US = 5
_SECOND_LAUNCH_US = 20  # it waits for every core to finish the first


def _lanes(target: Target) -> int:
    return min(max(target.vector_floats, 4), 16)


def _registers(target: Target) -> int:
    """AVX-512 has 32 vector registers, and the others at least 16."""
    return 32 if _lanes(target) == 16 else 16


def _microseconds(instructions: float, weights: int, blocks: int, target: Target) -> float:
    # Memory and arithmetic overlap, though not entirely.
    one_core = math.hypot(instructions / _INSTRUCTION_RATE, weights / _WEIGHT_RATE)
    return _LAUNCH_US + one_core * ceil_div(blocks, target.units) / max(blocks, 1)


def _share(size: int, parts: int, step: int) -> int:
    """The least multiple of `step` that cuts `size` into no more than `parts`."""
    return round_up(ceil_div(max(size, 1), max(parts, 1)), step)


@dataclass(frozen=True)
class _ProcessorFamily(Family):
    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu


@dataclass(frozen=True)
class Stream(_ProcessorFamily):
    """For few rows: dot products straight from the 16-bit operands, `m` rows of x at a time."""

    family: ClassVar[str] = "stream"
    # Far behind `Panels` beyond this, where a winner for few rows must not be the nearest match.
    max_rows: ClassVar[int] = 64

    m: int = choice(1, 2, 4)

    @classmethod
    def candidates(cls, problem: LinearProblem, target: Target) -> Iterable[Self]:
        return [cls(m) for m in cls.space()["m"] if min(problem.M, 4) <= 2 * m <= 4 * problem.M]

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        return self.max_rows >= problem.M

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        m, n = self.m, self._tile_n(target)
        contiguous = {problem.x_layout, problem.weight_layout}.issubset(_CONTIGUOUS_ROWS)
        scalar_k = problem.K % _LINE if contiguous else problem.K
        tiles = ceil_div(problem.M, m) * ceil_div(problem.N, n)
        # Each vector of an operand is widened, and each result is a chain of dependent additions.
        in_vectors = tiles * (problem.K - scalar_k) / _lanes(target) * (m * n + 1.25 * (m + n))
        in_scalars = problem.M * problem.N * (20 + 8 * scalar_k)
        blocks = ceil_div(problem.N, self._block_n(problem, target))
        return _microseconds(in_vectors + in_scalars, problem.N * problem.K, blocks, target)

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        tile = {"TILE_M": self.m, "TILE_N": self._tile_n(target)}
        kernel = linear_kernel("cpu_stream.cl", problem, LANES=_lanes(target), **tile)
        block_n = self._block_n(problem, target)
        arguments = (Int32(block_n), *strided_arguments(problem, operands))
        return Plan((Launch(kernel, ceil_div(problem.N, block_n), 1, arguments),))

    def _tile_n(self, target: Target) -> int:
        # Both operands pass through registers, which leaves half of them for the sums.
        return min(4, _registers(target) // 2 // self.m)

    def _block_n(self, problem: LinearProblem, target: Target) -> int:
        # Several blocks for each core, so that one that starts late can take fewer.
        return _share(problem.N, 8 * target.units, self._tile_n(target))


@dataclass(frozen=True)
class Panels(_ProcessorFamily):
    """For many rows: x packed as float32, and a tile of registers `v` vectors of rows high."""

    family: ClassVar[str] = "panels"
    # A block's sums take 96 KiB, and stay in the second-level cache beside its panels of x.
    # Both are multiples of every tile's side and of every vector's width.
    max_block_m: ClassVar[int] = 128
    max_block_n: ClassVar[int] = 192

    v: int = choice(1, 2, 4)
    k: int = choice(256, 512)  # the depth of a panel

    @classmethod
    def candidates(cls, problem: LinearProblem, target: Target) -> Iterable[Self]:
        heights = [v for v in cls.space()["v"] if cls(v, 512).fits(problem, target)]
        best = sorted(heights, key=lambda v: cls(v, 512).estimate(problem, target))
        return [cls(v, 512) for v in best[:2]] + [cls(v, 256) for v in best[:1]]

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        return self._tile_n(target) >= 6 and self._blocks(problem, target) < 2**31

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        lanes, n = _lanes(target), self._tile_n(target)
        rows, depth = round_up(problem.M, self.v * lanes), round_up(problem.K, _LINE)
        products, loads = self.v * n, self.v + n
        # At the end of a panel, each sum goes through memory.
        step = max(products, 1.25 * loads) + loads / 8 + 8 * products / self.k
        multiplying = rows // (self.v * lanes) * ceil_div(problem.N, n) * depth * step
        weights = ceil_div(problem.M, self.max_block_m) * problem.N * problem.K
        widening = weights * (4 / lanes if problem.weight_layout in _CONTIGUOUS_ROWS else 4)
        moving = 3 * rows * (depth + problem.N)
        blocks = self._blocks(problem, target)
        instructions = multiplying + widening + moving
        return _SECOND_LAUNCH_US + _microseconds(instructions, weights, blocks, target)

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        kernel = linear_kernel(
            "cpu_panels.cl",
            problem,
            LANES=_lanes(target),
            VECTORS=self.v,
            TILE_N=self._tile_n(target),
            DEPTH=self.k,
            MAX_BLOCK_M=self.max_block_m,
            MAX_BLOCK_N=self.max_block_n,
        )
        weight = operands.weight
        arguments = (
            *map(Int32, self._block(problem, target)),
            *(Pointer("panels"), weight.pointer, Int64(weight.pitch), Int64(weight.step)),
            *map(Int32, (problem.M, problem.N, problem.K)),
            *operands.epilogue,
        )
        multiply = Launch(kernel, self._blocks(problem, target), 1, arguments)
        return self._packing(problem, operands, target) + Plan((multiply,))

    def _packing(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        lanes, x = _lanes(target), operands.x
        tile_m = self.v * lanes
        # One kernel serves every epilogue.
        plain = LinearProblem(problem.M, problem.N, problem.K, problem.dtype)
        kernel = linear_kernel("cpu_pack.cl", plain, LANES=lanes, TILE_M=tile_m, DEPTH=self.k)
        arguments = (
            *(x.pointer, Int64(x.pitch), Int64(x.step)),
            *(Int32(problem.M), Int32(problem.K), Pointer("panels")),
        )
        panels = ceil_div(problem.M, tile_m) * ceil_div(problem.K, self.k)
        nbytes = 4 * round_up(problem.M, tile_m) * round_up(max(problem.K, 1), _LINE)
        launches = (Launch(kernel, panels, 1, arguments),) if panels else ()
        return Plan(launches, (("panels", nbytes),))

    def _tile_n(self, target: Target) -> int:
        return min(12, _registers(target) * 3 // 4 // self.v)

    def _block(self, problem: LinearProblem, target: Target) -> tuple[int, int]:
        """Blocks of one size, as large as may be, and as many for each core."""
        down = max(1, ceil_div(problem.M, self.max_block_m))
        even = target.units // math.gcd(down, target.units) if down < 4 * target.units else 1
        across = round_up(ceil_div(problem.N, self.max_block_n), even)
        return (
            _share(problem.M, down, self.v * _lanes(target)),
            _share(problem.N, across, self._tile_n(target)),
        )

    def _blocks(self, problem: LinearProblem, target: Target) -> int:
        block_m, block_n = self._block(problem, target)
        return ceil_div(problem.M, block_m) * ceil_div(problem.N, block_n)


FAMILIES = (Stream, Panels)
