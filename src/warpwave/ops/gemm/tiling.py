"""What the families for wide types share: a tile for each block, and split-K."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from warpwave.core import Target, ceil_div, round_up
from warpwave.core.hardware import hardware_of
from warpwave.ops.gemm.family import MAX_PARTIAL_BYTES, SPLIT_K_ALIGNMENT, Family
from warpwave.ops.gemm.problem import Gemm

SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)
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
        """Itself and, where its tiles leave the device half empty, the splits that fill it."""
        yield self
        room = ceil_div(2 * target.compute_units, self._blocks(problem))
        useful = [s for s in SPLITS[1:] if s < 2 * room and 4 * SPLIT_K_ALIGNMENT * s <= problem.K]
        yield from (replace(self, split_k=split) for split in useful[-2:] if room > 2)

    def fits(self, problem: Gemm, target: Target) -> bool:
        if self.split_k > 1 and self.partial_bytes(problem) > MAX_PARTIAL_BYTES:
            return False
        return self.threads <= target.max_threads and self._blocks(problem) < 2**31

    def _blocks(self, problem: Gemm) -> int:
        tiles = ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)
        return problem.batch * tiles * self.split_k

    def _microseconds(
        self, problem: Gemm, target: Target, k_tile_cycles: float, resident: int, in_flight: int
    ) -> float:
        """A k-tile keeps an SM busy that long, and `in_flight` of them are being loaded."""
        k_tiles = ceil_div(round_up(ceil_div(problem.K, self.split_k), SPLIT_K_ALIGNMENT), self.k)
        blocks_per_sm = ceil_div(self._blocks(problem), target.compute_units)
        waves = ceil_div(blocks_per_sm, resident)
        # Each of four schedulers needs several warps to hide their waits.
        warps = min(blocks_per_sm, resident) * self.threads / 32
        busy = blocks_per_sm * k_tiles * k_tile_cycles * max(1, 4 / warps) * (1 + 0.6 / warps)
        waiting = waves * k_tiles * _LOAD_CYCLES / in_flight
        ends = waves * 2 * _LOAD_CYCLES + blocks_per_sm * self.m * self.n / 16
        hardware = hardware_of(target)
        memory = problem.operand_bytes / (hardware.memory_bytes * target.compute_units)
        return hardware.launch_us + max(
            (max(busy, waiting) + ends) / _CLOCK, memory + 0.1 * busy / _CLOCK
        )
