"""The variants of patch.cl, and their plans."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from warpwave.core import (
    NULL,
    Cost,
    Plan,
    Scalar,
    Target,
    Tensors,
    ceil_div,
    choice,
    power_of_two,
    round_up,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.problem import Pair
from warpwave.ops.common.axes import Access
from warpwave.ops.common.streaming import MAX_BLOCKS, launched, spreading_bytes
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d import splitting
from warpwave.ops.conv2d.costs import FittedOnNvidia
from warpwave.ops.conv2d.digits import radix
from warpwave.ops.conv2d.operands import Operands, channel_access
from warpwave.ops.conv2d.patch import costs
from warpwave.ops.conv2d.patch.tiling import (
    OUT_VECTOR,
    THREADS,
    VECTOR_BYTES,
    WARPS,
    Memory,
    Work,
    best_box,
)
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.problem import NARROW_TYPES

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Patch(FittedOnNvidia):
    """A warp has `m` pixels by `n` filters. Only those two select the compiled kernel.

    Of a block's eight warps, `warps_m` divide its pixels and `warps_n` its filters, which are those
    of several groups if one has too few. The remaining factor divides K, as `split_k` blocks do.
    """

    family: ClassVar[str] = "patch"

    m: int = choice(32, 64)
    n: int = choice(8, 16, 24, 32)
    warps_m: int = choice(1, 2, 4, 8)
    warps_n: int = choice(1, 2, 4, 8)
    split_k: int = choice(1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32)
    stages: int = choice(1, 2)
    early: int = choice(0, 1)  # whether the next launch may start before the mainloop, or after

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return problem.K > 0

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        if problem.group_channels == problem.N == 1:
            return
        space = cls.space()
        for m, n, warps_m, warps_n in itertools.product(*list(space.values())[:4]):
            whole = cls(m, n, warps_m, warps_n, 1, 1, 0)
            if not whole._is_snug(problem) or not (work := _work(whole, problem, target)):
                continue
            # The splits that give each SM about one block, or two.
            splits = {1} | {
                max(s for s in space["split_k"] if s == 1 or s * work.blocks <= room)
                for room in (target.compute_units, 2 * target.compute_units)
            }
            for split_k in sorted(splits):
                single = replace(whole, split_k=split_k)
                if work := _work(single, problem, target):
                    yield single
                    if target.has_pdl and work.blocks <= 2 * target.compute_units:
                        yield replace(single, early=1)
                    if work.chunks > 1 and work.is_async:
                        yield replace(single, stages=2)

    def _is_snug(self, problem: Conv2dProblem) -> bool:
        """Whether no smaller tile would hold the same pixels or filters."""
        columns = min(self.warps_n, power_of_two(ceil_div(problem.N, self.n)))
        panels = ceil_div(problem.N, columns * self.n)
        has_pixels = self.m * self.warps_m < 2 * max(problem.M, 32)
        return (
            has_pixels
            and panels * columns * (self.n - 8) < problem.N
            and (self.n > 8 or problem.N <= 16 or self.m * self.warps_m * columns <= 64)
        )

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return _work(self, problem, target) is not None

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        work = _work(self, problem, target)
        assert work
        return costs.of(work, problem, target)

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        given = Operands.of(problem, tensors)
        if self.split_k == 1:
            return self._convolve(given, given, target)
        is_last = problem.layout == "nhwc"
        partials = splitting.partials_of(self.split_k, problem, is_last)
        plan = partials.as_scratch + self._convolve(given, replace(given, out=partials), target)
        return plan + splitting.reduction(self.split_k, given, is_last, target)

    def _convolve(self, given: Operands, used: Operands, target: Target) -> Plan:
        """`used` has the array that this launch writes."""
        problem, work = given.problem, _work(self, given.problem, target)
        assert work
        loaded, size = (given.x.tensor, given.weight.tensor), itemsize(problem.dtype)
        piece = math.gcd(problem.group_channels, VECTOR_BYTES // size)
        while piece > 1 and any(channel_access(one, piece) != Access.ALIGNED for one in loaded):
            piece //= 2
        # Only CUDA has shared memory whose size is not compiled in.
        dynamic = work.memory.nbytes if target.api == "cuda" else 0
        static = min(power_of_two(work.memory.nbytes), target.shared_bytes)
        kernel = given.general_kernel(
            "patch/patch.cl",
            WARP_M=self.m,
            WARP_N=self.n,
            TENSOR_CORES=work.on_tensor_cores,
            CTAS_PER_SM=work.most_resident,
            PIECE=piece,
            PIECE_BYTES=piece * size,
            UNIT_STRIDE=all(one.strides[1] == 1 for one in loaded),
            SHARED_BYTES=0 if dynamic else static,
        )
        partials = used.out.pointer if self.split_k > 1 else NULL
        arguments = (*given.arguments[:-1], used.geometry, partials, self._tiling(work, used))
        if not self.early:  # an early one leaves room for the next launch
            dynamic = max(dynamic, spreading_bytes(work.blocks, work.resident, target))
        return launched(kernel, work.blocks, THREADS, target, *arguments, shared=dynamic)

    def _tiling(self, work: Work, operands: Operands) -> Scalar:
        problem, memory, box = operands.problem, work.memory, work.memory.box
        starts = itertools.accumulate(memory.tables.values(), initial=memory.tables_start)
        tables, is_planar = dict(zip(memory.tables, starts, strict=False)), problem.layout != "nhwc"

        def gather(name: str, rows: int, pitch: int, start: int, by_rows: bool) -> dict[str, Any]:
            columns = memory.tables[f"{name}_columns"]
            return {
                "inner": radix(rows if by_rows else columns),
                "is_by_rows": by_rows,
                "rows": rows,
                "columns": columns,
                "pitch": pitch,
                "start": start,
                "row_table": tables[f"{name}_rows"],
                "column_table": tables[f"{name}_columns"],
            }

        y, x = (
            {"tiles": radix(side.tiles), "tile": radix(side.tile)}
            | {"sampling": side.sampling, "stride": side.stride, "dilation": side.dilation}
            for side in (box.y, box.x)
        )
        out = channel_access(
            operands.out.tensor, OUT_VECTOR, memory.filters, memory.groups * problem.N
        )
        is_whole = math.gcd(memory.filters, memory.groups * problem.N) % OUT_VECTOR == 0
        return packed_struct(
            _FOLDER / "patch.cl",
            "Tiling",
            patch=gather("patch", box.patch_pixels, memory.patch_pitch, 0, is_planar),
            filters=gather(
                "filter", memory.filters, memory.filter_pitch, memory.filters_start, False
            ),
            y=y,
            x=x,
            patch_height=radix(box.y.patch),
            phases=radix(box.x.stride),
            phase_width=radix(box.phase_width),
            window_width=radix(Pair.of(problem.window).x),
            taps=problem.taps,
            vectors=radix(memory.vectors),
            panels=radix(work.panels),
            group_blocks=radix(problem.groups // memory.groups),
            split_k=radix(self.split_k),
            stores=radix(box.pixels if is_planar else memory.out_vectors),
            tile_images=box.images,
            tile_pixels=box.pixels,
            block_groups=memory.groups,
            panel_filters=memory.filters // memory.groups,
            channels=problem.group_channels,
            split_channels=work.split_vectors * VECTOR_BYTES // itemsize(problem.dtype),
            warp_bits_m=self.warps_m.bit_length() - 1,
            warp_bits_n=self.warps_n.bit_length() - 1,
            group_bits=(self.warps_n // memory.groups).bit_length() - 1,
            triggers_early=self.early,
            lookahead=self.stages - 1,
            stage_size=memory.stage_size,
            tap_table=tables["taps"],
            out_table=tables["out"],
            out_pitch=(memory.out_vectors | 1) * OUT_VECTOR,
            out_vectors=memory.out_vectors,
            is_out_by_rows=is_planar,
            is_out_aligned=is_whole and out == Access.ALIGNED,
        )


SMALLEST_PATCH = Patch(32, 8, 1, 1, 1, 1, 0)


@functools.lru_cache(maxsize=4096)
def _work(tile: Patch, problem: Conv2dProblem, target: Target) -> Work | None:
    """None if the variant cannot run this problem."""
    slices, size = WARPS // (tile.warps_m * tile.warps_n), itemsize(problem.dtype)
    columns = min(tile.warps_n, power_of_two(ceil_div(problem.N, tile.n)))
    groups, vectors = tile.warps_n // columns, ceil_div(problem.group_channels * size, VECTOR_BYTES)
    split_vectors = ceil_div(vectors, tile.split_k)
    if not slices or problem.groups % groups or split_vectors * (tile.split_k - 1) >= vectors:
        return None
    if not splitting.has_room(tile.split_k, problem):
        return None
    box, panels = best_box(problem, tile.m * tile.warps_m), ceil_div(problem.N, columns * tile.n)
    filters = ceil_div(problem.N, panels)
    if panels > 1:  # so that each panel starts at a whole vector of the result
        filters = round_up(filters, OUT_VECTOR)
    blocks = box.copies * panels * problem.groups // groups * tile.split_k
    on_tensor_cores = problem.dtype in NARROW_TYPES and target.capability >= 80
    overread = -filters % tile.n + (tile.n % 16) * on_tensor_cores
    least = Memory(box, groups, groups * filters, problem.taps, overread, slices, tile.stages, 1)
    if blocks > MAX_BLOCKS or least.nbytes > target.shared_bytes or target.max_threads < THREADS:
        return None

    most_resident = 2 if tile.m * tile.n > 32 * 24 else 3
    is_async = target.capability >= 80 and (
        size == 4 or (problem.layout == "nhwc" and problem.group_channels % 2 == 0)
    )
    # There is room for a second block even in one wave, so that the next launch can start early.
    wanted = min(max(ceil_div(blocks, target.compute_units), 2), most_resident)
    resident = min(wanted, target.blocks_with(least.nbytes))
    memory = least.widest(split_vectors, target.shared_room(resident))
    resident = min(most_resident, target.blocks_with(memory.nbytes))
    return Work(
        *(tile.m, tile.n, memory, blocks, panels, tile.split_k, split_vectors),
        *(resident, most_resident, on_tensor_cores, is_async, bool(tile.early)),
    )
