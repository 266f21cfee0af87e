"""What the families on gemm.h share: a tile for each block, and split-K."""

import bisect
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from warpwave.core import Cost, Kernel, Plan, Target, ceil_div, round_up
from warpwave.core.hardware import hardware_of
from warpwave.ops.common.streaming import launched
from warpwave.ops.gemm.family import MAX_PARTIAL_BYTES, SPLIT_K_ALIGNMENT, Family
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm

SPLITS = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128)
# The cost model counts an H100's cycles: those of a microsecond, and those of a load.
_CLOCK = 1750
_LOAD_CYCLES = 900


@dataclass(frozen=True)
class Tiling(Family):
    """A block computes `m` by `n` results, in k-tiles of `k`, over one of `split_k` parts of K."""

    m: int
    n: int
    k: int
    split_k: int

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    def splits(self) -> int:
        return self.split_k

    def with_splits(self, problem: Gemm, target: Target) -> Iterable[Self]:
        """Itself, and the most parts of K that leave each SM at most 1, 2, 3, 4 or 6 blocks."""
        most, blocks = problem.K // max(2 * SPLIT_K_ALIGNMENT, self.k), self._blocks(problem)
        wanted = (min(per_sm * target.compute_units // blocks, most) for per_sm in (1, 2, 3, 4, 6))
        splits = {SPLITS[max(bisect.bisect(SPLITS, split) - 1, 0)] for split in wanted}
        return [self, *(replace(self, split_k=split) for split in sorted(splits - {1}))]

    def fits(self, problem: Gemm, target: Target) -> bool:
        if self.split_k > 1 and self.partial_bytes(problem) > MAX_PARTIAL_BYTES:
            return False
        return self.threads <= target.max_threads and self._blocks(problem) < 2**31

    def _tiles(self, problem: Gemm) -> tuple[int, int]:
        return ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)

    def _blocks(self, problem: Gemm) -> int:
        tiles_m, tiles_n = self._tiles(problem)
        return problem.batch * tiles_m * tiles_n * self.split_k

    def _launch(self, kernel: Kernel, operands: Operands, target: Target, shared: int = 0) -> Plan:
        blocks = self._blocks(operands.problem)
        return launched(kernel, blocks, self.threads, target, *operands.arguments, shared=shared)

    def _cost(
        self, problem: Gemm, target: Target, k_tile_cycles: float, resident: int, in_flight: int
    ) -> Cost:
        """A k-tile keeps an SM busy that long, and `in_flight` of them are being loaded."""
        k_tiles = ceil_div(round_up(ceil_div(problem.K, self.split_k), SPLIT_K_ALIGNMENT), self.k)
        blocks_per_sm = ceil_div(self._blocks(problem), target.compute_units)
        waves = ceil_div(blocks_per_sm, resident)
        # Each of four schedulers needs several warps to hide their waits.
        warps = min(blocks_per_sm, resident) * self.threads / 32
        busy = blocks_per_sm * k_tiles * k_tile_cycles * max(1, 4 / warps) * (1 + 0.6 / warps)
        hardware = hardware_of(target)
        serial = {
            "start": 1,
            "waves": waves * _LOAD_CYCLES / _CLOCK,
            "stores": blocks_per_sm * self.m * self.n / 16 / _CLOCK,
        }
        limits = {
            "compute": busy / _CLOCK,
            "latency": waves * k_tiles * _LOAD_CYCLES / in_flight / _CLOCK,
            "memory": problem.operand_bytes / (hardware.memory_bytes * target.compute_units),
        }
        return Cost(f"{self.family} {problem.dtype}", serial, limits)
