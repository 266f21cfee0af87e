"""How a grouped GEMM learns its groups: the launches of schedule.cl, and what they leave behind."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from warpwave.core import (
    NULL,
    Int32,
    Int64,
    Kernel,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensor,
    ceil_div,
    power_of_two,
)
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import dense_copy
from warpwave.ops.common.streaming import block_size, launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.problem import Grouping

_SOURCE = Path(__file__).with_name("schedule.cl")
# The sort keeps two counters for each in shared memory.
MAX_GROUPS = 2048
_ROW_TILE_BYTES = 16
# Each block of the sort reads all ids, so more blocks would gain little.
_LEAST_SHARE, _MOST_BLOCKS = 2048, 32
ROW_TILES, SOURCES, PLACES = map(Pointer, ("row_tiles", "sources", "places"))


class Heights(NamedTuple):
    """Of row tiles: the most rows, and the multiple of which a group's tiles share its rows out."""

    most: int
    step: int


@dataclass(frozen=True)
class Schedule:
    """`Grouping` of row_tiles.h."""

    row_tiles: int  # the most that any call has
    listing: Pointer = ROW_TILES
    sources: Pointer = NULL
    id_words: int = 0
    # Whether it, and the weights, were written before the kernel that is still running began.
    is_settled: bool = False


def most_row_tiles(grouping: Grouping, heights: Heights) -> int:
    """Each group that has rows may end with a tile of one."""
    ends = min(grouping.groups, grouping.rows)
    return ends + (grouping.rows - ends) // heights.most


def contiguous(indices: Operand, target: Target) -> tuple[Plan, Operand]:
    given = indices.tensor
    axes = zip(given.shape, given.strides, Tensor.dense(given.shape, "").strides, strict=True)
    is_dense = all(size == 1 or step == dense for size, step, dense in axes)
    return (Plan(()), indices) if is_dense else dense_copy(indices, target)


def from_offsets(
    offsets: Operand,
    grouping: Grouping,
    heights: Heights,
    out: Matrix,
    columns: int,
    target: Target,
) -> Plan:
    """It also writes zeros to the rows of `out` that no group has."""
    copy, offsets = contiguous(offsets, target)
    threads = _threads(256, target)
    kernel = _kernel("schedule_offsets", grouping, threads, SORTS=0, OUTPUT=out.dtype)
    blocks = min(ceil_div(grouping.rows * columns, 2**15), target.compute_units)
    arguments = (
        *(offsets.pointer, ROW_TILES, _sizes(offsets, grouping, heights)),
        *(out.pointer, Int64(out.row_stride), Int64(out.col_stride), Int32(columns)),
    )
    return (
        copy + _listing(grouping, heights) + launched(kernel, blocks, threads, target, *arguments)
    )


def by_sorting(ids: Operand, grouping: Grouping, heights: Heights, target: Target) -> Plan:
    """`SOURCES` gets the token of each sorted row, and `PLACES` the sorted row of each id or -1."""
    rows, top_k = grouping.rows, ids.tensor.shape[-1]
    threads = _threads(256 if rows <= _LEAST_SHARE else 1024, target)
    share = rows if target.is_cpu else max(ceil_div(rows, _MOST_BLOCKS), _LEAST_SHARE)
    arguments = (
        *(ids.pointer, ROW_TILES, SOURCES, PLACES, _sizes(ids, grouping, heights)),
        *(Int32(share), Int32(top_k)),
    )
    kernel = _kernel("sort_by_group", grouping, threads, SORTS=1)
    scratch = Plan.of_scratch(SOURCES.name, 4 * rows) + Plan.of_scratch(PLACES.name, 4 * rows)
    launch = launched(kernel, ceil_div(rows, share), threads, target, *arguments)
    return scratch + _listing(grouping, heights) + launch


def _threads(wanted: int, target: Target) -> int:
    """Under OpenCL the scan takes shared memory for each thread."""
    return block_size(min(wanted, 256) if target.api == "opencl" else wanted, target)


def _kernel(entry: str, grouping: Grouping, threads: int, **macros: int | str) -> Kernel:
    groups = max(power_of_two(grouping.groups), threads, 256)
    return Kernel.of(_SOURCE, entry, THREADS=threads, GROUPS=groups, **macros)


def _listing(grouping: Grouping, heights: Heights) -> Plan:
    return Plan.of_scratch(ROW_TILES.name, _ROW_TILE_BYTES * most_row_tiles(grouping, heights))


def _sizes(indices: Operand, grouping: Grouping, heights: Heights) -> Scalar:
    return packed_struct(
        _SOURCE,
        "Schedule",
        rows=grouping.rows,
        groups=grouping.groups,
        id_words=indices.tensor.itemsize // 4,
        row_tiles=most_row_tiles(grouping, heights),
        tile_rows=heights.most,
        row_step=heights.step,
    )
