"""What the families on gemm.h share: a tile for each block, and split-K."""

import bisect
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from warpwave.core import Cost, Kernel, Plan, Target, ceil_div, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.streaming import launched, spreading_bytes
from warpwave.ops.gemm.family import SPLIT_K_ALIGNMENT, Family
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm, Operand

SPLITS = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128)
# The cost model counts an H100's cycles: those of a microsecond, and those of a load.
_CLOCK = 1750
_LOAD_CYCLES = 900
_SECTOR_PAIR = 64  # the bytes that come from memory at once
_LOAD_TERMS = ("k_major", "ragged_k_major", "ragged_mn_major", "few_rows", "short_lines")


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
        most = problem.K // max(2 * SPLIT_K_ALIGNMENT, self.k)
        splits = useful_splits(self._blocks(problem), most, target)
        return [self, *(replace(self, split_k=split) for split in splits)]

    def fits(self, problem: Gemm, target: Target) -> bool:
        if not self.has_room_for_partials(problem):
            return False
        return self.threads <= target.max_threads and self._blocks(problem) < 2**31

    def _tiles(self, problem: Gemm) -> tuple[int, int]:
        return ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)

    def _blocks(self, problem: Gemm) -> int:
        tiles_m, tiles_n = self._tiles(problem)
        return problem.batch * tiles_m * tiles_n * self.split_k

    def _launch(
        self,
        kernel: Kernel,
        operands: Operands,
        target: Target,
        resident: int,
        *,
        static: int = 0,
        dynamic: int = 0,
    ) -> Plan:
        """The last two are the kernel's bytes of shared memory."""
        blocks = self._blocks(operands.problem)
        shared = max(dynamic, spreading_bytes(blocks, resident, target) - static)
        # The blocks of an early reduction would crowd a full grid.
        is_late = self.split_k > 1 and blocks > target.compute_units
        arguments = replace(operands, triggers_late=is_late).arguments
        return launched(kernel, blocks, self.threads, target, *arguments, shared=shared)

    def _cost(
        self,
        problem: Gemm,
        target: Target,
        k_tile_cycles: float,
        *,
        resident: int,
        in_flight: int,
        tile: str,
        is_transposed: bool = False,
    ) -> Cost:
        """A k-tile keeps an SM busy that long, and `in_flight` of them are being loaded."""
        k_tiles = ceil_div(round_up(ceil_div(problem.K, self.split_k), SPLIT_K_ALIGNMENT), self.k)
        per_sm = ceil_div(self._blocks(problem), target.compute_units)
        waves, (tiles_m, tiles_n) = ceil_div(per_sm, resident), self._tiles(problem)
        # Each of four schedulers needs several warps to hide their waits.
        warps = min(per_sm, resident) * self.threads / 32
        busy = per_sm * k_tiles * k_tile_cycles * max(1, 4 / warps) / _CLOCK
        stores = per_sm * self.m * self.n / 16 / _CLOCK
        serial = {
            "start": 1,
            "waves": waves * _LOAD_CYCLES / _CLOCK,
            "blocks": 0.1 * per_sm * self.threads / 256,
            "exposed_blocks": 0.5 * per_sm / min(per_sm, resident),
            "few_warps": 0.6 * busy / warps,
            "lone_block": 0.05 * busy * (min(per_sm, resident) == 1),
            "barriers": waves * k_tiles * 30 / _CLOCK,
            "stores": stores / min(per_sm, resident),
            "ragged_stores": stores * (problem.N % _vector(problem.a) > 0),
            "register_stores": stores * self.m * self.n / self.threads / 64,
            "transposed_stores": stores * is_transposed,
            **dict.fromkeys(_LOAD_TERMS, 0.0),
        }
        for operand, rows, side in ((problem.a, problem.M, self.m), (problem.b, problem.N, self.n)):
            loads = per_sm * k_tiles * side * self.k / 128 / _CLOCK
            if operand.layout != "columns":
                serial["k_major"] += loads
                serial["ragged_k_major"] += 2 * loads * (problem.K % _vector(operand) > 0)
            else:
                serial["ragged_mn_major"] += 2 * loads * (rows % _vector(operand) > 0)
                if (line := operand.nbytes(min(rows, side))) < _SECTOR_PAIR and rows > 1:
                    term = "few_rows" if rows <= side else "short_lines"
                    serial[term] += per_sm * k_tiles * self.k * (1 - line / _SECTOR_PAIR) / _CLOCK
        hardware, units = hardware_of(target), target.compute_units
        loaded = problem.batch * problem.K * (problem.M * tiles_n + problem.N * tiles_m)
        own = per_sm * k_tiles * self.k * (min(self.m, problem.M) + min(self.n, problem.N))
        limits = {
            "compute": busy,
            "latency": waves * k_tiles * _LOAD_CYCLES / in_flight / _CLOCK,
            "memory": problem.operand_bytes / (hardware.memory_bytes * units),
            "l2": problem.a.nbytes(loaded) / (hardware.l2_bytes * units),
            "own_loads": problem.a.nbytes(own) / hardware.most_bytes,
        }
        return Cost(f"{self.family} {problem.dtype}", serial, limits, tile)


def useful_splits(tiles: int, most: int, target: Target) -> list[int]:
    """The most parts of K, from 2 on, that leave each SM at most 1, 2, 3, 4 or 6 blocks."""
    wanted = (min(per_sm * target.compute_units // tiles, most) for per_sm in (1, 2, 3, 4, 6))
    return sorted({SPLITS[max(bisect.bisect(SPLITS, split) - 1, 0)] for split in wanted} - {1})


def _vector(operand: Operand) -> int:
    return FULL_ALIGNMENT // itemsize(operand.dtype)
