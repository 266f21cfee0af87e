"""The families for quantised operands that use `mma.sync`, on NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import NULL, Arguments, Cost, EarlyRead, Int32, Plan, Target, ceil_div, choice
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.family import streams_weights
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.family import (
    PROMOTION_K,
    QuantizedVectorFamily,
    block_columns,
    has_blocks_of,
    is_blockwise,
)
from warpwave.ops.gemm.sm80.mma import AFTER_WAIT, MmaDirect

_HEADER = Path(__file__).with_name("quantized.h")
# For each tile (m, n): the steps that a warp has in flight, and a thread's registers. The first is
# for two 8-bit operands, and the others for a 16-bit A beside a B of 8 and of 4 bits.
_DIRECT_TILES = (
    {
        (8, 16): (4, 128),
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


def scale_arguments(operands: Operands) -> Arguments:
    """For SCALE_PARAMETERS, and the `ScaleColumns` of quantized.h."""
    problem = operands.problem
    a_block, b_block = (block_columns(one) or problem.K for one in (problem.a, problem.b))
    columns = packed_struct(_HEADER, "ScaleColumns", a_block=a_block, b_block=b_block, K=problem.K)
    return *operands.scale_arguments, columns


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
        if (self.m, self.n) not in self._tiles(problem) or self.threads * self._tile(problem)[
            1
        ] > 2**16:
            return False
        has_room = self.blocks(problem) < 2**31 and self.shared_bytes <= target.shared_bytes
        sharing = PROMOTION_K if problem.a.scheme else 128 // problem.b.bits
        return problem.K > 0 and has_room and has_blocks_of(problem, sharing)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        cost = super().gemm_cost(problem, target)
        elements = ceil_div(self.blocks(problem), target.compute_units) * self.n * problem.K
        if not cost.model:
            return Cost.unfitted(cost.microseconds + elements / 4e5)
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
            BLOCKWISE=is_blockwise(problem),
            STREAMS_B=streams_weights(problem, ceil_div(problem.M, self.m)),
        )
        of_b = (grid.pointer for grid in operands.grids[1:])
        early = (Int32(1) if pointer == NULL else EarlyRead(pointer.name) for pointer in of_b)
        settings: Arguments = (*self._pdl_arguments(operands, target), *early)
        return self._launch(
            kernel, problem, operands, target, *settings, *scale_arguments(operands)
        )


FAMILIES = (QuantizedDirect,)
