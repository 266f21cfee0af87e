"""How patch.cl divides a problem among blocks, and how a block lays out its shared memory."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from warpwave.core import ceil_div, round_up
from warpwave.core.problem import Pair
from warpwave.ops.conv2d.digits import even_part
from warpwave.ops.conv2d.problem import Conv2dProblem

# As in patch.cl.
THREADS, WARPS, VECTOR_BYTES, OUT_VECTOR = 256, 8, 16, 4
_TAPS_READ_AHEAD = 17


class Side(NamedTuple):
    """`Side` of patch.cl."""

    tiles: int
    tile: int
    sampling: int
    stride: int
    dilation: int
    patch: int  # its length


class Box(NamedTuple):
    """The pixels of a block."""

    images: int
    y: Side
    x: Side
    copies: int  # in the whole result

    @property
    def pixels(self) -> int:
        return self.images * self.y.tile * self.x.tile

    @property
    def phase_width(self) -> int:
        return ceil_div(self.x.patch, self.x.stride)

    @property
    def patch_pixels(self) -> int:
        return self.images * self.y.patch * self.x.stride * self.phase_width


@functools.lru_cache(maxsize=256)
def best_box(problem: Conv2dProblem, pixels: int) -> Box:
    """Of at most so many pixels. The fewest boxes count most, and then the smallest halo."""
    settings = (Pair.of(one) for one in (problem.window, problem.stride, problem.dilation))
    down, across = zip(problem.out_sides, *settings, strict=True)
    (height, width), boxes = problem.out_sides, []
    # A short row of planes uses only part of each sector that it touches.
    row_cost = 0 if problem.layout == "nhwc" else 8
    for columns in _parts(width, pixels):
        x = _side(columns, *across)
        for rows in _parts(height, pixels // columns):
            y, images = _side(rows, *down), even_part(problem.images, pixels // columns // rows)
            boxes.append(Box(images, y, x, ceil_div(problem.images, images) * y.tiles * x.tiles))

    def cost(box: Box) -> int:
        rows = box.images * box.y.patch * (box.x.tiles > 1)
        return box.copies * (4 * pixels + box.patch_pixels + row_cost * rows)

    return min(boxes, key=cost)


def _parts(size: int, most: int) -> list[int]:
    return sorted({even_part(size, part) for part in range(1, min(size, most) + 1)})


def _side(tile: int, size: int, window: int, stride: int, dilation: int) -> Side:
    sampling = math.gcd(stride, dilation * (window > 1))
    stride, dilation = stride // sampling, dilation // sampling
    patch = (tile - 1) * stride + (window - 1) * dilation + 1
    return Side(ceil_div(size, tile), tile, sampling, stride, dilation, patch)


@dataclass(frozen=True)
class Memory:
    """A block's shared memory, in vectors: the stages, which the results reuse, and then tables.

    Every pitch is odd, so that neighbouring rows lie in different banks.
    """

    box: Box
    groups: int
    filters: int  # of all those groups
    taps: int
    overread: int  # the rows past the last filter that a warp may read
    slices: int
    stages: int
    vectors: int  # of a group's channels, in a stage

    @property
    def patch_pitch(self) -> int:
        return self.groups * self.vectors | 1

    @property
    def filter_pitch(self) -> int:
        return self.taps * self.vectors | 1

    @property
    def out_vectors(self) -> int:
        return ceil_div(self.filters, OUT_VECTOR)

    @property
    def filters_start(self) -> int:
        return self.box.patch_pixels * self.patch_pitch

    @property
    def stage_size(self) -> int:
        return self.filters_start + self.filters * self.filter_pitch

    @property
    def tables_start(self) -> int:
        results = self.slices * self.box.pixels * (self.out_vectors | 1)
        return max(self.stages * self.stage_size, results)

    @property
    def tables(self) -> dict[str, int]:
        """The size of each."""
        columns = self.taps * self.vectors
        return {
            "patch_rows": ceil_div(self.box.patch_pixels, 2),
            "patch_columns": self.groups * self.vectors,
            "filter_rows": ceil_div(self.filters, 2),
            "filter_columns": columns,
            "taps": ceil_div(columns + _TAPS_READ_AHEAD, 4),
            "out": ceil_div(self.box.pixels, 2),
        }

    @functools.cached_property
    def nbytes(self) -> int:
        read = self.stages * self.stage_size + self.overread * self.filter_pitch + 1
        end = max(self.tables_start + sum(self.tables.values()), read)
        return round_up(VECTOR_BYTES * end, 128)

    def widest(self, vectors: int, nbytes: int) -> "Memory":
        """For so many vectors in even chunks, as few as `nbytes` allow. This one has 1."""
        most = min(vectors, nbytes // (VECTOR_BYTES * self.stages * self._rows)) or 1
        while (wider := replace(self, vectors=even_part(vectors, most))).nbytes > nbytes:
            most = wider.vectors - 1
        return wider

    @property
    def _rows(self) -> int:
        return self.box.patch_pixels * self.groups + self.filters * self.taps


class Work(NamedTuple):
    warp_m: int
    warp_n: int
    memory: Memory
    blocks: int
    panels: int  # the blocks that share a group's filters out
    split_k: int
    split_vectors: int  # of a group's channels, in one part of K
    resident: int  # blocks on an SM
    most_resident: int  # that its registers allow
    on_tensor_cores: bool
    is_async: bool  # whether dense operands come by cp.async
    triggers_early: bool

    @property
    def chunks(self) -> int:
        return ceil_div(self.split_vectors, self.memory.vectors)
