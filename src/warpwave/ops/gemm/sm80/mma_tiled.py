"""The families on mma_tile.h for 16-bit operands, on NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Int32, Int64, Plan, Target, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma import WARP, MmaFamily
from warpwave.ops.gemm.tiling import SPLITS, useful_splits

ROW_BYTES = 128  # of a k-tile, as in mma_tile.h
_MOST_ACCUMULATORS = 128  # of a thread
_LEAST_PART = 128  # of K, with split-K


@dataclass(frozen=True)
class MmaTiles(MmaFamily):
    """K-tiles of both operands pass through a cp.async pipeline."""

    block_k: ClassVar[int] = 64

    m: int = choice(32, 64, 128)
    n: int = choice(64, 128, 256)
    stages: int = choice(2, 3, 4)

    @property
    def threads(self) -> int:
        return self._warps_m * self._warps_n * WARP

    def shared_bytes(self, problem: Gemm) -> int:
        return self.stages * (self.m + self.n) * ROW_BYTES

    @property
    def macros(self) -> dict[str, int]:
        """For mma_tile.h."""
        tile = {"BLOCK_M": self.m, "BLOCK_N": self.n, "STAGES": self.stages}
        return tile | {"WARPS_M": self._warps_m, "WARPS_N": self._warps_n}

    @property
    def _warps_m(self) -> int:
        return 2

    @property
    def _warps_n(self) -> int:
        return 4 if self.m + self.n >= 256 and self.n % 64 == 0 else 2

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        # Where wgmma is faster, more would only lengthen the search.
        if target.arch == "sm_90a" and problem.batch == 1:
            return [cls(128, 128, 3)]
        return itertools.starmap(cls, cls._useful_tiles(problem))

    @classmethod
    def _useful_tiles(cls, problem: Gemm) -> Iterable[tuple[int, int, int]]:
        space = cls.space()
        for m, n, stages in itertools.product(space["m"], space["n"], space["stages"]):
            is_filled = m < 2 * max(problem.M, 32) and n < 2 * max(problem.N, min(space["n"]))
            if is_filled and n <= 4 * m:
                yield m, n, stages

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_partials = self.has_room_for_partials(problem)
        has_registers = self.m * self.n <= _MOST_ACCUMULATORS * self.threads
        return has_partials and has_registers and super().fits(problem, target)

    def _split_size(self, problem: Gemm) -> int:
        """The columns of each part of K but the last."""
        return min(round_up(ceil_div(problem.K, self.splits), self.block_k), problem.K)

    def useful_splits(self, problem: Gemm, target: Target) -> list[int]:
        """For a variant that does not split K yet."""
        return useful_splits(self.blocks(problem), problem.K // _LEAST_PART, target)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        hardware, units, area = hardware_of(target), target.compute_units, self.m * self.n
        blocks, k_tiles = self.blocks(problem), ceil_div(self._split_size(problem), self.block_k)
        by_registers = REGISTERS_PER_SM // min(area + 80 * self.threads, 256 * self.threads)
        per_sm = ceil_div(blocks, units)
        resident = max(min(target.blocks_with(self.shared_bytes(problem)), by_registers, per_sm), 1)
        waves, warps = ceil_div(per_sm, resident), resident * self.threads / WARP
        busy = per_sm * k_tiles * area * self.block_k / hardware.tensor_core_fmas
        out_bytes = itemsize(problem.accum_dtype if self.splits > 1 else problem.out_dtype)
        stores = per_sm * min(self.m, problem.M) * self.n * out_bytes / hardware.most_bytes
        sides = (problem.a, min(self.m, problem.M)), (problem.b, min(self.n, problem.N))
        loaded = sum(operand.nbytes(rows * k_tiles * self.block_k) for operand, rows in sides)
        straddling = sum(
            operand.nbytes(rows * k_tiles * self.block_k)
            for (operand, rows), whole in zip(sides, (problem.M, problem.N), strict=True)
            if operand.nbytes(whole if operand.layout == "columns" else problem.K) % ROW_BYTES
        )
        serial = {
            "start": 1,
            "waves": waves * hardware.load_latency_us,
            "barriers": waves * k_tiles * 0.03,
            "few_warps": 0.5 * busy / warps,
            "stores": stores / resident,
            "ragged_stores": stores * (problem.out_columns % VECTOR > 0),
            "straddling": 0.1 * per_sm * straddling / hardware.most_bytes,
        }
        limits = {
            # Small tiles spend more of their time reading shared memory.
            "compute": busy * (0.75 + 24 / self.m + 24 / self.n),
            "latency": waves * k_tiles * hardware.load_latency_us / (self.stages - 1),
            "memory": problem.operand_bytes / (hardware.memory_bytes * units),
            "l2": blocks * loaded / (hardware.l2_bytes * units),
            "own_loads": per_sm * loaded / hardware.most_bytes,
        }
        return Cost("mma_tiled", serial, limits, f"{self.m}x{self.n}x{self.stages}")

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        a, b, size = operands.a, operands.b, self._split_size(problem)
        kernel = operands.kernel(
            "sm80/mma_tiled.cu",
            BATCHED=problem.batch > 1,
            SPLITS_K=self.splits > 1,
            A_K_MAJOR=a.col_stride == 1,
            B_K_MAJOR=b.col_stride == 1,
            **self.macros,
        )
        steps = (size * one.col_stride if self.splits > 1 else sum(one.items) for one in (a, b))
        settings = Int32(operands.out.aligned), Int32(size), *map(Int64, steps)
        return self._launch(kernel, problem, operands, target, *settings)


@dataclass(frozen=True)
class MmaTiled(MmaTiles):
    """For any M. It also reads an MN-major operand where it lies, if its columns are aligned."""

    family: ClassVar[str] = "mma_tiled"
    batch_axes: ClassVar[int] = 1

    m: int = choice(32, 64, 96, 128)
    n: int = choice(64, 96, 128, 160, 192, 256)

    @classmethod
    def _useful_tiles(cls, problem: Gemm) -> Iterable[tuple[int, int, int]]:
        """The sides between the powers of two are there to fill a last wave."""
        for m, n, stages in super()._useful_tiles(problem):
            is_between = m.bit_count() > 1 or n.bit_count() > 1
            if not is_between or (m > 32 and m * n > 64 * 128 and stages > 2):
                yield m, n, stages

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        if role not in ("a", "b") or matrix.col_stride == 1:
            return super().takes(role, matrix, problem)
        is_interleaved = role == "b" and problem.epilogue.is_gated and self.splits == 1
        has_panels = (self.m if role == "a" else self.n) in (64, 128, 256)
        return has_panels and matrix.transposed().aligned and not is_interleaved


@dataclass(frozen=True)
class MmaSplitK(MmaTiled):
    """For too few tiles to fill the SMs."""

    family: ClassVar[str] = "mma_splitk"
    batch_axes: ClassVar[int] = 0

    split_k: int = choice(*SPLITS[1:])

    @property
    def splits(self) -> int:
        return self.split_k

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if target.arch == "sm_90a":  # its own split-K reduces within a cluster
            return
        for tile in cls._useful_tiles(problem):
            yield from (cls(*tile, s) for s in MmaTiles(*tile).useful_splits(problem, target))


FAMILIES = (MmaTiled, MmaSplitK)
