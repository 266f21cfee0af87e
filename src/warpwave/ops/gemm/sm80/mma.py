"""What the families that use `mma.sync` share, and the one for small M. They need sm_80."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import (
    NULL,
    Argument,
    Arguments,
    Cost,
    EarlyRead,
    Int32,
    Int64,
    Kernel,
    Launch,
    Number,
    Plan,
    Pointer,
    Scalar,
    Target,
    ceil_div,
    choice,
    round_up,
)
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.gemm.family import TensorCoreFamily, streams_weights
from warpwave.ops.gemm.layouts import VECTOR
from warpwave.ops.gemm.normalizing import EPS, WEIGHT
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90 import cost_model

WARP = 32
_STEP_BYTES = 64  # of each row of B, in one load of a warp of mma_direct

# The values of `pdl_trigger`, as in mma_direct.cu.
AT_START, AFTER_WAIT, AFTER_MAINLOOP = range(3)
_NO_NORM = (NULL, Scalar("f", 0))
# For each tile (m, n) of mma_direct: the steps of 32 columns that a warp loads at once, and the
# registers that a thread may use. Fewer would spill, and more would crowd out the next launch.
_DIRECT_TILES = {
    (8, 8): (4, 64),
    (8, 16): (4, 80),
    (8, 32): (4, 128),
    (16, 8): (4, 80),
    (16, 16): (4, 128),
    (16, 32): (2, 128),
    (32, 16): (2, 128),
    (32, 32): (2, 128),
}


@dataclass(frozen=True)
class MmaFamily(TensorCoreFamily):
    """A block computes `m` rows by `n` columns of the result."""

    needs_l1: ClassVar[bool] = False

    m: int
    n: int

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @abstractmethod
    def shared_bytes(self, problem: Gemm) -> int: ...

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.capability >= 80

    def fits(self, problem: Gemm, target: Target) -> bool:
        in_grid = self.blocks(problem) < 2**31
        return problem.K > 0 and in_grid and self.shared_bytes(problem) <= target.shared_bytes

    def blocks(self, problem: Gemm) -> int:
        return (
            problem.batch * self.splits * ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)
        )

    def _launch(
        self,
        kernel: Kernel,
        problem: Gemm,
        operands: Operands,
        target: Target,
        *settings: Argument,
    ) -> Plan:
        a, b = operands.a, operands.b
        a_stride, b_stride = (m.row_stride if m.col_stride == 1 else m.col_stride for m in (a, b))
        arguments: Arguments = (
            *(a.pointer, Int64(a_stride), b.pointer, Int64(b_stride)),
            *map(Int32, (problem.M, problem.out_columns, problem.K)),
            *settings,
            *operands.epilogue_arguments,
        )
        launch = Launch(
            kernel, self.blocks(problem), self.threads, arguments, self.shared_bytes(problem)
        )
        return Plan((replace(launch, pdl=target.has_pdl, needs_l1=self.needs_l1),))


@dataclass(frozen=True)
class MmaDirect(MmaFamily):
    """For small M: operands go straight to registers, and the warps of a block split K.

    Only `m` and `n` select the compiled kernel.
    """

    family: ClassVar[str] = "mma_direct"
    needs_l1: ClassVar[bool] = True
    most_rows: ClassVar[int] = 64  # beyond this, tiles in shared memory move far fewer bytes

    m: int = choice(8, 16, 32)
    n: int = choice(8, 16, 32)
    warps: int = choice(4, 8, 12, 16)
    # While our previous kernel still runs, the first round of B is loaded. What is then left of the
    # first so many KiB of each row is prefetched into L2.
    l2_prefetch: int = choice(0, 1, 2, 4, 8)
    # When the next launch may start.
    pdl_trigger: int = choice(AT_START, AFTER_WAIT, AFTER_MAINLOOP)

    @property
    def threads(self) -> int:
        return self.warps * WARP

    def shared_bytes(self, problem: Gemm) -> int:
        return self.warps * self.m * (self.n + 4) * 4  # each warp's accumulators, in padded rows

    def fits(self, problem: Gemm, target: Target) -> bool:
        return (self.m, self.n) in _DIRECT_TILES and super().fits(problem, target)

    def fuses_norm(self, problem: Gemm) -> bool:
        """A is multiplied by the weight before it shrinks, for which float16 lacks the range."""
        has_registers = problem.M <= self.m == 8 and self.n <= 16
        return has_registers and problem.dtype == "bfloat16" and problem.K % VECTOR == 0

    def _tile(self, problem: Gemm) -> tuple[int, int]:
        steps, registers = _DIRECT_TILES[self.m, self.n]
        is_fused = problem.normalizes_a and self.fuses_norm(problem)
        return steps, registers + 40 * is_fused

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        if cls.most_rows < problem.M:
            return []
        return [
            cls(m, n, warps, 0, AFTER_WAIT)
            for (m, n), warps in itertools.product(_DIRECT_TILES, cls.space()["warps"])
            if m < 2 * max(problem.M, VECTOR)
        ]

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        steps, registers = self._tile(problem)
        resident = REGISTERS_PER_SM // (self.threads * registers)
        rounds = ceil_div(problem.b.nbytes(problem.K), self.warps * steps * _STEP_BYTES)
        shape = {"m": self.m, "n": self.n, "warps": self.warps}
        return cost_model.direct(problem, target, **shape, rounds=rounds, resident=resident)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        steps, registers = self._tile(problem)
        kernel = operands.kernel(
            "sm80/mma_direct.cu",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            STEPS=steps,
            REGISTERS=registers,
            NORMALIZES=problem.normalizes_a,
            SOURCE=operands.a.dtype,
            STREAMS_B=streams_weights(problem, ceil_div(problem.M, self.m)),
        )
        norm = (Pointer(WEIGHT), Number(EPS, "float32")) if problem.normalizes_a else _NO_NORM
        return self._launch(
            kernel, problem, operands, target, *self._pdl_arguments(operands, target), *norm
        )

    def _pdl_arguments(self, operands: Operands, target: Target) -> Arguments:
        problem, (steps, registers) = operands.problem, self._tile(operands.problem)
        reach = min(self.l2_prefetch * 1024, round_up(problem.b.nbytes(problem.K), 16))
        prefetch_bytes = max(reach - self.warps * steps * _STEP_BYTES, 0)
        # Of several waves, only an SM's first block starts early. In the others it only costs time.
        blocks, sms = self.blocks(problem), target.compute_units
        is_one_wave = blocks <= sms * (REGISTERS_PER_SM // (self.threads * registers))
        early = prefetch_bytes, blocks if is_one_wave else sms, self.pdl_trigger
        return self._reads_early(operands), *map(Int32, early)

    def _reads_early(self, operands: Operands) -> Argument:
        return EarlyRead(operands.b.name)
