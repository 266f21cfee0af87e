"""The families for sm_90a, which load by TMA and multiply with wgmma."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from warpwave.core import (
    Arguments,
    Divisor,
    Int32,
    Int64,
    Launch,
    PdlOnly,
    Plan,
    Target,
    TensorMap,
    ceil_div,
    choice,
    round_up,
)
from warpwave.ops.gemm.family import SMALL_B, TensorCoreFamily
from warpwave.ops.gemm.operands import Matrix, Operands
from warpwave.ops.gemm.problem import VECTOR, Product
from warpwave.ops.gemm.sm90 import cost_model
from warpwave.ops.gemm.sm90.cost_model import Work, clusters_at_once

# As in pipeline.h.
BLOCK_K = 64
_ROW_BYTES = 128
_BOX_ROWS = 64
_BARRIER_BYTES = 1024
_MAX_STAGES = 32
_MAX_CLUSTER = 8
# What the driver keeps of an SM's shared memory for each block.
_RESERVED_BYTES = 1024


@dataclass(frozen=True)
class _Hopper(TensorCoreFamily):
    """A block computes tiles of at most `m` rows by `n` columns. Both families also have:

    `ctas_per_sm`: how many blocks fit on an SM. With two, the next launch can start early.
    `l2_prefetch`: the MiB of B that are prefetched into L2 while our previous kernel still runs.
    `pdl_trigger`: how many k_tiles before a block's last load the next launch may start.
    """

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.arch == "sm_90a"


@dataclass(frozen=True)
class WgmmaSplitK(_Hopper):
    """A cluster of `split_k` blocks shares the K of each tile.

    Only `m`, and whether `n` passes 64, select the compiled kernel.
    """

    family: ClassVar[str] = "wgmma_splitk"

    m: int = choice(8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256)
    n: int = choice(*range(8, 129, 8))
    split_k: int = choice(*range(1, _MAX_CLUSTER + 1))
    ctas_per_sm: int = choice(1, 2)
    l2_prefetch: int = choice(0, 2, 4, 8, 16)
    pdl_trigger: int = choice(4, 8, 16, 64)

    @classmethod
    def candidates(cls, problem: Product, target: Target) -> Iterable[Self]:
        heights = cls.space()["m"]
        tallest = next((m for m in heights if m >= problem.M), heights[-1])
        pdl_trigger = 64 if problem.N * problem.K < SMALL_B else 8
        for m, split, ctas_per_sm in itertools.product(heights, cls.space()["split_k"], (1, 2)):
            if not tallest // 16 <= m <= tallest:
                continue
            widths = {64, 128}
            # The narrowest tiles that still leave one or two blocks for each SM.
            for resident in range(1, ctas_per_sm + 1):
                clusters = clusters_at_once(split, resident, target)
                if columns := clusters // ceil_div(problem.M, m):
                    widths.add(min(round_up(ceil_div(problem.N, columns), VECTOR), 128))
            for n in sorted(widths):
                if n < problem.N + VECTOR or n == min(widths):
                    yield cls(m, n, split, ctas_per_sm, 4, pdl_trigger)

    @property
    def _warpgroups(self) -> int:
        return ceil_div(self.n, 64)

    def _tiles(self, problem: Product) -> tuple[int, int]:
        return ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)

    def _k_tiles(self, problem: Product) -> int:
        return ceil_div(problem.K, BLOCK_K * self.split_k)

    def _memory(self, problem: Product, target: Target) -> tuple[int, int, int]:
        """The stages, the DSMEM reduction buffer's offset, and the bytes of shared memory."""
        room = _room(self.ctas_per_sm, target)
        stage = (self._width(problem) + self.m) * _ROW_BYTES
        overread = max(64 * self._warpgroups * _ROW_BYTES - stage, 0)
        fragments = self._warpgroups * self.m // 2
        buffer = round_up(fragments, self.split_k) * 512 if self.split_k > 1 else 0
        # A large buffer takes the place of the stages instead of crowding them out.
        own_buffer = buffer if buffer <= room // 6 else 0
        free = room - _BARRIER_BYTES - overread - own_buffer
        stages = min(free // stage, self._k_tiles(problem), _MAX_STAGES)
        end = _BARRIER_BYTES + stages * stage + overread
        start = end if own_buffer else _BARRIER_BYTES
        return stages, start, max(end, start + buffer)

    def _width(self, problem: Product) -> int:
        return min(self.n, round_up(problem.N, VECTOR))

    def fits(self, problem: Product, target: Target) -> bool:
        tiles_m, tiles_n = self._tiles(problem)
        if self.split_k > ceil_div(problem.K, BLOCK_K) or tiles_m * tiles_n * self.split_k >= 2**31:
            return False
        if self.ctas_per_sm > 1 and self.m > 128:  # two such blocks lack the registers
            return False
        stages, _, nbytes = self._memory(problem, target)
        return stages >= min(2, self._k_tiles(problem)) and nbytes <= target.shared_bytes

    def work(self, problem: Product, target: Target) -> Work:
        stages, reduction_offset, nbytes = self._memory(problem, target)
        tiles_m, tiles_n = self._tiles(problem)
        return Work(
            tiles_m=tiles_m,
            tiles_n=tiles_n,
            cluster=self.split_k,
            resident=2 if self.m <= 128 and nbytes <= _room(2, target) else 1,
            k_tiles=self._k_tiles(problem),
            stages=stages,
            mma_m=64 * self._warpgroups,
            mma_n=self.m,
            rows=ceil_div(problem.M, tiles_m),
            columns=self._width(problem),
            reduces_in_stages=self.split_k > 1 and reduction_offset == _BARRIER_BYTES,
        )

    def gemm_time(self, problem: Product, target: Target) -> float:
        return cost_model.split_k(self.work(problem, target), problem, target)

    def gemm_plan(self, problem: Product, operands: Operands, target: Target) -> Plan:
        kernel = operands.kernel("sm90/wgmma_splitk.cu", MMA_N=self.m, WARPGROUPS=self._warpgroups)
        stages, reduction_offset, shared_bytes = self._memory(problem, target)
        tiles_m, tiles_n = self._tiles(problem)
        rows, columns = ceil_div(problem.M, tiles_m), self._width(problem)
        arguments = (
            _tensor_map(operands.x, problem, problem.M, rows),
            _tensor_map(operands.weight, problem, problem.N, columns),
            *map(Int32, (problem.M, problem.N, problem.K, rows, columns, stages)),
            *map(Divisor, (self.split_k, tiles_m)),
            Int32(reduction_offset),
            *_last_arguments(
                problem, operands, self.l2_prefetch * 2**20 // self.split_k, self.pdl_trigger
            ),
        )
        blocks, threads = tiles_m * tiles_n * self.split_k, 128 * self._warpgroups + 64
        return Plan((Launch(kernel, blocks, threads, arguments, shared_bytes, self.split_k, True),))


@dataclass(frozen=True)
class WgmmaPersistent(_Hopper):
    """Persistent CTAs, in clusters of `cluster_m` by `cluster_n` that multicast their loads.

    Only `m` and `n` select the compiled kernel.
    """

    family: ClassVar[str] = "wgmma_persistent"
    batch_axes: ClassVar[int] = 1

    m: int = choice(64, 128)
    n: int = choice(*range(32, 257, 16))
    cluster_m: int = choice(1, 2, 4)
    cluster_n: int = choice(1, 2, 4)
    group_m: int = choice(8, 16, 32)  # rows of tiles that are finished before the next ones start
    ctas_per_sm: int = choice(1, 2)
    l2_prefetch: int = choice(0, 2, 4, 8)
    pdl_trigger: int = choice(4, 8, 16, 64)

    @classmethod
    def candidates(cls, problem: Product, target: Target) -> Iterable[Self]:
        if problem.M <= 32 and problem.batch == 1:
            return
        shapes = (cls.space()[name] for name in ("m", "n", "cluster_m", "cluster_n", "ctas_per_sm"))
        for m, n, cluster_m, cluster_n, ctas_per_sm in itertools.product(*shapes):
            if m * (cluster_m - 1) < problem.M and (n - 16) * cluster_n < max(problem.N, 32):
                yield cls(m, n, cluster_m, cluster_n, 16, ctas_per_sm, 2, 8)

    @property
    def _cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    def _memory(self, target: Target) -> tuple[int, int]:
        """The count of stages, and the bytes of shared memory."""
        stage, fixed = (self.m + self.n) * _ROW_BYTES, _BARRIER_BYTES + self.m * _ROW_BYTES
        stages = (_room(self.ctas_per_sm, target) - fixed) // stage
        return stages, fixed + stages * stage

    def _tiles(self, problem: Product) -> tuple[int, int]:
        """Along M and N, counting the tiles of one cluster as one."""
        return ceil_div(problem.M, self.m * self.cluster_m), ceil_div(
            problem.N, self.n * self.cluster_n
        )

    def fits(self, problem: Product, target: Target) -> bool:
        tiles_m, tiles_n = self._tiles(problem)
        if self.ctas_per_sm > 1 and (
            self.m > 64 or self.n > 128
        ):  # two such blocks lack the registers
            return False
        if (
            self.ctas_per_sm > 1 and self._cluster > 1
        ):  # its time varies by half from graph to graph
            return False
        in_grid = (
            self._cluster <= min(_MAX_CLUSTER, target.compute_units)
            and problem.batch * tiles_m * tiles_n < 2**31
        )
        return problem.K > 0 and in_grid and self._memory(target)[0] >= 2

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        rows = {"x": problem.M, "weight": problem.N}.get(role)
        if rows and matrix.col_stride != 1 and self._mn_major(problem)[role == "weight"]:
            is_forward = matrix.col_stride >= rows and min(matrix.items, default=0) >= 0
            return matrix.transposed().aligned and is_forward
        return super().takes(role, matrix, problem)

    def _mn_major(self, problem: Product) -> tuple[bool, bool]:
        """Whether A and B are loaded as MN-major operands."""
        is_whole = self.n % _BOX_ROWS == 0
        return problem.x_layout == "columns", problem.weight_layout == "columns" and is_whole

    def work(self, problem: Product, target: Target) -> Work:
        tiles_m, tiles_n = self._tiles(problem)
        a_mn_major, b_mn_major = self._mn_major(problem)
        # Tiles of even size, of which each block of a cluster can load an equal part.
        rows = round_up(ceil_div(problem.M, tiles_m * self.cluster_m), self.cluster_n)
        columns = round_up(ceil_div(problem.N, tiles_n * self.cluster_n), VECTOR)
        return Work(
            tiles_m=tiles_m,
            tiles_n=tiles_n,
            cluster=self._cluster,
            resident=self.ctas_per_sm,
            k_tiles=ceil_div(problem.K, BLOCK_K),
            stages=self._memory(target)[0],
            mma_m=self.m,
            mma_n=self.n,
            rows=self.m if a_mn_major else rows,
            columns=self.n if b_mn_major else columns,
        )

    def gemm_time(self, problem: Product, target: Target) -> float:
        return cost_model.persistent(self.work(problem, target), problem, target)

    def gemm_plan(self, problem: Product, operands: Operands, target: Target) -> Plan:
        x, weight = operands.x, operands.weight
        kernel = operands.kernel(
            "sm90/wgmma_persistent.cu",
            BLOCK_M=self.m,
            MMA_N=self.n,
            BATCHED=problem.batch > 1,
            A_MN_MAJOR=x.col_stride != 1,
            B_MN_MAJOR=weight.col_stride != 1,
        )
        work, (stages, shared_bytes) = self.work(problem, target), self._memory(target)
        tiles = problem.batch * work.tiles_m * work.tiles_n
        waves = ceil_div(tiles, clusters_at_once(self._cluster, 1, target))
        # No more blocks than the waves need: the rest would only share the power and the cache.
        blocks = ceil_div(tiles, waves) * self._cluster
        group_m = min(ceil_div(self.group_m, self.cluster_m), work.tiles_m)
        prefetch = self.l2_prefetch * 2**20 if problem.batch == 1 and weight.col_stride == 1 else 0
        arguments = (
            _tensor_map(x, problem, problem.M, work.rows, self.cluster_n),
            _tensor_map(weight, problem, problem.N, work.columns, self.cluster_m),
            *map(Int32, (problem.M, problem.N, problem.K, work.rows, work.columns, stages)),
            *map(Int32, (self.cluster_m.bit_length() - 1, self.cluster_n.bit_length() - 1, tiles)),
            *map(Divisor, (group_m * work.tiles_n, group_m, work.tiles_m % group_m or group_m)),
            *_last_arguments(problem, operands, prefetch, self.pdl_trigger),
            Divisor(work.tiles_m * work.tiles_n),
            *(Int32(any(x.items)), Int32(any(weight.items)), Int64(sum(operands.out.items))),
        )
        threads = 384 if self.m == 128 else 192
        return Plan(
            (Launch(kernel, blocks, threads, arguments, shared_bytes, self._cluster, True),)
        )


def _room(ctas_per_sm: int, target: Target) -> int:
    """The shared memory of each block, if an SM is to hold that many."""
    return (target.shared_bytes + _RESERVED_BYTES) // ctas_per_sm - _RESERVED_BYTES


def _tensor_map(
    matrix: Matrix, problem: Product, rows: int, tile_rows: int, sharers: int = 1
) -> TensorMap:
    """Each of the blocks that share a tile copies a part of it."""
    if matrix.col_stride == 1:
        shape, pitch, box = (rows, problem.K), matrix.row_stride, (tile_rows // sharers, BLOCK_K)
    else:
        shape, pitch, box = (problem.K, rows), matrix.col_stride, (BLOCK_K // sharers, _BOX_ROWS)
    batch = None
    if matrix.items:  # an operand that all items share is a batch of one
        batch = (problem.batch, 2 * matrix.items[0]) if any(matrix.items) else (1, 2 * pitch)
    return TensorMap(matrix.name, shape, 2 * pitch, box, batch)


def _last_arguments(
    problem: Product, operands: Operands, prefetch: int, pdl_trigger: int
) -> Arguments:
    """The `prefetch` bytes are shared out among the rows of B."""
    row_bytes = min(round_up(prefetch // problem.N, 256), problem.K // VECTOR * 16)
    weight = operands.weight
    return (
        *(PdlOnly(row_bytes), Int32(pdl_trigger), weight.pointer, Int64(weight.row_stride)),
        *(Int32(operands.out.aligned), *operands.epilogue),
    )


FAMILIES = (WgmmaSplitK, WgmmaPersistent)
