"""The kernel families of `correlate` and `stencil`."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from warpwave.model import (
    Int32,
    Kernel,
    Number,
    Plan,
    Scalar,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    choice,
    round_up,
)
from warpwave.model.dtypes import itemsize
from warpwave.model.tensor import FULL_ALIGNMENT
from warpwave.ops.axes import Operand, access, packed
from warpwave.ops.product.processor import vector_lanes
from warpwave.ops.stepping import in_turns
from warpwave.ops.streaming import MAX_BLOCKS, fits_threads, launched, passes_us
from warpwave.ops.transpose.variants import strided_copy
from warpwave.ops.window.problem import CHUNK, MODES, Triple, Window

_FOLDER = Path(__file__).parent
_PLAIN_ACROSS, _PLAIN_DOWN = 32, 8
_STATIC_SHARED_BYTES = 48 * 1024
# For estimates: the instructions that an H100's compute unit issues while it moves one byte.
_INSTRUCTIONS_PER_BYTE = 9


@dataclass(frozen=True)
class Step:
    """One launch, with the grid's axes as its kernel takes them."""

    problem: Window
    x: Operand
    weights: Operand
    out: Operand
    extent: Triple
    levels: int

    @property
    def sides(self) -> Triple:
        return Triple(*self.x.tensor.shape)

    @property
    def packet_macros(self) -> dict[str, int]:
        packet = _packet(self.problem)
        x, out = (
            access(t, packet, t.strides[2], t.strides[:2]) for t in (self.x.tensor, self.out.tensor)
        )
        is_whole = self.sides.x % packet == 0
        return {"PACKET": packet, "WHOLE_ROWS": is_whole, "X_ACCESS": x, "OUT_ACCESS": out}

    def launch(self, file: str, span: Triple, threads: int, target: Target, **macros: int) -> Plan:
        problem, real = self.problem, self.out.tensor.dtype
        kernel = Kernel.of(
            _FOLDER / f"{file}.cl",
            f"window_{file}",
            INPUT=self.x.tensor.dtype,
            WEIGHT=problem.dtype,
            REAL=real,
            MODE=MODES.index(problem.mode),
            PATTERN=f"p{problem.pattern or ''}",
            HIDDEN_ZEROS=problem.pattern is None,
            **dict(zip(("FZ", "FY", "FX"), self.extent, strict=True)),
            **macros,
        )
        tiles = tuple(map(ceil_div, self.sides, span))
        grid = packed(*self.sides, *self.x.tensor.strides, *self.out.tensor.strides, *span, *tiles)
        zero = Scalar("f" if real == "float32" else "d", 0)
        beyond = Number("cval", real) if problem.op == "correlate" else zero
        pointers = (self.x.pointer, self.weights.pointer, self.out.pointer)
        return launched(kernel, math.prod(tiles), threads, target, *pointers, grid, beyond)


class Slider(Variant[Window]):
    """A flat grid is one plane, or for a family that `marches` one row in each."""

    marches: ClassVar[bool] = False
    needs_own_weights: ClassVar[bool] = False

    @abstractmethod
    def step(self, step: Step, target: Target) -> Plan: ...

    @property
    def most_levels(self) -> int:
        return 1

    def plan(self, problem: Window, tensors: Tensors, target: Target) -> Plan:
        name = next(name for name in tensors if name not in ("weights", "out"))
        x, out = (Operand(n, self._as_volume(tensors[n], problem)) for n in (name, "out"))
        plan, weights = self._weights(problem, tensors.get("weights"), target)

        def advance(source: Operand, destination: Operand, levels: int) -> Plan:
            extent = self.oriented(problem.extent, problem)
            return self.step(Step(problem, source, weights, destination, extent, levels), target)

        if not problem.steps:
            return strided_copy(x, out, target)
        return plan + in_turns(x, out, problem.steps, self.most_levels, advance)

    def oriented(self, sides: Triple, problem: Window) -> Triple:
        return Triple(sides.y, 1, sides.x) if self.marches and problem.is_flat else sides

    def _as_volume(self, tensor: Tensor, problem: Window) -> Tensor:
        volume = tensor if len(tensor.shape) == 3 else tensor.with_axis(-3)
        volume = volume.broadcast_to(volume.shape)  # an axis of one cell gets no stride
        return volume.permuted((1, 0, 2)) if self.marches and problem.is_flat else volume

    def _weights(
        self, problem: Window, given: Tensor | None, target: Target
    ) -> tuple[Plan, Operand]:
        count = math.prod(problem.extent)
        dense = Operand(
            "dense_weights", Tensor.dense(given.shape if given else (count,), problem.dtype)
        )
        if given and given.strides == dense.tensor.strides and not self.needs_own_weights:
            return Plan(()), Operand("weights", given)
        plan = dense.as_scratch
        if given:
            return plan + strided_copy(Operand("weights", given), dense, target), dense
        for first in range(0, count, CHUNK):
            values = Number(f"weights{first}", problem.dtype, min(CHUNK, count - first))
            macros = {"THREADS": 32, "COUNT": values.count}
            kernel = Kernel.of(_FOLDER / "place.cl", "window_place", WEIGHT=problem.dtype, **macros)
            plan += launched(kernel, 1, 32, target, dense.pointer, values, Int32(first))
        return plan, dense

    def _time(self, problem: Window, per_cell: float, threads: int, target: Target) -> float:
        """For so many instructions for each cell and step."""
        nbytes, passes = 2 * itemsize(problem.dtype), ceil_div(problem.steps, self.most_levels)
        busy = per_cell * problem.steps / (_INSTRUCTIONS_PER_BYTE * nbytes)
        return passes_us(math.hypot(passes, busy), nbytes * problem.cells, threads, target)


def _fits_plainly(problem: Window, target: Target) -> bool:
    sides = problem.sides
    blocks = sides.z * ceil_div(sides.y, _PLAIN_DOWN) * ceil_div(sides.x, _PLAIN_ACROSS)
    return blocks <= MAX_BLOCKS and fits_threads(_PLAIN_ACROSS * _PLAIN_DOWN, target)


@dataclass(frozen=True)
class Naive(Slider):
    family: ClassVar[str] = "naive"
    needs_own_weights: ClassVar[bool] = True  # constant memory cannot be part of a large buffer

    constant: int = choice(0, 1)

    def fits(self, problem: Window, target: Target) -> bool:
        return _fits_plainly(problem, target)

    def estimate(self, problem: Window, target: Target) -> float:
        return self._time(problem, 100 + 20 * math.prod(problem.extent), 256, target)

    def step(self, step: Step, target: Target) -> Plan:
        span = Triple(1, _PLAIN_DOWN, _PLAIN_ACROSS)
        macros = {"ACROSS": span.x, "DOWN": span.y, "IN_CONSTANT": self.constant}
        # A compiler may move a load of constants ahead of the wait for the kernel that wrote them.
        return step.launch("naive", span, span.x * span.y, target, **macros).without_overlap()


@dataclass(frozen=True)
class Tile(Slider):
    """A block computes `depth` planes."""

    family: ClassVar[str] = "tile"

    depth: int = choice(1, 32)

    def fits(self, problem: Window, target: Target) -> bool:
        z, y, x = problem.extent
        nbytes = z * (_PLAIN_DOWN + y - 1) * (_PLAIN_ACROSS + x - 1) * itemsize(problem.dtype)
        has_room = nbytes <= min(_STATIC_SHARED_BYTES, target.shared_bytes)
        is_useful = self.depth == 1 or not problem.is_flat
        return has_room and is_useful and _fits_plainly(problem, target)

    def estimate(self, problem: Window, target: Target) -> float:
        loads = 1 + (problem.extent.z - 1) / self.depth
        return self._time(problem, 80 * loads + 5 * math.prod(problem.extent), 256, target)

    def step(self, step: Step, target: Target) -> Plan:
        span = Triple(self.depth, _PLAIN_DOWN, _PLAIN_ACROSS)
        return step.launch("tile", span, span.x * span.y, target, ACROSS=span.x, DOWN=span.y)


@dataclass(frozen=True)
class March(Slider):
    """`across` by `down` threads with `rows` packets each take `levels` steps in one pass.

    A thread has `depth` planes on their way, and a block marches through `planes` of them.
    """

    family: ClassVar[str] = "march"
    marches: ClassVar[bool] = True

    across: int = choice(16, 32, 64, 128, 256)
    down: int = choice(1, 4, 8, 16)
    rows: int = choice(1, 2, 4)
    levels: int = choice(1, 2, 3, 4, 6, 8)
    depth: int = choice(1, 2, 4)
    planes: int = choice(8, 16, 32, 64, 128, 256)

    @classmethod
    def candidates(cls, problem: Window, target: Target) -> Iterable[Self]:
        blocks = ((16, 16), (32, 8), (16, 8), (32, 16), (64, 4))
        if problem.is_flat:
            blocks = ((32, 1), (64, 1), (128, 1), (256, 1))  # type: ignore[assignment]
        rows, levels, depths, planes = list(cls.space().values())[2:]
        levels = tuple(count for count in levels if count <= max(problem.steps, 1))
        for block, *others in itertools.product(blocks, rows, levels, depths, planes):
            yield cls(*block, *others)

    @property
    def most_levels(self) -> int:
        return self.levels

    @property
    def threads(self) -> int:
        return self.across * self.down

    def fits(self, problem: Window, target: Target) -> bool:
        extent, packet = self.oriented(problem.extent, problem), _packet(problem)
        if problem.is_flat != (self.down * self.rows == 1) or self.threads % 32:
            return False
        if self.levels > 1 and problem.op == "correlate":
            return False
        span = self._span(self.oriented(problem.sides, problem), extent, packet, self.levels)
        pitch = self.across + 2 * ceil_div(extent.x // 2, packet)
        nbytes = 2 * (self.down * self.rows + extent.y) * pitch * FULL_ALIGNMENT
        nbytes += math.prod(extent) * itemsize(problem.dtype) * _shares_weights(problem)
        # Beyond this much unrolled code, the instruction cache and the compiler both give up.
        unrolled = problem.taps * self.rows * packet * self.levels * self.depth
        return (
            min(span) > 0
            and problem.cells <= MAX_BLOCKS * math.prod(span) // 8
            and unrolled <= (4096 if self.depth == 1 else 1024)
            and nbytes <= min(_STATIC_SHARED_BYTES, target.shared_bytes)
            and self._registers(problem) <= min(240, 65536 // self.threads)
            and fits_threads(self.threads, target)
        )

    def estimate(self, problem: Window, target: Target) -> float:
        sides, extent = (self.oriented(one, problem) for one in (problem.sides, problem.extent))
        packet, size = _packet(problem), itemsize(problem.dtype)
        span = self._span(sides, extent, packet, self.levels)
        blocks = max(1, math.prod(map(ceil_div, sides, span)))
        cells = self.rows * packet
        marched = span.z + self.levels * (extent.z - 1)
        waste = blocks * marched * self.threads * cells / max(problem.cells, 1)
        resident = min(65536 // (self._registers(problem) * self.threads), 2048 // self.threads)
        waves = blocks / (resident * target.units)
        exchange = 8 * (self.rows * (1 + extent.x / packet) + extent.y) + 20
        per_cell = problem.taps * size / 4 + (exchange + 30 * self.rows / self.levels) / cells
        # Memory stays busy with about 32 KiB under way for each compute unit.
        under_way = min(resident, blocks / target.units) * self.threads * self.depth * cells * size
        stalls = 1 + 4096 / under_way + 0.1 / resident + 0.15 / max(waves, 0.25)
        return stalls * math.pow(waste, 0.3) * self._time(problem, waste * per_cell, 256, target)

    def step(self, step: Step, target: Target) -> Plan:
        return step.launch(
            "march",
            self._span(step.sides, step.extent, _packet(step.problem), step.levels),
            self.threads,
            target,
            ACROSS=self.across,
            DOWN=self.down,
            ROWS=self.rows,
            LEVELS=step.levels,
            DEPTH=self.depth,
            WEIGHTS_ARE_SHARED=_shares_weights(step.problem),
            **step.packet_macros,
        )

    def _span(self, sides: Triple, extent: Triple, packet: int, levels: int) -> Triple:
        """What is left of a tile inside its rims, evened out. Rows end on whole sectors."""
        width = self.across * packet - 2 * round_up(levels * (extent.x // 2), packet)
        height = self.down * self.rows - 2 * levels * (extent.y // 2)
        if min(width, height) <= 0:
            return Triple(0, 0, 0)
        most = (self.planes, height, width)
        z, y, x = (ceil_div(n or 1, ceil_div(n or 1, m)) for n, m in zip(sides, most, strict=True))
        return Triple(z, y, round_up(x, 2 * packet))

    def _registers(self, problem: Window) -> int:
        extent, words = self.oriented(problem.extent, problem), itemsize(problem.dtype) // 4
        held = extent.z - 1 + (extent.z // 2) * (problem.mode == "fixed")
        planes = self.levels * held + self.depth + 2
        weights = 4 if _shares_weights(problem) else problem.taps
        return 4 * self.rows * planes + words * (weights + extent.x) + 36


@dataclass(frozen=True)
class Direct(Slider):
    """`across` by `down` threads have a packet in each of `planes` planes."""

    family: ClassVar[str] = "direct"
    marches: ClassVar[bool] = True

    across: int = choice(32, 64, 128, 256)
    down: int = choice(1, 2, 4, 8)
    planes: int = choice(2, 4, 8)

    def fits(self, problem: Window, target: Target) -> bool:
        threads, extent = self.across * self.down, self.oriented(problem.extent, problem)
        loads = (self.planes + extent.z - 1) * extent.y * extent.x
        return (
            (self.down == 1 or not problem.is_flat)
            and all(n > side // 2 for n, side in zip(problem.sides, problem.extent, strict=True))
            and not _shares_weights(problem)
            and loads <= 128
            and self._blocks(problem) <= MAX_BLOCKS
            and 64 <= threads <= 256
            and fits_threads(threads, target)
        )

    def estimate(self, problem: Window, target: Target) -> float:
        extent, threads = self.oriented(problem.extent, problem), self.across * self.down
        cells = self.planes * _packet(problem)
        waste = max(self._blocks(problem), 1) * threads * cells / max(problem.cells, 1)
        loads = (self.planes + extent.z - 1) * (extent.y + extent.x - 1)
        per_cell = problem.taps * itemsize(problem.dtype) / 4 + (150 + 10 * loads) / cells
        rereading = 1 + ((extent.z - 1) / self.planes + (extent.y - 1) / self.down) / 20
        return rereading * self._time(problem, waste * per_cell, threads, target)

    def step(self, step: Step, target: Target) -> Plan:
        shape = {"ACROSS": self.across, "DOWN": self.down, "PLANES": self.planes}
        span, threads = self._span(step.problem), self.across * self.down
        return step.launch("direct", span, threads, target, **shape, **step.packet_macros)

    def _span(self, problem: Window) -> Triple:
        return Triple(self.planes, self.down, self.across * _packet(problem))

    def _blocks(self, problem: Window) -> int:
        return math.prod(map(ceil_div, self.oriented(problem.sides, problem), self._span(problem)))


@dataclass(frozen=True)
class Core(Slider):
    """A block has `rows` rows of a strip of `strip` columns."""

    family: ClassVar[str] = "core"

    strip: int = choice(256, 1024, 4096)
    rows: int = choice(32, 128)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    def fits(self, problem: Window, target: Target) -> bool:
        return self._ring_bytes(problem) <= 192 * 1024  # of the thread's stack

    def estimate(self, problem: Window, target: Target) -> float:
        fetching = 2 * problem.extent.y / min(self.rows, problem.sides.y or 1) + 64 / self.strip
        handicap = 1 + fetching / 10 + self._ring_bytes(problem) / 2**21
        return handicap * self._time(problem, problem.taps, 1, target)

    def step(self, step: Step, target: Target) -> Plan:
        is_dense = step.x.tensor.strides[2] == step.out.tensor.strides[2] == 1
        span = Triple(1, self.rows, self.strip)
        lanes = vector_lanes(step.problem.dtype, target)
        return step.launch(
            "core", span, 1, target, STRIP=self.strip, LANES=lanes, IS_DENSE=is_dense
        )

    def _ring_bytes(self, problem: Window) -> int:
        return problem.extent.z * problem.extent.y * self.strip * itemsize(problem.dtype)


def reference_plan(problem: Window, tensors: Tensors, target: Target) -> Plan:
    """By the definition, and in float64."""
    return Naive(0).plan(
        problem, {**tensors, "out": replace(tensors["out"], dtype="float64")}, target
    )


def _packet(problem: Window) -> int:
    return FULL_ALIGNMENT // itemsize(problem.dtype)


def _shares_weights(problem: Window) -> bool:
    """Whether there are too many for registers."""
    return problem.taps * itemsize(problem.dtype) > 256
