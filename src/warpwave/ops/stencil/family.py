"""What the kernel families of `correlate` and `stencil` share: weights, axes and passes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import (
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
)
from warpwave.core.cost import Cost
from warpwave.core.dtypes import itemsize
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import Operand, access, packed
from warpwave.ops.common.stepping import ping_pong
from warpwave.ops.common.streaming import launched, passes_us
from warpwave.ops.stencil.cost_model import Work, passes_cost
from warpwave.ops.stencil.window import CHUNK, MODES, Triple, Window
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
# For the estimates on a CPU: the FMAs of a core while it moves one byte, and how much longer the
# kernels for GPUs take there.
_FMAS_PER_BYTE = 9
_CPU_HANDICAP = 10


@dataclass(frozen=True)
class Step:
    """One launch, with the grid's axes as its kernel takes them."""

    problem: Window
    x: Operand
    weights: Operand
    out: Operand
    extent: Triple
    time_steps: int

    @property
    def sides(self) -> Triple:
        return Triple(*self.x.tensor.shape)

    @property
    def vector_macros(self) -> dict[str, int]:
        vec_size = vec_size_of(self.problem)
        x, out = (
            access(t, vec_size, t.strides[2], t.strides[:2])
            for t in (self.x.tensor, self.out.tensor)
        )
        is_whole = has_whole_rows(self.problem)
        return {"VEC_SIZE": vec_size, "WHOLE_ROWS": is_whole, "X_ACCESS": x, "OUT_ACCESS": out}

    def launch(self, file: str, tile: Triple, threads: int, target: Target, **macros: int) -> Plan:
        problem, real = self.problem, self.out.tensor.dtype
        kernel = Kernel.of(
            _FOLDER / f"{file}.cl",
            f"window_{file}",
            INPUT=self.x.tensor.dtype,
            WEIGHT=problem.dtype,
            REAL=real,
            MODE=MODES.index(problem.mode),
            PATTERN=f"p{problem.pattern or ''}",
            RUNTIME_ZEROS=problem.pattern is None,
            **dict(zip(("FZ", "FY", "FX"), self.extent, strict=True)),
            **macros,
        )
        tiles = tuple(map(ceil_div, self.sides, tile))
        grid = packed(*self.sides, *self.x.tensor.strides, *self.out.tensor.strides, *tile, *tiles)
        zero = Scalar("f" if real == "float32" else "d", 0)
        fill_value = Number("cval", real) if problem.op == "correlate" else zero
        pointers = (self.x.pointer, self.weights.pointer, self.out.pointer)
        return launched(kernel, math.prod(tiles), threads, target, *pointers, grid, fill_value)


class WindowVariant(Variant[Window]):
    """A 2-D grid is one plane. A family that `marches` treats each row as a plane instead."""

    marches: ClassVar[bool] = False
    needs_own_weights: ClassVar[bool] = False

    @abstractmethod
    def step(self, step: Step, target: Target) -> Plan: ...

    @property
    def steps_per_pass(self) -> int:
        return 1

    def plan(self, problem: Window, tensors: Tensors, target: Target) -> Plan:
        name = next(name for name in tensors if name not in ("weights", "out"))
        x, out = (Operand(n, self._as_volume(tensors[n], problem)) for n in (name, "out"))
        plan, weights = self._weights(problem, tensors.get("weights"), target)

        def advance(source: Operand, destination: Operand, time_steps: int) -> Plan:
            extent = self.oriented(problem.extent, problem)
            return self.step(
                Step(problem, source, weights, destination, extent, time_steps), target
            )

        if not problem.steps:
            return strided_copy(x, out, target)
        return plan + ping_pong(x, out, problem.steps, self.steps_per_pass, advance)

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
            kernel = Kernel.of(
                _FOLDER / "write_weights.cl", "window_write_weights", WEIGHT=problem.dtype, **macros
            )
            plan += launched(kernel, 1, 32, target, dense.pointer, values, Int32(first))
        return plan, dense


class GpuVariant(WindowVariant):
    """A CPU can run these families too, but `Cpu` is many times faster there."""

    @abstractmethod
    def work(self, problem: Window, target: Target) -> Work: ...

    def costs(self, problem: Window, target: Target) -> Sequence[Cost]:
        """One for all the passes, which are alike."""
        passes = ceil_div(problem.steps, self.steps_per_pass)
        cost = passes_cost(self.family, self.work(problem, target), passes, problem, target)
        if target.is_cpu:
            return [Cost.unfitted(cost.microseconds + _CPU_HANDICAP * cpu_us(problem, target))]
        return [cost]


def cpu_us(problem: Window, target: Target) -> float:
    """The estimate for a CPU kernel that wastes nothing."""
    nbytes = 2 * itemsize(problem.dtype)
    passes = problem.steps * math.hypot(1, problem.taps / (_FMAS_PER_BYTE * nbytes))
    return passes_us(passes, nbytes * problem.cells, 1, target)


def has_whole_rows(problem: Window) -> bool:
    """If so, every row of a dense grid is aligned for vectors."""
    return problem.sides.x % vec_size_of(problem) == 0


def vec_size_of(problem: Window) -> int:
    return FULL_ALIGNMENT // itemsize(problem.dtype)
