"""The families for quantised operands that use `mma.sync`, on NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import NULL, Arguments, Cost, EarlyRead, Int32, Plan, Target, ceil_div, choice
from warpwave.core.cost import COMPUTE
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.gemm.family import streams_weights
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.family import (
    PROMOTION_K,
    QuantizedVectorFamily,
    as_pairs,
    block_macros,
    has_8bit_mma,
    has_blocks_of,
    is_blockwise,
)
from warpwave.ops.gemm.sm80.mma import AFTER_WAIT, MmaDirect
from warpwave.ops.gemm.sm80.mma_tiled import ROW_BYTES, MmaTiles
from warpwave.ops.gemm.tiling import SPLITS

# Those with an mma.sync for fp8, as in quantized.h.
_FP8_CAPABILITIES = (89, 120, 121)
# For each tile (m, n): the steps that a warp has in flight, and a thread's registers. The first is
# for two 8-bit operands, and the others for a 16-bit A beside a B of 8 and of 4 bits.
_DIRECT_TILES = (
    {
        (8, 16): (4, 96),
        (8, 32): (2, 128),
        (16, 16): (4, 168),
        (16, 32): (2, 168),
        (32, 32): (2, 255),
    },
    {(4, 16): (4, 96), (4, 32): (2, 128), (8, 16): (4, 128), (8, 32): (2, 128), (16, 32): (2, 168)},
    {
        (2, 16): (4, 128),
        (2, 32): (2, 128),
        (8, 16): (2, 128),
        (8, 32): (2, 128),
        (16, 32): (2, 168),
    },
)


def scale_macros(problem: Gemm) -> dict[str, int]:
    """For quantized.h."""
    return block_macros(problem) | {"BLOCKWISE": is_blockwise(problem)}


def scale_arguments(operands: Operands) -> Arguments:
    """Whether B's scales and its zero points may be read early, and then SCALE_PARAMETERS."""
    of_b = (grid.pointer for grid in operands.grids[1:])
    early = (Int32(1) if pointer == NULL else EarlyRead(pointer.name) for pointer in of_b)
    return *early, *operands.scale_arguments


@dataclass(frozen=True)
class QuantizedDirect(QuantizedVectorFamily, MmaDirect):
    family: ClassVar[str] = "quantized_direct"

    m: int = choice(2, 4, 8, 16, 32)
    n: int = choice(16, 32)
    warps: int = choice(2, 3, 4, 6, 7, 8, 12, 14, 16)

    @staticmethod
    def _tiles(problem: Gemm) -> dict[tuple[int, int], tuple[int, int]]:
        return _DIRECT_TILES[0 if problem.a.scheme else 8 // problem.b.bits]

    def _tile(self, problem: Gemm) -> tuple[int, int]:
        return self._tiles(problem)[self.m, self.n]

    def fuses_norm(self, problem: Gemm) -> bool:
        return False

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if cls.most_rows < problem.M:
            return []
        least = min(m for m, _ in cls._tiles(problem))
        return [
            cls(m, n, warps, 0, AFTER_WAIT)
            for (m, n), warps in itertools.product(cls._tiles(problem), cls.space()["warps"])
            if m < 4 * problem.M or m == least
        ]

    def fits(self, problem: Gemm, target: Target) -> bool:
        if (self.m, self.n) not in self._tiles(problem):
            return False
        _, registers = self._tile(problem)
        if self.threads * registers > REGISTERS_PER_SM:
            return False
        has_room = (
            self.blocks(problem) < 2**31 and self.shared_bytes(problem) <= target.shared_bytes
        )
        sharing = PROMOTION_K if problem.a.scheme else 128 // problem.b.bits
        return problem.K > 0 and has_room and has_blocks_of(problem, sharing)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        cost = super().gemm_cost(problem, target)
        elements = ceil_div(self.blocks(problem), target.compute_units) * self.n * problem.K
        kind = f"{problem.a.scheme and problem.a.scheme.format}_{problem.b.bits}"
        limits = {**cost.limits, f"converting_{kind}": elements / 2e5}
        serial = {**cost.serial, "scales": cost.serial["rounds"] * is_blockwise(problem)}
        return Cost(self.family, serial, limits, f"{kind} {cost.tile}")

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        steps, registers = self._tile(problem)
        kernel = operands.kernel(
            "sm80/quantized_direct.cu",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            STEPS=steps,
            REGISTERS=registers,
            STREAMS_B=streams_weights(problem, ceil_div(problem.M, self.m)),
            **scale_macros(problem),
        )
        settings = *self._pdl_arguments(operands, target), *scale_arguments(operands)
        return self._launch(kernel, problem, operands, target, *settings)


@dataclass(frozen=True)
class QuantizedMma(QuantizedVectorFamily, MmaTiles):
    """For two 8-bit operands and any M."""

    family: ClassVar[str] = "quantized_mma"

    n: int = choice(128)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return has_8bit_mma(problem)

    @property
    def _warps_n(self) -> int:
        return 4

    def fits(self, problem: Gemm, target: Target) -> bool:
        with_scales = self.shared_bytes(problem) + 8 * self.threads
        return with_scales <= target.shared_bytes and super().fits(problem, target)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        shapes = itertools.product(*cls.space().values())
        return [cls(128, 128, 3)] if target.arch == "sm_90a" else itertools.starmap(cls, shapes)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        cost = super().gemm_cost(as_pairs(problem), target)
        if target.arch == "sm_90a":  # which needs it only for a gate that wgmma's tiles cannot take
            return Cost.unfitted(4 * cost.microseconds)
        converts = problem.b.dtype != "int8" and target.capability not in _FP8_CAPABILITIES
        serial = {"converting": cost.limits[COMPUTE] * converts}
        serial["scales"] = 0.3 * cost.limits[COMPUTE] * is_blockwise(problem)
        return cost._replace(model=self.family, serial={**cost.serial, **serial})

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        kernel = operands.kernel("sm80/quantized_mma.cu", **self.macros, **scale_macros(problem))
        settings = Int32(operands.out.aligned), *operands.scale_arguments
        return self._launch(kernel, problem, operands, target, *settings)


@dataclass(frozen=True)
class MixedInputTiles(QuantizedVectorFamily, MmaTiles):
    """For a 16-bit A with any M."""

    n: int = choice(128, 256)
    stages: int = choice(3, 4)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return super().serves(problem) and not problem.a.scheme and has_blocks_of(problem, 32)

    @property
    def _warps_m(self) -> int:
        return ceil_div(self.m, 64)

    @property
    def _warps_n(self) -> int:
        return 4

    def shared_bytes(self, problem: Gemm) -> int:
        return self.stages * (self.m * ROW_BYTES + problem.b.nbytes(self.n * self.block_k))

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        cost = super().gemm_cost(problem, target)
        converting = {f"converting_{problem.b.bits}": cost.limits[COMPUTE] * 16 / min(self.m, 64)}
        return cost._replace(model="mma_mixed_input", serial={**cost.serial, **converting})

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        macros = self.macros | block_macros(problem)
        kernel = operands.kernel("sm80/mma_mixed_input.cu", BLOCKWISE=True, **macros)
        settings = Int32(operands.out.aligned), Int32(self._split_size(problem))
        return self._launch(kernel, problem, operands, target, *settings, *operands.scale_arguments)


@dataclass(frozen=True)
class MmaMixedInput(MixedInputTiles):
    family: ClassVar[str] = "mma_mixed_input"

    split_k: int = choice(*SPLITS)

    @property
    def splits(self) -> int:
        return self.split_k

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if target.arch == "sm_90a":  # which has mixed_input
            return
        for tile in cls._useful_tiles(problem):
            splits = 1, *cls(*tile, 1).useful_splits(problem, target)
            yield from (cls(*tile, split_k) for split_k in splits)


FAMILIES = (QuantizedDirect, QuantizedMma, MmaMixedInput)
