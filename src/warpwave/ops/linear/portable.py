"""The families that run on every device, for operands of any strides."""

from dataclasses import dataclass
from typing import ClassVar

from warpwave.model import Arguments, Int32, Int64, Launch, Plan, Target, ceil_div, choice, round_up
from warpwave.ops.linear.family import Family, Operands, linear_kernel
from warpwave.ops.linear.problem import LinearProblem

# Multiply-adds per microsecond and compute unit. They only rank these among the other families.
_GPU_RATE = 60_000
_CPU_RATE = 2_000


def strided_arguments(problem: LinearProblem, operands: Operands) -> Arguments:
    x, weight = operands.x, operands.weight
    return (
        *(x.pointer, Int64(x.pitch), Int64(x.step)),
        *(weight.pointer, Int64(weight.pitch), Int64(weight.step)),
        *map(Int32, (problem.M, problem.N, problem.K)),
        *operands.epilogue,
    )


def _microseconds(blocks: int, work_per_block: float, target: Target) -> float:
    rate = _CPU_RATE if target.is_cpu else _GPU_RATE
    return 5 + ceil_div(blocks, target.units) * work_per_block / rate


@dataclass(frozen=True)
class Tiled(Family):
    """Tiles of both operands in shared memory, and a tile of the result in each thread."""

    family: ClassVar[str] = "tiled"
    threads: ClassVar[int] = 256

    m: int = choice(16, 64, 128)
    n: int = choice(64, 128)

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        return self.threads <= target.max_threads

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        # The sum stands for the loads of a step, which small tiles use less well.
        work = (self.m * self.n + 24 * (self.m + self.n)) * round_up(problem.K, 16)
        return _microseconds(self._blocks(problem), work, target)

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        kernel = linear_kernel("tiled.cl", problem, TILE_M=self.m, TILE_N=self.n)
        arguments = strided_arguments(problem, operands)
        return Plan((Launch(kernel, self._blocks(problem), self.threads, arguments),))

    def _blocks(self, problem: LinearProblem) -> int:
        return ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)


@dataclass(frozen=True)
class Dots(Family):
    """For few rows: the threads of a block share the dot products of one row of weights."""

    family: ClassVar[str] = "dots"
    threads: ClassVar[int] = 64

    m: int = choice(1, 4, 8)

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        return self.threads <= target.max_threads and self._blocks(problem) < 2**31

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        work = 8 * (self.m + 1) * (problem.K + 6 * self.threads)
        return _microseconds(self._blocks(problem), work, target)

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        kernel = linear_kernel("dots.cl", problem, TILE_M=self.m, THREADS=self.threads)
        arguments = strided_arguments(problem, operands)
        return Plan((Launch(kernel, self._blocks(problem), self.threads, arguments),))

    def _blocks(self, problem: LinearProblem) -> int:
        return ceil_div(problem.M, self.m) * problem.N


FAMILIES = (Dots, Tiled)
