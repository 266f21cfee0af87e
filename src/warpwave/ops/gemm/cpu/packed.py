"""The family for large GEMMs on a CPU, of any type: both operands packed, as in BLAS."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Int32, Launch, Plan, Pointer, Target, ceil_div, choice
from warpwave.core.dtypes import itemsize, real_dtype
from warpwave.core.hardware import hardware_of
from warpwave.ops.gemm.cpu import cost_model
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm

# A block's accumulators, which wait on its work-item's stack from one DEPTH of K to the next.
_MAX_ACCUM_BYTES = 384 * 1024


@dataclass(frozen=True)
class Packed(Family):
    """A register tile is `vectors` wide. A block has `panels_n` such panels, `k` deep."""

    family: ClassVar[str] = "packed"

    vectors: int = choice(1, 2, 3, 4)
    panels_n: int = choice(1, 2, 4, 8)
    k: int = choice(128, 256, 512, 1024)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        is_plain = problem.batch == 1 and problem.b.layout == "rows"
        if problem.dtype in NARROW_TYPES and is_plain:  # `PackedA` spares it packing B
            return []
        if cost_model.registers(target) == 32:
            return [cls(4, 2, 512), cls(4, 4, 256), cls(3, 4, 512), cls(1, 4, 512)]
        return [cls(2, 8, 512), cls(3, 8, 256), cls(3, 4, 512), cls(1, 8, 512)]

    def fits(self, problem: Gemm, target: Target) -> bool:
        panels = self._panels(problem, target)
        return self._tile(problem, target)[0] >= 4 and problem.batch * panels[0] * panels[1] < 2**31

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        (rows, columns), (along_m, along_n) = (
            self._tile(problem, target),
            self._panels(problem, target),
        )
        fmas, loads = rows * self.vectors, rows + self.vectors
        step = max(fmas, 1.25 * loads) + loads / 8 + 8 * fmas / self.k
        depth = problem.K * (1 + problem.is_complex)
        elements = (along_m * rows + along_n * columns) * depth
        instructions = along_m * along_n * (depth * step + 20 * fmas) + 2 * elements
        blocks = self._blocks(problem, target)
        # The operands are read, written as panels, and read again.
        nbytes = 3 * problem.operand_bytes
        time = cost_model.microseconds(problem.batch * instructions, nbytes, blocks, target)
        return Cost.unfitted(2 * hardware_of(target).dependent_launch_us + time)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        rows, columns = self._tile(problem, target)
        kernel = operands.kernel(
            "cpu/packed.cl",
            LANES=cost_model.lanes(problem, target),
            VECTORS=self.vectors,
            BLOCK_M=rows,
            PANELS_N=self.panels_n,
            MAX_PANELS_M=self._max_panels_m(problem, target),
            DEPTH=self.k,
            # Packing has seen to these.
            CONJUGATE_A=0,
            CONJUGATE_B=0,
        )
        panels = Pointer("a_panels"), Pointer("b_panels")
        arguments = (*operands.arguments, *panels, Int32(self._panels_m(problem, target)))
        return (
            _packing(operands, "a_panels", rows, False, target)
            + _packing(operands.transposed(), "b_panels", columns, True, target)
            + Plan((Launch(kernel, self._blocks(problem, target), 1, arguments),))
        )

    def _tile(self, problem: Gemm, target: Target) -> tuple[int, int]:
        rows = min(12, cost_model.registers(target) * 3 // 4 // self.vectors)
        return rows, self.vectors * cost_model.lanes(problem, target) // (1 + problem.is_complex)

    def _panels(self, problem: Gemm, target: Target) -> tuple[int, int]:
        rows, columns = self._tile(problem, target)
        return ceil_div(problem.M, rows), ceil_div(problem.N, columns)

    def _max_panels_m(self, problem: Gemm, target: Target) -> int:
        rows, columns = self._tile(problem, target)
        return _MAX_ACCUM_BYTES // (self.panels_n * rows * columns * itemsize(problem.accum_dtype))

    def _panels_m(self, problem: Gemm, target: Target) -> int:
        """The panels of A in a block: many, as long as that leaves several blocks for each core."""
        along_m, along_n = self._panels(problem, target)
        wanted = ceil_div(
            8 * target.compute_units, problem.batch * ceil_div(along_n, self.panels_n)
        )
        return ceil_div(
            along_m, max(wanted, ceil_div(along_m, self._max_panels_m(problem, target)))
        )

    def _blocks(self, problem: Gemm, target: Target) -> int:
        along_m, along_n = self._panels(problem, target)
        height = self._panels_m(problem, target)
        return problem.batch * ceil_div(along_m, height) * ceil_div(along_n, self.panels_n)


def _packing(operands: Operands, name: str, rows: int, is_b: bool, target: Target) -> Plan:
    """Packs the A of these operands in panels of that many rows."""
    problem, m, k = operands.problem, operands.problem.M, operands.problem.K
    is_expanded = is_b and problem.is_complex
    # One kernel serves every epilogue.
    unused = Matrix(name, problem.dtype)
    source = replace(operands.without_epilogue(unused), b=unused)
    kernel = source.kernel("cpu/pack_panels.cl", ROWS=rows, EXPANDED=is_expanded)
    panels = ceil_div(m, rows)
    count = ceil_div(panels, ceil_div(2 * target.compute_units, operands.jobs))
    arguments = (*source.arguments, Pointer(name), Int32(count))
    launch = Launch(kernel, operands.jobs * ceil_div(panels, count), 1, arguments)
    reals = operands.jobs * panels * rows * k * (1 + problem.is_complex) * (1 + is_expanded)
    return Plan((launch,), ((name, max(reals, 1) * itemsize(real_dtype(problem.accum_dtype))),))


FAMILIES = (Packed,)
