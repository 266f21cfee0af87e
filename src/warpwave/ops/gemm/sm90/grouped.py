"""The families for grouped GEMMs on Hopper."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import Cost, Launch, Plan, Target, TensorMap, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.family import Family, TensorCoreFamily
from warpwave.ops.gemm.grouped.family import GroupedFamily, grouping_of, schedule_of
from warpwave.ops.gemm.grouped.scheduling import Heights
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.family import QuantizedVectorFamily
from warpwave.ops.gemm.sm80.quantized import scale_macros
from warpwave.ops.gemm.sm90 import cost_model
from warpwave.ops.gemm.sm90.family import (
    BARRIER_BYTES,
    BLOCK_K,
    FOLDER,
    MAX_STAGES,
    ROW_BYTES,
    gains_from_wide_promotion,
    width_step,
)
from warpwave.ops.gemm.sm90.quantized import Dequantizing, MixedInput
from warpwave.ops.gemm.sm90.wgmma_splitk import interleaved

_ROW_STEP = 16
_SOURCE = "sm90/wgmma_grouped.cu"


@dataclass(frozen=True)
class _Persistent(GroupedFamily, Family):
    """A CTA's tile has up to `m` rows of A, and `n` rows of B. A cluster's CTAs share their B."""

    takes_ids: ClassVar[bool] = False

    m: int
    n: int

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.arch == "sm_90a"

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        """A tall tile costs only stages, and a skewed routing needs it, so it is twice the mean."""
        mean = grouping_of(problem).rows / grouping_of(problem).active
        tall = (one for one in cls.every() if one.heights.most >= min(2 * mean, 128))
        return [one for one in tall if one._cluster == 1 or mean >= 64]

    @property
    def heights(self) -> Heights:
        return Heights(self._cluster * self.m, _ROW_STEP)

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        """A row's offset is the product of two 32-bit numbers."""
        is_near = role != "a" or matrix.row_stride < 2**30
        is_forward = role != "b" or min(matrix.items, default=0) >= 0
        return is_near and is_forward and super().takes(role, matrix, problem)

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_pairs = not problem.epilogue.is_gated or problem.N % width_step(problem) == 0
        tiles = self.most_row_tiles(problem) * ceil_div(problem.N, self.n)
        has_halves = self._cluster == 1 or self.n <= problem.N
        return (
            problem.K > 0
            and has_pairs
            and has_halves
            and tiles < 2**31
            and self._stages(problem, target) >= 2
        )

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        return cost_model.grouped(
            problem,
            target,
            row_tiles=self.expected_row_tiles(problem),
            cluster=self._cluster,
            m=self.m,
            row_step=self.heights.step,
            n=self.n,
            stages=self._stages(problem, target) * self._k_tile(problem) // BLOCK_K,
            warpgroups=self._warpgroups,
        )

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        (a, b, out), grouping = (operands.a, operands.b, operands.out), grouping_of(problem)
        has_vectors = out.aligned and itemsize(out.dtype) == 2 and problem.out_columns % 8 == 0
        kernel = operands.kernel(
            _SOURCE,
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            WARPGROUPS=self._warpgroups,
            ROW_STEP=self.heights.step,
            CLUSTER=self._cluster,
            GATHERS=grouping.gathers,
            VECTOR_STORES=has_vectors,
            **self._macros(problem),
        )
        width = min(self.n, round_up(problem.N, width_step(problem)))
        k_tile, stages = self._k_tile(problem), self._stages(problem, target)
        row_bytes, column_tiles = problem.b.nbytes(k_tile), ceil_div(problem.N, width)
        # If a group has several row tiles, other CTAs read its weights too.
        streams = self.expected_row_tiles(problem) < 1.1 * grouping.active
        b_map = TensorMap(
            *(b.name, b.dtype, (grouping.groups, problem.N, problem.b.stored_columns(problem.K))),
            (b.items[0] if grouping.groups > 1 else b.row_stride, b.row_stride),
            (1, width // self._cluster, row_bytes // itemsize(b.dtype)),
            row_bytes,
            256 if streams and gains_from_wide_promotion(b, target) else 128,
        )
        a_box = (self.heights.step, BLOCK_K)
        a_map = TensorMap(a.name, a.dtype, (grouping.rows, problem.K), (a.row_stride,), a_box)
        params = packed_struct(
            FOLDER.parent / _SOURCE,
            "GroupedParams",
            N=problem.out_columns,
            K=problem.K,
            tile_n=width // problem.rows_per_column,
            column_tiles=column_tiles,
            k_tiles=ceil_div(problem.K, k_tile),
            stages=stages,
            a_row_bytes=2 * a.row_stride,
            b_bytes=width * row_bytes,
            reads_early=schedule_of(operands).is_settled,
            streams_weights=streams,
        )
        arguments = (
            *(a_map, interleaved(b_map) if problem.epilogue.is_gated else b_map, a.pointer, params),
            *(*operands.scale_arguments, *operands.epilogue_arguments),
        )
        tiles = schedule_of(operands).row_tiles * column_tiles
        blocks = self._cluster * min(tiles, cost_model.clusters_at_once(self._cluster, 1, target))
        shared_bytes = self._fixed_bytes(problem) + stages * self._stage_bytes(problem)
        threads = 128 * (self._warpgroups + 1)
        return Plan(
            (Launch(kernel, blocks, threads, arguments, shared_bytes, self._cluster, True),)
        )

    @property
    def _cluster(self) -> int:
        return 1

    @property
    def _warpgroups(self) -> int:
        return 2

    def _k_tile(self, problem: Gemm) -> int:
        return BLOCK_K

    def _stage_bytes(self, problem: Gemm) -> int:
        return (self.m + self.n) * ROW_BYTES

    def _macros(self, problem: Gemm) -> dict[str, int]:
        return {}

    def _stages(self, problem: Gemm, target: Target) -> int:
        room = target.shared_bytes - self._fixed_bytes(problem)
        return min(room // self._stage_bytes(problem), MAX_STAGES)

    def _fixed_bytes(self, problem: Gemm) -> int:
        """Beside the barriers, each warpgroup's `StagingEpilogue` has 16 padded rows."""
        return BARRIER_BYTES + 16 * (2 * self.n // problem.rows_per_column + 16 * self._warpgroups)


@dataclass(frozen=True)
class GroupedWgmma(_Persistent, TensorCoreFamily):
    family: ClassVar[str] = "grouped_wgmma"

    m: int = choice(64, 128, 176)
    n: int = choice(128, 256)
    cluster: int = choice(1, 2)

    @property
    def _cluster(self) -> int:
        return self.cluster


@dataclass(frozen=True)
class GroupedMixedInput(_Persistent, QuantizedVectorFamily):
    """For quantised weights."""

    family: ClassVar[str] = "grouped_mixed_input"

    m: int = choice(16, 32, 64, 128, 192)
    n: int = choice(128, 256)

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return super().serves(problem) and MixedInput.serves(problem)

    @property
    def heights(self) -> Heights:
        """With more sizes of the mainloop, ptxas lacks the registers and serialises wgmma."""
        return Heights(self.m, 64 if self.m > 128 else min(self.m, 32))

    def fits(self, problem: Gemm, target: Target) -> bool:
        has_registers = self.n == 128 or self.m <= 32
        return has_registers and super().fits(problem, target)

    @property
    def _warpgroups(self) -> int:
        return self.n // 64

    def _k_tile(self, problem: Gemm) -> int:
        return Dequantizing(self.m, self.n, problem).k_tile

    def _stage_bytes(self, problem: Gemm) -> int:
        return Dequantizing(self.m, self.n, problem).stage_bytes

    def _macros(self, problem: Gemm) -> dict[str, int]:
        return Dequantizing(self.m, self.n, problem).macros | scale_macros(problem) | {"CTAS": 1}


FAMILIES = (GroupedWgmma, GroupedMixedInput)
