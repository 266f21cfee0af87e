"""The family for small and medium M on Hopper."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import (
    Argument,
    Cost,
    Int32,
    Kernel,
    Launch,
    Plan,
    Scalar,
    Target,
    TensorMap,
    ceil_div,
    choice,
    round_up,
)
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90 import cost_model
from warpwave.ops.gemm.sm90.cost_model import Work, clusters_at_once
from warpwave.ops.gemm.sm90.family import (
    BARRIER_BYTES,
    BOX_ROWS,
    FOLDER,
    MAX_CLUSTER,
    MAX_STAGES,
    ROW_BYTES,
    HopperFamily,
    mainloop_arguments,
    tensor_map,
    width_step,
)

# A B of fewer elements takes so little time that the next launch should start at once.
_SMALL_B = 2**23
_GATE_GROUP = 8  # as in SwappedMainloop


@dataclass(frozen=True)
class WgmmaSplitK(HopperFamily):
    """A cluster of `split_k` blocks splits the K of each tile.

    Only `m`, and whether `n` passes 64, select the compiled kernel.
    """

    family: ClassVar[str] = "wgmma_splitk"
    producer_warps: ClassVar[int] = 2

    m: int = choice(8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256)
    n: int = choice(*range(8, 129, 8))
    split_k: int = choice(*range(1, MAX_CLUSTER + 1))
    ctas_per_sm: int = choice(1, 2)
    l2_prefetch: int = choice(0, 2, 4, 8, 16)
    pdl_trigger: int = choice(4, 8, 16, 64)

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        heights, step = cls.space()["m"], width_step(problem)
        tallest = next((m for m in heights if m >= problem.M), heights[-1])
        for m, split, ctas_per_sm in itertools.product(heights, cls.space()["split_k"], (1, 2)):
            if not tallest // 16 <= m <= tallest:
                continue
            pdl_trigger = 64 if problem.N * problem.K < _SMALL_B else 8 // ctas_per_sm
            widths = {64, 128}
            # The narrowest tiles that still leave one or two blocks for each SM.
            for resident in range(1, ctas_per_sm + 1):
                clusters = clusters_at_once(split, resident, target)
                if columns := clusters // ceil_div(problem.M, m):
                    widths.add(min(round_up(ceil_div(problem.N, columns), step), 128))
            for n in sorted(widths):
                if n < problem.N + step or n in (min(widths), BOX_ROWS):
                    yield cls(m, n, split, ctas_per_sm, 8, pdl_trigger)

    @property
    def _warpgroups(self) -> int:
        return ceil_div(self.n, 64)

    def _tiles(self, problem: Gemm) -> tuple[int, int]:
        return ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)

    def _k_tiles(self, problem: Gemm) -> int:
        return ceil_div(problem.K, self.k_tile(problem) * self.split_k)

    def _stage_bytes(self, problem: Gemm) -> int:
        return (self._width(problem) + self.m) * ROW_BYTES

    def _allows_two_ctas(self, problem: Gemm) -> bool:
        """Whether an SM has the registers for them."""
        return self.m <= 128

    def _memory(self, problem: Gemm, target: Target) -> tuple[int, int, int]:
        """The stages, the DSMEM reduction buffer's offset, and the bytes of shared memory."""
        room = target.shared_room(self.ctas_per_sm)
        stage = self._stage_bytes(problem)
        overread = max(64 * self._warpgroups * problem.b.nbytes(self.k_tile(problem)) - stage, 0)
        buffer = reduction_bytes(self.m, 64 * self._warpgroups, self.split_k)
        # A large buffer takes the place of the stages instead of crowding them out.
        own_buffer = buffer if buffer <= room // 6 else 0
        free = room - BARRIER_BYTES - overread - own_buffer
        stages = min(free // stage, self._k_tiles(problem), MAX_STAGES)
        end = BARRIER_BYTES + stages * stage + overread
        start = end if own_buffer else BARRIER_BYTES
        return stages, start, max(end, start + buffer)

    def _mn_major(self, problem: Gemm) -> tuple[bool, bool]:
        is_whole = self.n % BOX_ROWS == 0 and not problem.epilogue.is_gated
        return False, problem.b.layout == "columns" and is_whole

    def _width(self, problem: Gemm) -> int:
        if self._mn_major(problem)[1]:
            return self.n
        return min(self.n, round_up(problem.N, width_step(problem)))

    def fits(self, problem: Gemm, target: Target) -> bool:
        tiles_m, tiles_n = self._tiles(problem)
        if (
            self.split_k > ceil_div(problem.K, self.k_tile(problem))
            or tiles_m * tiles_n * self.split_k >= 2**31
        ):
            return False
        if self.ctas_per_sm > 1 and not self._allows_two_ctas(problem):
            return False
        if problem.epilogue.is_gated and (
            self.n % (2 * _GATE_GROUP) or problem.N % (2 * _GATE_GROUP)
        ):
            return False
        stages, _, nbytes = self._memory(problem, target)
        return stages >= min(2, self._k_tiles(problem)) and nbytes <= target.shared_bytes

    def work(self, problem: Gemm, target: Target) -> Work:
        stages, reduction_offset, nbytes = self._memory(problem, target)
        tiles_m, tiles_n = self._tiles(problem)
        return Work(
            tiles_m=tiles_m,
            tiles_n=tiles_n,
            cluster=self.split_k,
            resident=2 if self._allows_two_ctas(problem) and nbytes <= target.shared_room(2) else 1,
            k_tiles=self._k_tiles(problem),
            stages=stages,
            mma_m=64 * self._warpgroups,
            mma_n=self.m,
            rows=ceil_div(problem.M, tiles_m),
            columns=self._width(problem),
            reduces_in_stages=self.split_k > 1 and reduction_offset == BARRIER_BYTES,
        )

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        return cost_model.split_k(self.work(problem, target), problem, target)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        kernel = operands.kernel(
            "sm90/wgmma_splitk.cu",
            BLOCK_M=self.m,
            WARPGROUPS=self._warpgroups,
            B_MN_MAJOR=operands.b.col_stride != 1,
        )
        return self.launch(kernel, operands, target)

    def b_map(self, operands: Operands, tile_rows: int) -> TensorMap:
        return tensor_map(operands.b, operands.problem, operands.problem.N, tile_rows)

    def launch(
        self, kernel: Kernel, operands: Operands, target: Target, *own_mainloop_arguments: Argument
    ) -> Plan:
        problem = operands.problem
        _, reduction_offset, shared_bytes = self._memory(problem, target)
        work = self.work(problem, target)
        b_map = self.b_map(operands, work.columns)
        a_map = tensor_map(operands.a, problem, problem.M, work.rows)
        mainloop = mainloop_arguments(
            operands,
            (a_map, interleaved(b_map) if problem.epilogue.is_gated else b_map),
            work,
            target,
            l2_prefetch=self.l2_prefetch,
            pdl_trigger=self.pdl_trigger,
            split_k=self.split_k,
            k_tile=self.k_tile(problem),
        )
        arguments = (
            *(
                *mainloop,
                *own_mainloop_arguments,
                split_k_schedule(work, problem),
                Int32(reduction_offset),
            ),
            *(Int32(operands.out.aligned), *operands.epilogue_arguments),
        )
        blocks = work.tiles_m * work.tiles_n * self.split_k
        threads = 128 * self._warpgroups + 32 * self.producer_warps
        return Plan((Launch(kernel, blocks, threads, arguments, shared_bytes, self.split_k, True),))


def reduction_bytes(m: int, n: int, split_k: int) -> int:
    """Of a block's DSMEM buffer, for instructions that cover `m` by `n`."""
    return round_up(m * n // 128, split_k) * 512 if split_k > 1 else 0


def split_k_schedule(work: Work, problem: Gemm) -> Scalar:
    return packed_struct(
        FOLDER / "scheduler.h",
        "SplitKSchedule",
        split_k=work.cluster,
        tiles_m=work.tiles_m,
        M=problem.M,
        N=problem.out_columns,
        tile_m=work.rows,
        tile_n=work.columns // problem.rows_per_column,
    )


def interleaved(plain: TensorMap) -> TensorMap:
    """Groups of gate rows alternate with their groups of up rows."""
    (*items, rows, columns), (*item_strides, stride) = plain.shape, plain.strides
    *item_box, tile_rows, tile_columns = plain.box
    return replace(
        plain,
        shape=(*items, rows // (2 * _GATE_GROUP), 2, _GATE_GROUP, columns),
        strides=(*item_strides, _GATE_GROUP * stride, rows // 2 * stride, stride),
        box=(*item_box, tile_rows // (2 * _GATE_GROUP), 2, _GATE_GROUP, tile_columns),
    )
