"""The families for sm_90a: TMA copies and warpgroup products."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.model import (
    Divisor,
    Int32,
    Int64,
    Launch,
    Plan,
    Target,
    TensorMap,
    ceil_div,
    choice,
    round_up,
)
from warpwave.ops.linear.family import Family, Matrix, Operands, linear_kernel
from warpwave.ops.linear.problem import LinearProblem

# As in pipeline.h.
STEP_K = 64
ROW_BYTES = 128
_BARRIER_BYTES = 1024
_MAX_STAGES = 32
# What the driver keeps of a multiprocessor's shared memory for each block.
_RESERVED_BYTES = 1024


def _tensor_map(matrix: Matrix, rows: int, columns: int, box_rows: int) -> TensorMap:
    return TensorMap(matrix.name, (rows, columns), 2 * matrix.pitch, (box_rows, STEP_K))


def _clusters_at_once(size: int, target: Target) -> int:
    return max(target.units * (132, 66, 39, 30, 22, 17, 15, 15)[size - 1] // 132, 1)


def _prefetch_bytes(mebibytes: int, problem: LinearProblem, split: int) -> int:
    return min(round_up(mebibytes * 2**20 // (problem.N * split), 256), problem.K // 8 * 16)


@dataclass(frozen=True)
class Hopper(Family):
    vector_rows: ClassVar[bool] = True

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.arch == "sm_90a"


@dataclass(frozen=True)
class Split(Hopper):
    """Tiles of `m` by `n` results, each computed by a cluster of `split` blocks."""

    family: ClassVar[str] = "wgmma_split"

    m: int = choice(8, 16, 32, 48, 64, 96, 128, 192, 256)
    n: int = choice(*range(8, 129, 8))
    split: int = choice(1, 2, 3, 4, 5, 6, 7, 8)
    # How many blocks fit on a multiprocessor. Room for more lets the next launch start early.
    share: int = choice(1, 2, 3, 4)
    ahead: int = choice(0, 2, 4, 8, 16, 32)
    lead: int = choice(0, 4, 8, 16, 32, 9999)

    @classmethod
    def candidates(cls, problem: LinearProblem, target: Target) -> Iterable[Self]:
        heights = cls.space()["m"]
        tallest = next((m for m in heights if m >= problem.M), heights[-1])
        for m, split in itertools.product(heights, cls.space()["split"]):
            if not tallest // 16 <= m <= tallest:
                continue
            blocks_per_column = ceil_div(problem.M, m) * split
            widths = {64, 128}
            for blocks in (target.units, 2 * target.units):
                if columns := blocks // blocks_per_column:
                    widths.add(min(round_up(ceil_div(problem.N, columns), 8), 128))
            for n, share in itertools.product(sorted(widths), (1, 2)):
                yield cls(m, n, split, share, 4, 9999 if problem.N * problem.K < 2**23 else 8)

    @property
    def warpgroups(self) -> int:
        return ceil_div(self.n, 64)

    def blocks(self, problem: LinearProblem) -> int:
        return ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n) * self.split

    def steps(self, problem: LinearProblem) -> int:
        return ceil_div(problem.K, STEP_K * self.split)

    def memory(self, problem: LinearProblem, target: Target) -> tuple[int, int, int]:
        """The count of stages, where the inbox starts, and the bytes of shared memory."""
        room = (target.shared_bytes + _RESERVED_BYTES) // self.share - _RESERVED_BYTES
        stage = (self.n + self.m) * ROW_BYTES
        overread = max(64 * self.warpgroups - self.n - self.m, 0) * ROW_BYTES
        inbox = round_up(self.warpgroups * self.m // 2, self.split) * 512 if self.split > 1 else 0
        own_inbox = inbox if inbox <= room // 6 else 0
        free = room - _BARRIER_BYTES - overread - own_inbox
        stages = min(free // stage, self.steps(problem), _MAX_STAGES)
        end = _BARRIER_BYTES + stages * stage + overread
        start = end if own_inbox else _BARRIER_BYTES
        return stages, start, max(end, start + inbox)

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        if self.split > ceil_div(problem.K, STEP_K) or self.blocks(problem) >= 2**31:
            return False
        stages, _, nbytes = self.memory(problem, target)
        return stages >= min(2, self.steps(problem)) and nbytes <= target.shared_bytes

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        waves = ceil_div(
            self.blocks(problem) // self.split,
            _clusters_at_once(self.split, target)
            if self.share == 1
            else target.units // self.split,
        )
        step = (
            max(0.1, (self.m + self.n) / 1200, self.warpgroups * self.m / 820)
            + (self.m + self.n) * 2e-4
        )
        fixed = (self.split > 1) * 0.5 + self.m * self.n / 16e3 * (1 + (self.split > 1))
        stream = 2 * problem.N * problem.K / 3e6
        busy = waves * (self.steps(problem) * step + fixed)
        return 2 + max(busy, stream) + 0.1 * busy

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        kernel = linear_kernel("wgmma_split.cu", problem, WIDTH=self.m, WARPGROUPS=self.warpgroups)
        stages, inbox_offset, shared_bytes = self.memory(problem, target)
        arguments = (
            _tensor_map(operands.x, problem.M, problem.K, self.m),
            _tensor_map(operands.weight, problem.N, problem.K, self.n),
            *map(Int32, (problem.M, problem.N, problem.K, self.n, stages)),
            *map(Divisor, (self.split, ceil_div(problem.M, self.m))),
            *map(
                Int32, (inbox_offset, _prefetch_bytes(self.ahead, problem, self.split), self.lead)
            ),
            operands.weight.pointer,
            Int64(operands.weight.pitch),
            Int32(operands.out.aligned),
            *operands.epilogue,
        )
        threads = 128 * self.warpgroups + 64
        blocks = self.blocks(problem)
        return Plan((Launch(kernel, blocks, threads, arguments, shared_bytes, self.split, True),))


@dataclass(frozen=True)
class Persistent(Hopper):
    """One block for each multiprocessor, which walks through tiles of 128 by `n` results."""

    family: ClassVar[str] = "wgmma_persistent"

    m: int = choice(64, 128)
    n: int = choice(*range(32, 257, 16))
    down: int = choice(1, 2, 4)
    across: int = choice(1, 2, 4)
    # Rows of tiles that are finished before the next ones start.
    band: int = choice(2, 4, 8, 16, 32)
    # Steps of weights that a block fetches into L2 while the kernel before it still runs.
    share: int = choice(1, 2)
    ahead: int = choice(0, 2, 4, 8, 16, 32)
    lead: int = choice(0, 4, 8, 16, 32, 9999)

    @classmethod
    def candidates(cls, problem: LinearProblem, target: Target) -> Iterable[Self]:
        if problem.M > 32:
            for m, n, down, across, share in itertools.product(
                (64, 128), cls.space()["n"], (1, 2, 4), (1, 2, 4), (1, 2)
            ):
                if m * (down - 1) < problem.M and n * (across - 1) < problem.N:
                    yield cls(m, n, down, across, 16, share, 2, 8)

    def memory(self, target: Target) -> tuple[int, int]:
        room = (target.shared_bytes + _RESERVED_BYTES) // self.share - _RESERVED_BYTES
        stage, fixed = (self.m + self.n) * ROW_BYTES, _BARRIER_BYTES + self.m * ROW_BYTES
        stages = (room - fixed) // stage
        return stages, fixed + stages * stage

    @property
    def cluster(self) -> int:
        return self.down * self.across

    def tiles(self, problem: LinearProblem) -> tuple[int, int]:
        """Down and across, counting those of one cluster as one."""
        m, n = self.m * self.down, self.n * self.across
        return ceil_div(problem.M, m), ceil_div(problem.N, n)

    def waves(self, problem: LinearProblem, target: Target) -> int:
        down, across = self.tiles(problem)
        return ceil_div(down * across, _clusters_at_once(self.cluster, target))

    def fits(self, problem: LinearProblem, target: Target) -> bool:
        down, across = self.tiles(problem)
        if (self.share > 1 and (self.m > 64 or self.n > 128)) or self.memory(target)[0] < 2:
            return False
        return (
            self.n % (8 * self.down) == 0
            and self.cluster <= 8
            and problem.K > 0
            and down * across < 2**31
            and target.units >= self.cluster
        )

    def estimate(self, problem: LinearProblem, target: Target) -> float:
        loaded = self.m / self.across + self.n / self.down
        step = max(0.11, (self.m + self.n) / 1200, self.n * self.m / 52e3) + loaded * 2e-4
        busy = self.waves(problem, target) * (ceil_div(problem.K, STEP_K) * step + 0.3)
        return 2.5 + self.n / 200 + max(busy, 2 * problem.N * problem.K / 3e6) + 0.05 * busy

    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan:
        kernel = linear_kernel("wgmma_persistent.cu", problem, TILE_M=self.m, WIDTH=self.n)
        stages, shared_bytes = self.memory(target)
        down, across = self.tiles(problem)
        # No more blocks than the waves need: the rest would only share the power and the cache.
        clusters = ceil_div(down * across, self.waves(problem, target))
        band = min(ceil_div(self.band, self.down), down)
        arguments = (
            _tensor_map(operands.x, problem.M, problem.K, self.m // self.across),
            _tensor_map(operands.weight, problem.N, problem.K, self.n // self.down),
            *map(
                Int32,
                (
                    problem.M,
                    problem.N,
                    problem.K,
                    stages,
                    self.down // 2,
                    self.across // 2,
                    down * across,
                ),
            ),
            *map(Divisor, (band * across, band, down % band or band)),
            *map(Int32, (_prefetch_bytes(self.ahead, problem, 1), self.lead)),
            operands.weight.pointer,
            Int64(operands.weight.pitch),
            Int32(operands.out.aligned),
            *operands.epilogue,
        )
        blocks = clusters * self.cluster
        return Plan(
            (
                Launch(
                    kernel,
                    blocks,
                    384 if self.m == 128 else 192,
                    arguments,
                    shared_bytes,
                    self.cluster,
                    True,
                ),
            )
        )


FAMILIES = (Split, Persistent)
