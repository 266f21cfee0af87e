"""The simple families that run on every device: the ladder's lower rungs, and one for small M."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Kernel, Launch, Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm

# Multiply-adds per microsecond and compute unit. They only rank these among the other families.
_GPU_RATE = 60_000
_CPU_RATE = 2_000
_SIDE = 16  # as in shared_tile.h


@dataclass(frozen=True)
class _Simple(Family):
    threads: ClassVar[int] = _SIDE * _SIDE

    @abstractmethod
    def _kernel(self, operands: Operands) -> Kernel: ...

    @abstractmethod
    def _blocks(self, problem: Gemm) -> int: ...

    @abstractmethod
    def _block_work(self, problem: Gemm) -> float:
        """In the time of multiply-adds."""

    def fits(self, problem: Gemm, target: Target) -> bool:
        return self.threads <= target.max_threads and self._blocks(problem) < 2**31

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        rate = (_CPU_RATE if target.is_cpu else _GPU_RATE) * 4 / itemsize(problem.accum_dtype)
        blocks_per_unit = ceil_div(self._blocks(problem), target.compute_units)
        # Nothing in these kernels overlaps a GPU's loads with its arithmetic.
        bandwidth = hardware_of(target).memory_bytes * target.compute_units
        loads = 0 if target.is_cpu else problem.operand_bytes / bandwidth
        return Cost.unfitted(5 + loads + blocks_per_unit * self._block_work(problem) / rate)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        kernel, blocks = self._kernel(operands), self._blocks(problem)
        return Plan((Launch(kernel, blocks, self.threads, operands.arguments),))


@dataclass(frozen=True)
class Naive(_Simple):
    """A thread for each result. Nothing is padded, so it suits large batches of tiny GEMMs."""

    family: ClassVar[str] = "naive"

    coalesced: int = choice(0, 1)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return [cls(1)] if problem.batch > 1 or problem.b.layout == "columns" else []

    def _kernel(self, operands: Operands) -> Kernel:
        return operands.kernel("portable/naive.cl", THREADS=self.threads, COALESCED=self.coalesced)

    def _blocks(self, problem: Gemm) -> int:
        return ceil_div(problem.batch * problem.M * problem.N, self.threads)

    def _block_work(self, problem: Gemm) -> float:
        is_coalesced = self.coalesced and problem.b.layout == "columns"
        return self.threads * (60 + problem.K * (6 if is_coalesced else 24))


@dataclass(frozen=True)
class Shared(_Simple):
    """Tiles of both operands in shared memory, and `thread_m` results in each thread."""

    family: ClassVar[str] = "shared"

    thread_m: int = choice(1, 4)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        return [cls(1)] if problem.batch > 1 else []

    def _kernel(self, operands: Operands) -> Kernel:
        return operands.kernel("portable/shared.cl", THREAD_M=self.thread_m)

    def _blocks(self, problem: Gemm) -> int:
        return (
            problem.batch * ceil_div(problem.M, self.thread_m * _SIDE) * ceil_div(problem.N, _SIDE)
        )

    def _block_work(self, problem: Gemm) -> float:
        return _tile_work(self.thread_m * _SIDE, _SIDE, problem)


@dataclass(frozen=True)
class Tiled(_Simple):
    """Tiles of both operands in shared memory, and a tile of the result in each thread."""

    family: ClassVar[str] = "tiled"

    m: int = choice(16, 64, 128)
    n: int = choice(64, 128)

    def fits(self, problem: Gemm, target: Target) -> bool:
        size = itemsize(problem.accum_dtype)
        has_registers = self.m * self.n * size <= 2**16
        has_memory = (self.m + self.n + 2) * _SIDE * size <= target.shared_bytes
        return has_registers and has_memory and super().fits(problem, target)

    def _kernel(self, operands: Operands) -> Kernel:
        return operands.kernel("portable/tiled.cl", BLOCK_M=self.m, BLOCK_N=self.n)

    def _blocks(self, problem: Gemm) -> int:
        return problem.batch * ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)

    def _block_work(self, problem: Gemm) -> float:
        return _tile_work(self.m, self.n, problem)


@dataclass(frozen=True)
class Gemv(_Simple):
    """For small M: the threads of a block split the dot products of one row of B."""

    family: ClassVar[str] = "gemv"
    threads: ClassVar[int] = 64

    m: int = choice(1, 4, 8)

    def _kernel(self, operands: Operands) -> Kernel:
        return operands.kernel("portable/gemv.cl", BLOCK_M=self.m, THREADS=self.threads)

    def _blocks(self, problem: Gemm) -> int:
        return problem.batch * ceil_div(problem.M, self.m) * problem.N

    def _block_work(self, problem: Gemm) -> float:
        layouts = ((self.m, problem.a.layout), (1, problem.b.layout))
        loads = sum(count * (8 if layout == "columns" else 1) for count, layout in layouts)
        return 8 * loads * (problem.K + 6 * self.threads)


def _tile_work(m: int, n: int, problem: Gemm) -> float:
    # The sum stands for the loads of a step, which small tiles use less well.
    return (m * n * (1 + problem.is_complex) + 24 * (m + n)) * round_up(problem.K, _SIDE)


FAMILIES = (Gemv, Tiled, Shared, Naive)
