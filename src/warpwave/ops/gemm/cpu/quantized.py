"""The families for quantised operands on the CPU, which decode them in vector registers."""

import math
from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import Cost, Int32, Launch, Plan, Target, ceil_div, choice, round_up
from warpwave.ops.gemm.cpu import cost_model
from warpwave.ops.gemm.cpu.unpacked import part_size
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.family import QuantizedFamily, block_columns

_LINE = 32


def _macros(problem: Gemm, target: Target) -> dict[str, int]:
    """For decoding.h."""
    blocks = {"A_BLOCK": block_columns(problem.a), "B_BLOCK": block_columns(problem.b)}
    return {"LANES": cost_model.lanes(problem, target), **blocks}


@dataclass(frozen=True)
class QuantizedGemv(QuantizedFamily):
    """Dot products for small M. B is decoded once for every `m` rows of A."""

    family: ClassVar[str] = "quantized_gemv"
    max_rows: ClassVar[int] = 64
    max_block_n: ClassVar[int] = 512
    # Of A as float32, which stays in the L1 cache.
    a_elements: ClassVar[int] = 8192

    m: int = choice(1, 2, 4)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    def fits(self, problem: Gemm, target: Target) -> bool:
        return self.max_rows >= problem.M and block_columns(problem.b) % _LINE == 0

    def fuses_gate(self, problem: Gemm) -> bool:
        return True

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        return role != "b" or matrix.col_stride == 1

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        m, lanes = self.m, cost_model.lanes(problem, target)
        instructions = ceil_div(problem.M, m) * problem.N * (problem.K / lanes * (m + 2) + 20 * m)
        nbytes = problem.b.nbytes(problem.N * problem.K)
        blocks = ceil_div(problem.out_columns, self._block_n(problem, target))
        return Cost.unfitted(cost_model.microseconds(instructions, nbytes, blocks, target))

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        kernel = operands.kernel(
            "cpu/quantized_gemv.cl",
            BLOCK_M=self.m,
            BLOCK_N=self._tile_n(target),
            MAX_BLOCK_N=self.max_block_n,
            DEPTH=self.a_elements // self.m,
            LINES=math.gcd(block_columns(problem.b), 128) // _LINE,
            **_macros(problem, target),
        )
        block_n = self._block_n(problem, target)
        arguments = (*operands.scale_arguments, *operands.arguments, Int32(block_n))
        return Plan((Launch(kernel, ceil_div(problem.out_columns, block_n), 1, arguments),))

    def _tile_n(self, target: Target) -> int:
        return min(4, cost_model.registers(target) // 2 // self.m)

    def _block_n(self, problem: Gemm, target: Target) -> int:
        # Several blocks for each core, so that one that starts late can take fewer.
        least = ceil_div(problem.out_columns, self.max_block_n)
        parts = round_up(least, 4 * target.compute_units)
        return part_size(problem.out_columns, parts, 8)


FAMILIES = (QuantizedGemv,)
