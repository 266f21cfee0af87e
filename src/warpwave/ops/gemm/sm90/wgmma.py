"""The families for sm_90a: TMA copies and warpgroup products."""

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
from warpwave.ops.gemm.family import SMALL_WEIGHT, TensorCoreFamily
from warpwave.ops.gemm.operands import Matrix, Operands
from warpwave.ops.gemm.problem import VECTOR, Product
from warpwave.ops.gemm.sm90 import cost_model
from warpwave.ops.gemm.sm90.cost_model import Work, clusters_at_once

# As in pipeline.h.
STEP_K = 64
_ROW_BYTES = 128
_SLAB_ROWS = 64
_BARRIER_BYTES = 1024
_MAX_STAGES = 32
_MAX_CLUSTER = 8
# What the driver keeps of an SM's shared memory for each block.
_RESERVED_BYTES = 1024


@dataclass(frozen=True)
class _Hopper(TensorCoreFamily):
    """A block computes tiles of at most `m` rows by `n` columns. Both families also have:

    `ctas_per_sm`: how many blocks fit on an SM. With two, the next launch can start early.
    `l2_prefetch`: the MiB of weights that are fetched into L2 while our kernel before still runs.
    `pdl_trigger`: how many steps before a block's last load the next launch may start.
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
        lead = 64 if problem.N * problem.K < SMALL_WEIGHT else 8
        for m, split, share in itertools.product(heights, cls.space()["split_k"], (1, 2)):
            if not tallest // 16 <= m <= tallest:
                continue
            widths = {64, 128}
            # The narrowest tiles that still leave one or two blocks for each SM.
            for resident in range(1, share + 1):
                clusters = clusters_at_once(split, resident, target)
                if columns := clusters // ceil_div(problem.M, m):
                    widths.add(min(round_up(ceil_div(problem.N, columns), VECTOR), 128))
            for n in sorted(widths):
                if n < problem.N + VECTOR or n == min(widths):
                    yield cls(m, n, split, share, 4, lead)

    @property
    def _warpgroups(self) -> int:
        return ceil_div(self.n, 64)

    def _tiles(self, problem: Product) -> tuple[int, int]:
        return ceil_div(problem.M, self.m), ceil_div(problem.N, self.n)

    def _steps(self, problem: Product) -> int:
        return ceil_div(problem.K, STEP_K * self.split_k)

    def _memory(self, problem: Product, target: Target) -> tuple[int, int, int]:
        """The count of stages, where the inbox starts, and the bytes of shared memory."""
        room = _room(self.ctas_per_sm, target)
        stage = (self._width(problem) + self.m) * _ROW_BYTES
        overread = max(64 * self._warpgroups * _ROW_BYTES - stage, 0)
        patches = self._warpgroups * self.m // 2
        inbox = round_up(patches, self.split_k) * 512 if self.split_k > 1 else 0
        # A large inbox takes the place of the stages instead of crowding them out.
        own_inbox = inbox if inbox <= room // 6 else 0
        free = room - _BARRIER_BYTES - overread - own_inbox
        stages = min(free // stage, self._steps(problem), _MAX_STAGES)
        end = _BARRIER_BYTES + stages * stage + overread
        start = end if own_inbox else _BARRIER_BYTES
        return stages, start, max(end, start + inbox)

    def _width(self, problem: Product) -> int:
        return min(self.n, round_up(problem.N, VECTOR))

    def fits(self, problem: Product, target: Target) -> bool:
        down, across = self._tiles(problem)
        if self.split_k > ceil_div(problem.K, STEP_K) or down * across * self.split_k >= 2**31:
            return False
        if self.ctas_per_sm > 1 and self.m > 128:  # two such blocks lack the registers
            return False
        stages, _, nbytes = self._memory(problem, target)
        return stages >= min(2, self._steps(problem)) and nbytes <= target.shared_bytes

    def work(self, problem: Product, target: Target) -> Work:
        stages, inbox_offset, nbytes = self._memory(problem, target)
        down, across = self._tiles(problem)
        return Work(
            down=down,
            across=across,
            cluster=self.split_k,
            resident=2 if self.m <= 128 and nbytes <= _room(2, target) else 1,
            steps=self._steps(problem),
            stages=stages,
            tall=64 * self._warpgroups,
            wide=self.m,
            rows=ceil_div(problem.M, down),
            columns=self._width(problem),
            late_inbox=self.split_k > 1 and inbox_offset == _BARRIER_BYTES,
        )

    def product_time(self, problem: Product, target: Target) -> float:
        return cost_model.split(self.work(problem, target), problem, target)

    def product(self, problem: Product, operands: Operands, target: Target) -> Plan:
        kernel = operands.kernel("sm90/wgmma_splitk.cu", MMA_N=self.m, WARPGROUPS=self._warpgroups)
        stages, inbox_offset, shared_bytes = self._memory(problem, target)
        down, across = self._tiles(problem)
        rows, columns = ceil_div(problem.M, down), self._width(problem)
        arguments = (
            _tensor_map(operands.x, problem, problem.M, rows),
            _tensor_map(operands.weight, problem, problem.N, columns),
            *map(Int32, (problem.M, problem.N, problem.K, rows, columns, stages)),
            *map(Divisor, (self.split_k, down)),
            Int32(inbox_offset),
            *_last_arguments(
                problem, operands, self.l2_prefetch * 2**20 // self.split_k, self.pdl_trigger
            ),
        )
        blocks, threads = down * across * self.split_k, 128 * self._warpgroups + 64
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
        for m, n, down, across, share in itertools.product(*shapes):
            if m * (down - 1) < problem.M and n * across - 16 * across < max(problem.N, 32):
                yield cls(m, n, down, across, 16, share, 2, 8)

    @property
    def _cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    def _memory(self, target: Target) -> tuple[int, int]:
        """The count of stages, and the bytes of shared memory."""
        stage, fixed = (self.m + self.n) * _ROW_BYTES, _BARRIER_BYTES + self.m * _ROW_BYTES
        stages = (_room(self.ctas_per_sm, target) - fixed) // stage
        return stages, fixed + stages * stage

    def _tiles(self, problem: Product) -> tuple[int, int]:
        """Down and across, counting those of one cluster as one."""
        return ceil_div(problem.M, self.m * self.cluster_m), ceil_div(
            problem.N, self.n * self.cluster_n
        )

    def fits(self, problem: Product, target: Target) -> bool:
        down, across = self._tiles(problem)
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
            and problem.batch * down * across < 2**31
        )
        return problem.K > 0 and in_grid and self._memory(target)[0] >= 2

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        rows = {"x": problem.M, "weight": problem.N}.get(role)
        if rows and matrix.step != 1 and self._in_slabs(problem)[role == "weight"]:
            is_forward = matrix.step >= rows and min(matrix.items, default=0) >= 0
            return matrix.transposed().aligned and is_forward
        return super().takes(role, matrix, problem)

    def _in_slabs(self, problem: Product) -> tuple[bool, bool]:
        """Whether x and the weights get the tiles of an operand that lies by columns."""
        is_whole = self.n % _SLAB_ROWS == 0
        return problem.x_layout == "columns", problem.weight_layout == "columns" and is_whole

    def work(self, problem: Product, target: Target) -> Work:
        down, across = self._tiles(problem)
        x_slabs, weight_slabs = self._in_slabs(problem)
        # Tiles of even size, of which each block of a cluster can load an equal part.
        rows = round_up(ceil_div(problem.M, down * self.cluster_m), self.cluster_n)
        columns = round_up(ceil_div(problem.N, across * self.cluster_n), VECTOR)
        return Work(
            down=down,
            across=across,
            cluster=self._cluster,
            resident=self.ctas_per_sm,
            steps=ceil_div(problem.K, STEP_K),
            stages=self._memory(target)[0],
            tall=self.m,
            wide=self.n,
            rows=self.m if x_slabs else rows,
            columns=self.n if weight_slabs else columns,
        )

    def product_time(self, problem: Product, target: Target) -> float:
        return cost_model.persistent(self.work(problem, target), problem, target)

    def product(self, problem: Product, operands: Operands, target: Target) -> Plan:
        x, weight = operands.x, operands.weight
        kernel = operands.kernel(
            "sm90/wgmma_persistent.cu",
            BLOCK_M=self.m,
            MMA_N=self.n,
            BATCHED=problem.batch > 1,
            A_MN_MAJOR=x.step != 1,
            B_MN_MAJOR=weight.step != 1,
        )
        work, (stages, shared_bytes) = self.work(problem, target), self._memory(target)
        tiles = problem.batch * work.down * work.across
        waves = ceil_div(tiles, clusters_at_once(self._cluster, 1, target))
        # No more blocks than the waves need: the rest would only share the power and the cache.
        blocks = ceil_div(tiles, waves) * self._cluster
        band = min(ceil_div(self.group_m, self.cluster_m), work.down)
        ahead = self.l2_prefetch * 2**20 if problem.batch == 1 and weight.step == 1 else 0
        arguments = (
            _tensor_map(x, problem, problem.M, work.rows, self.cluster_n),
            _tensor_map(weight, problem, problem.N, work.columns, self.cluster_m),
            *map(Int32, (problem.M, problem.N, problem.K, work.rows, work.columns, stages)),
            *map(Int32, (self.cluster_m.bit_length() - 1, self.cluster_n.bit_length() - 1, tiles)),
            *map(Divisor, (band * work.across, band, work.down % band or band)),
            *_last_arguments(problem, operands, ahead, self.pdl_trigger),
            Divisor(work.down * work.across),
            *(Int32(any(x.items)), Int32(any(weight.items)), Int64(sum(operands.out.items))),
        )
        threads = 384 if self.m == 128 else 192
        return Plan(
            (Launch(kernel, blocks, threads, arguments, shared_bytes, self._cluster, True),)
        )


def _room(share: int, target: Target) -> int:
    """The shared memory of each block, if an SM is to hold that many."""
    return (target.shared_bytes + _RESERVED_BYTES) // share - _RESERVED_BYTES


def _tensor_map(
    matrix: Matrix, problem: Product, rows: int, tile_rows: int, sharers: int = 1
) -> TensorMap:
    """Each of the blocks that share a tile copies a part of it."""
    if matrix.step == 1:
        shape, pitch, box = (rows, problem.K), matrix.pitch, (tile_rows // sharers, STEP_K)
    else:
        shape, pitch, box = (problem.K, rows), matrix.step, (STEP_K // sharers, _SLAB_ROWS)
    batch = None
    if matrix.items:  # an operand that all items share is a batch of one
        batch = (problem.batch, 2 * matrix.items[0]) if any(matrix.items) else (1, 2 * pitch)
    return TensorMap(matrix.name, shape, 2 * pitch, box, batch)


def _last_arguments(problem: Product, operands: Operands, ahead: int, lead: int) -> Arguments:
    """The `ahead` bytes are shared out among the rows of weights."""
    row_bytes = min(round_up(ahead // problem.N, 256), problem.K // VECTOR * 16)
    weight = operands.weight
    return (
        *(PdlOnly(row_bytes), Int32(lead), weight.pointer, Int64(weight.pitch)),
        *(Int32(operands.out.aligned), *operands.epilogue),
    )


FAMILIES = (WgmmaSplitK, WgmmaPersistent)
