"""What the families for sm_90a share. They load by TMA and multiply with wgmma."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

from warpwave.core import Arguments, EarlyRead, Target, TensorMap, ceil_div
from warpwave.core.dtypes import itemsize
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.family import TensorCoreFamily, streams_weights
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90.cost_model import Work

FOLDER = Path(__file__).parent
# As in pipeline.h and ptx/wgmma.h.
BLOCK_K = 64
ROW_BYTES = 128
BARRIER_BYTES = 1024
BOX_ROWS = 64
MAX_CLUSTER = 8
MAX_STAGES = 32


@dataclass(frozen=True)
class HopperFamily(TensorCoreFamily):
    """A block multiplies at most `m` rows of A by `n` rows of B. Both families also have:

    `ctas_per_sm`: how many blocks fit on an SM. With two, the next launch can start early.
    `l2_prefetch`: the MiB of the weights that are loaded while our previous kernel still runs.
    `pdl_trigger`: how many k-tiles before a block's last load the next launch may start.
    """

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.arch == "sm_90a"

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        rows = {"a": problem.M, "b": problem.N}.get(role)
        if rows and matrix.col_stride != 1 and self._mn_major(problem)[role == "b"]:
            is_forward = matrix.col_stride >= rows and min(matrix.items, default=0) >= 0
            return matrix.transposed().aligned and is_forward
        return super().takes(role, matrix, problem)

    def k_tile(self, problem: Gemm) -> int:
        """The columns that a stage holds."""
        return ROW_BYTES * 8 // problem.a.bits

    @abstractmethod
    def _mn_major(self, problem: Gemm) -> tuple[bool, bool]:
        """Whether A and B are loaded as MN-major operands."""


def width_step(problem: Gemm) -> int:
    """A tile has a multiple of this many rows of B, so that its results are whole vectors."""
    return VECTOR * problem.rows_per_column


def tensor_map(
    matrix: Matrix, problem: Gemm, rows: int, tile_rows: int, sharers: int = 1
) -> TensorMap:
    """Each of the blocks that share a tile copies a part of it."""
    columns = problem.K
    if itemsize(matrix.dtype) == 1:  # in pairs, so that the kernels' loads need not know
        matrix = replace(matrix, dtype="uint16", row_stride=matrix.row_stride // 2)
        columns = ceil_div(columns, 2)
    if matrix.col_stride == 1:
        shape, stride, box = (rows, columns), matrix.row_stride, (tile_rows // sharers, BLOCK_K)
    else:
        shape, stride, box = (problem.K, rows), matrix.col_stride, (BLOCK_K // sharers, BOX_ROWS)
    if not matrix.items:
        return TensorMap(matrix.name, matrix.dtype, shape, (stride,), box)
    # An operand that all items share is a batch of one.
    items, item_stride = (problem.batch, matrix.items[0]) if any(matrix.items) else (1, stride)
    return TensorMap(matrix.name, matrix.dtype, (items, *shape), (item_stride, stride), (1, *box))


def gains_from_wide_promotion(weights: Matrix, target: Target) -> bool:
    """Where DRAM is the limit, fetching 256 bytes at a time gains an H100 up to 4%.

    It costs an H200 5%, and up to 13% if the rows straddle such pieces.
    """
    return (
        "H100" in target.name
        and weights.col_stride == 1
        and weights.holds_vectors(256 // itemsize(weights.dtype))
    )


def mainloop_arguments(
    operands: Operands,
    maps: tuple[TensorMap, TensorMap],
    work: Work,
    target: Target,
    *,
    l2_prefetch: int,
    pdl_trigger: int,
    split_k: int = 1,
    k_tile: int = BLOCK_K,
) -> Arguments:
    """For MAINLOOP_PARAMETERS of mainloop.h."""
    problem, a, b = operands.problem, operands.a, operands.b
    readers = work.tiles_n if problem.is_swapped else work.tiles_m
    early_k_tiles = ceil_div(
        l2_prefetch * 2**20, problem.weight_rows * split_k * problem.b.nbytes(k_tile)
    )
    is_streamed = streams_weights(problem, readers)
    if is_streamed and gains_from_wide_promotion(a if problem.is_swapped else b, target):
        wide = replace(maps[not problem.is_swapped], l2_promotion=256)
        maps = (wide, maps[1]) if problem.is_swapped else (maps[0], wide)
    params = packed_struct(
        FOLDER / "mainloop.h",
        "MainloopParams",
        b_row_stride=b.row_stride * itemsize(b.dtype) // 2,
        K=ceil_div(problem.K * BLOCK_K, k_tile),
        stages=work.stages,
        early_k_tiles=min(early_k_tiles, work.stages),
        pdl_trigger=pdl_trigger,
        weights_are_a=problem.is_swapped,
        streams_weights=is_streamed,
        up_row=problem.out_columns,
        a_batch_step=any(a.items),
        b_batch_step=any(b.items),
    )
    return *maps, b.pointer, EarlyRead((a if problem.is_swapped else b).name), params
