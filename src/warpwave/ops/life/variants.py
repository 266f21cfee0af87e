"""The kernel families of `life`."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import (
    Argument,
    Int32,
    Kernel,
    Plan,
    Scalar,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    choice,
)
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.common.axes import Operand, access, packed
from warpwave.ops.common.stepping import ping_pong
from warpwave.ops.common.streaming import MAX_BLOCKS, fits_threads, launched, passes_us
from warpwave.ops.life.problem import LifeProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
_THREADS_X, _THREADS_Y = 32, 8
_WORD, _HALF = 32, 16  # cells
# For the cost model: the bitwise instructions that an H100's SM issues while it moves one byte.
_INSTRUCTIONS_PER_BYTE = 5


def _kernel(file: str, problem: LifeProblem, **macros: int) -> Kernel:
    birth, survive = (sum(1 << count for count in counts) for counts in problem.rule)
    return Kernel.of(_FOLDER / f"{file}.cl", f"life_{file}", BIRTH=birth, SURVIVE=survive, **macros)


def _world(x: Operand, out: Operand, tile: Sequence[int]) -> tuple[int, tuple[Argument, ...]]:
    """The count of tiles, and the arguments for LIFE_PARAMETERS."""
    sides = x.tensor.shape
    tiles = tuple(map(ceil_div, sides, tile))
    world = packed(*sides, *x.tensor.strides, *out.tensor.strides, *tile, *tiles)
    return math.prod(tiles), (x.pointer, out.pointer, world)


def _long_side_last(sides: Sequence[int]) -> list[int]:
    """Life is the same along every axis, and short rows would leave most of a word or warp idle."""
    axes = [0, 1, 2]
    return axes if sides[2] >= _WORD else sorted(axes, key=sides.__getitem__)


def _sides(problem: LifeProblem) -> list[int]:
    return [max(problem.sides[axis], 1) for axis in _long_side_last(problem.sides)]


class _LifeVariant(Variant[LifeProblem]):
    @abstractmethod
    def evolve(self, problem: LifeProblem, x: Operand, out: Operand, target: Target) -> Plan: ...

    def plan(self, problem: LifeProblem, tensors: Tensors, target: Target) -> Plan:
        axes = _long_side_last(problem.sides)
        x, out = (Operand(name, tensors[name].permuted(axes)) for name in ("world", "out"))
        if not problem.steps:
            return strided_copy(x, out, target)
        return self.evolve(problem, x, out, target)


class _OnBytes(_LifeVariant):
    planes: int

    def fits(self, problem: LifeProblem, target: Target) -> bool:
        blocks = math.prod(map(ceil_div, _sides(problem), (self.planes, _THREADS_Y, _THREADS_X)))
        return blocks <= MAX_BLOCKS and fits_threads(_THREADS_X * _THREADS_Y, target)

    def estimate(self, problem: LifeProblem, target: Target) -> float:
        per_cell = 50 * (2 + self.planes) / self.planes
        return passes_us(
            problem.steps * per_cell / _INSTRUCTIONS_PER_BYTE, problem.cells, 256, target
        )

    def evolve(self, problem: LifeProblem, x: Operand, out: Operand, target: Target) -> Plan:
        kernel = _kernel(self.family, problem, THREADS_X=_THREADS_X, THREADS_Y=_THREADS_Y)

        def advance(source: Operand, destination: Operand, _: int) -> Plan:
            blocks, arguments = _world(source, destination, (self.planes, _THREADS_Y, _THREADS_X))
            return launched(kernel, blocks, _THREADS_X * _THREADS_Y, target, *arguments)

        return ping_pong(x, out, problem.steps, 1, advance)


@dataclass(frozen=True)
class Bytes(_OnBytes):
    family: ClassVar[str] = "bytes"
    planes: ClassVar[int] = 1  # type: ignore[misc]


@dataclass(frozen=True)
class Tile(_OnBytes):
    family: ClassVar[str] = "tile"

    planes: int = choice(1, 32)


class _OnBits(_LifeVariant):
    @abstractmethod
    def step(
        self, problem: LifeProblem, x: Operand, out: Operand, padding: Scalar, target: Target
    ) -> Plan:
        """For packed worlds, whose rows end in `padding` bits without a cell."""

    def evolve(self, problem: LifeProblem, x: Operand, out: Operand, target: Target) -> Plan:
        *outer, width = x.tensor.shape
        words = Tensor.dense((*outer, ceil_div(width, _WORD)), "uint32")
        bits = Operand("even_bits", words), Operand("odd_bits", words)
        forth, back = (
            self.step(problem, *p, Int32(-width % _WORD), target) for p in (bits, bits[::-1])
        )
        steps = Plan(((forth + back).launches * problem.steps)[: problem.steps])
        unpack = _converted(bits[problem.steps % 2], out, target, packs=False)
        pack = _converted(x, bits[0], target, packs=True)
        return bits[0].as_scratch + bits[1].as_scratch + pack + steps + unpack

    def _time(self, problem: LifeProblem, per_step: float, threads: int, target: Target) -> float:
        """A step takes as long as `per_step` copies of the packed world."""
        converting = passes_us(2, problem.cells, threads, target)
        return converting + passes_us(problem.steps * per_step, problem.cells // 4, threads, target)


def _converted(x: Operand, out: Operand, target: Target, packs: bool) -> Plan:
    cells = (x if packs else out).tensor
    threads, repeats = (1, 4096) if target.is_cpu else (min(256, target.max_threads), 1)
    kernel = Kernel.of(
        _FOLDER / "convert.cl",
        "life_convert",
        BIRTH=0,
        SURVIVE=0,
        THREADS=threads,
        REPEATS=repeats,
        PACKS=packs,
        ACCESS=access(cells, _HALF, cells.strides[2], cells.strides[:2]),
    )
    tiles = (*cells.shape[:2], 2 * ceil_div(cells.shape[2], _WORD))
    world = packed(*cells.shape, *cells.strides, *cells.strides, 1, 1, _HALF, *tiles)
    blocks = ceil_div(math.prod(tiles), threads * repeats)
    return launched(kernel, blocks, threads, target, x.pointer, out.pointer, world)


@dataclass(frozen=True)
class Packed(_OnBits):
    """A thread marches through `planes` planes, with `rows` rows of up to `words` words."""

    family: ClassVar[str] = "packed"

    threads: int = choice(64, 128, 256)
    words: int = choice(1, 2, 4)
    rows: int = choice(1, 2, 4, 8)
    planes: int = choice(4, 10, 16, 32, 64)

    def fits(self, problem: LifeProblem, target: Target) -> bool:
        _, height, width = _sides(problem)
        has_indices = height * ceil_div(width, _WORD) < 2**32 and self._tiles(problem) < 2**31
        return self.words * self.rows <= 8 and has_indices and fits_threads(self.threads, target)

    def estimate(self, problem: LifeProblem, target: Target) -> float:
        depth, _, width = _sides(problem)
        words, tiles = self._words(width), self._tiles(problem)
        marched = min(depth, self.planes) + 2
        instructions = 30 * words * self.rows + (self.rows + 2) * (4 * words + 5) + 12
        # An SM is saturated from about 384 threads on, and every wave needs that many.
        resident = REGISTERS_PER_SM // (30 + 16 * words * self.rows + 6 * self.rows)
        waves = ceil_div(tiles, target.compute_units * resident)
        waiting = max(tiles, target.compute_units * max(384, (waves - 0.5) * resident))
        busy = waiting * marched * instructions / _INSTRUCTIONS_PER_BYTE / max(problem.cells / 4, 1)
        handicap = 1 + abs(math.log2(self.threads / 128)) / 50 + (self.words - words) / 100
        return handicap * self._time(problem, math.hypot(busy, 1), 256, target)

    def step(
        self, problem: LifeProblem, x: Operand, out: Operand, padding: Scalar, target: Target
    ) -> Plan:
        words = self._words(_sides(problem)[2])
        macros = {"WORDS": words, "ROWS": self.rows, "HAS_PADDING": padding.value != 0}
        kernel = _kernel("packed", problem, THREADS=self.threads, **macros)
        tiles, arguments = _world(x, out, (self.planes, self.rows, words))
        blocks = ceil_div(tiles, self.threads)
        return launched(kernel, blocks, self.threads, target, *arguments, padding)

    def _words(self, width: int) -> int:
        return math.gcd(self.words, ceil_div(width, _WORD))

    def _tiles(self, problem: LifeProblem) -> int:
        sides = _sides(problem)
        tile = (self.planes, self.rows, _WORD * self._words(sides[2]))
        return math.prod(map(ceil_div, sides, tile))


@dataclass(frozen=True)
class Cpu(_OnBits):
    """A block marches through `planes` planes, with `rows` rows."""

    family: ClassVar[str] = "cpu"
    tile_words: ClassVar[int] = 32

    rows: int = choice(8, 16, 32)
    planes: int = choice(32, 128)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    def estimate(self, problem: LifeProblem, target: Target) -> float:
        return self._time(problem, 1 + abs(self.rows - 16) / 100 + self.planes / 1e4, 1, target)

    def step(
        self, problem: LifeProblem, x: Operand, out: Operand, padding: Scalar, target: Target
    ) -> Plan:
        tile_words = min(self.tile_words, x.tensor.shape[2])
        blocks, arguments = _world(x, out, (self.planes, self.rows, tile_words))
        kernel = _kernel("cpu", problem, ROWS=self.rows, TILE_WORDS=tile_words)
        return launched(kernel, blocks, 1, target, *arguments, padding)
