"""The kernel families of `quantize` and `dequantize`."""

import enum
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from warpwave.core import (
    NULL,
    Kernel,
    Number,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensors,
    Variant,
    ceil_div,
    choice,
    power_of_two,
)
from warpwave.core.dtypes import itemsize
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import dense_copy, repack
from warpwave.ops.common.streaming import THREAD_COUNTS, fits_threads, launched, passes_us
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import Matrix, as_matrix
from warpwave.ops.quantization.dequantizing import SIMD, dequantize_plan, simd_width
from warpwave.ops.quantization.problem import DequantizeProblem, QuantizeProblem
from warpwave.ops.quantization.scheme import CHUNK, WHOLE

_SOURCE = Path(__file__).with_name("quantize.cl")
# The elements of a thread that stay in registers. With more, too few CTAs would fit on an SM.
_MOST_HELD = 32
# A block with more elements is cut into pieces, each of at least _LEAST_PIECE.
_LARGEST_TILE, _LEAST_PIECE, _MOST_PIECES = 2**17, 2**13, 1024
# A CPU starts a work-group for at least so many elements.
_CPU_SHARE = 2**13
_SUMMARY_BYTES = 8


class _Norm(enum.IntEnum):
    NONE = 0
    FUSED = 1
    STORED = 2


class _Stage(enum.IntFlag):
    MEASURES = 1
    ENCODES = 2
    STORES_NORMS = 4


@dataclass(frozen=True)
class _Tiling:
    """How a launch divides the array. A tile is a block, or with `segment` a row of blocks."""

    rows: int
    columns: int
    vector: int
    is_tall: bool
    segment: int = 0  # the vectors of such a block

    @property
    def vectors(self) -> int:
        return self.rows * ceil_div(self.columns, self.vector)

    @property
    def pieces(self) -> int:
        elements = self.rows * self.columns
        return min(elements // _LEAST_PIECE, _MOST_PIECES) if elements > _LARGEST_TILE else 1


@dataclass(frozen=True)
class Tiles(Variant[QuantizeProblem]):
    """As many threads share a tile as leave each of them `elements`, up to a whole CTA."""

    family: ClassVar[str] = "tiles"

    threads: int = choice(*THREAD_COUNTS, 1024)
    elements: int = choice(16, 32)

    def fits(self, problem: QuantizeProblem, target: Target) -> bool:
        # A 4-bit vector is a whole chunk, and one thread takes all of a tile anyway.
        has_choice = problem.scheme.bits == 8 and self.threads > 1
        return fits_threads(self.threads, target) and (has_choice or self.elements == CHUNK)

    def estimate(self, problem: QuantizeProblem, target: Target) -> float:
        """Its ranking does not depend on the rows, so that one kernel serves every M."""
        nbytes = math.prod(problem.shape) * (itemsize(problem.source_dtype) + 1)
        us = passes_us(1, nbytes, self.threads, target)
        if target.is_cpu:
            return us
        tiling, _ = self._tiling(problem)
        share = tiling.rows * tiling.columns / self.threads
        rereads = tiling.pieces == 1 and share > _MOST_HELD
        return us * (1.1 if rereads else 1) * (1 + self.elements / 10_000)

    def plan(self, problem: QuantizeProblem, tensors: Tensors, target: Target) -> Plan:
        plan, given = Plan(()), {}
        for name in ("a", "rms_weight")[: 1 + problem.rms_norm]:
            operand, flat = Operand(name, tensors[name]), as_matrix(tensors[name])
            if flat is None or flat.strides[1] != 1:
                copying, operand = dense_copy(operand, target)
                plan += copying
            given[name] = Matrix.of(*operand)
        (tiling, norm), stages = self._tiling(problem), [_Stage.MEASURES | _Stage.ENCODES]
        if norm is _Norm.STORED:
            rows = replace(tiling, rows=1, columns=problem.width, is_tall=False)
            plan += Plan.of_scratch("norms", 4 * problem.batch * problem.rows)
            plan += self._launch(problem, given, rows, _Norm.FUSED, _Stage.STORES_NORMS, target)
        if tiling.pieces > 1 and norm is not _Norm.FUSED:
            nbytes = tensors["out_scale"].size * tiling.pieces * _SUMMARY_BYTES
            plan, stages = plan + Plan.of_scratch("partials", nbytes), list(stages[0])
        for stage in stages:
            plan += self._launch(problem, given, tiling, norm, stage, target)
        return plan

    def _tiling(self, problem: QuantizeProblem) -> tuple[_Tiling, _Norm]:
        block, width = problem.scheme.block, max(problem.width, 1)
        rows, columns = min(block.y or problem.rows, problem.rows), min(block.x or width, width)
        # Half a vector still has 16-byte loads.
        is_halved = math.gcd(width, columns, 16) == 8 and self.threads > 1
        vector = min(8 if is_halved else 16, power_of_two(columns))
        vector = vector if problem.scheme.bits == 8 else CHUNK
        tiling = _Tiling(max(rows, 1), columns, vector, block.y != 1)
        if not problem.rms_norm or (block.y, block.x) == (1, WHOLE):
            return tiling, _Norm(problem.rms_norm)
        segment = block.x // vector
        is_regular = segment * vector == block.x and segment == power_of_two(segment)
        if tiling.is_tall or not is_regular or segment > self.threads or block.x > width:
            return tiling, _Norm.STORED
        return replace(tiling, columns=width, segment=segment), _Norm.FUSED

    def _launch(
        self,
        problem: QuantizeProblem,
        given: dict[str, Matrix],
        tiling: _Tiling,
        norm: _Norm,
        stage: _Stage,
        target: Target,
    ) -> Plan:
        scheme, source, vector = problem.scheme, given["a"], tiling.vector
        has_pieces = stage in (_Stage.MEASURES, _Stage.ENCODES)
        pieces = tiling.pieces if has_pieces else 1
        vectors = ceil_div(tiling.vectors, pieces)
        lanes = max(power_of_two(vectors * vector // self.elements), tiling.segment)
        lanes = min(lanes, power_of_two(vectors), self.threads)
        steps = ceil_div(vectors, lanes)
        holds = steps * vector <= _MOST_HELD and not has_pieces
        is_aligned = all(
            one.holds_vectors(min(vector, 16 // itemsize(one.dtype))) for one in given.values()
        )
        kernel = Kernel.of(
            _SOURCE,
            "quantize",
            SOURCE=source.dtype,
            WEIGHT=problem.dtype,
            THREADS=self.threads,
            LANES=lanes,
            VEC_SIZE=vector,
            VECTORS=is_aligned and not (problem.width % vector or tiling.columns % vector),
            HELD=steps * holds,
            WW_SIMD=simd_width(self.threads, source.dtype) if vector >= SIMD else 1,
            TALL=tiling.is_tall,
            SEGMENT=tiling.segment,
            NORM=norm,
            STAGE=stage,
            **scheme.macros(""),
        )
        down, across = ceil_div(problem.rows, tiling.rows), ceil_div(problem.width, tiling.columns)
        tiles = problem.batch * down * across * pieces
        repeats = ceil_div(_CPU_SHARE, vectors * vector) if self.threads == 1 else 1
        layout = packed_struct(
            _SOURCE,
            "Quantize",
            row_stride=source.row_stride,
            out_row_stride=scheme.stored_columns(problem.width),
            tiles=tiles,
            item_rows=problem.rows,
            columns=problem.width,
            tile_rows=tiling.rows,
            tile_columns=tiling.columns,
            down=down,
            across=across,
            pieces=pieces,
            steps=steps,
            repeats=min(repeats, tiles),
        )
        has_norms = norm is _Norm.STORED or stage is _Stage.STORES_NORMS
        arguments = (
            *(source.pointer, given["rms_weight"].pointer if norm else NULL, Pointer("out")),
            *(Pointer("out_scale"), Pointer("out_zero_point") if problem.zero_points else NULL),
            *(Pointer("partials") if has_pieces else NULL, Pointer("norms") if has_norms else NULL),
            *(layout, Number("rms_eps", "float32") if norm else Scalar("f", 0)),
        )
        blocks = ceil_div(tiles, self.threads // lanes * repeats)
        return launched(kernel, blocks, self.threads, target, *arguments)


@dataclass(frozen=True)
class Rows(Variant[DequantizeProblem]):
    """The kernel that `linear` launches too."""

    family: ClassVar[str] = "rows"

    threads: int = choice(*THREAD_COUNTS)

    def fits(self, problem: DequantizeProblem, target: Target) -> bool:
        return fits_threads(self.threads, target)

    def estimate(self, problem: DequantizeProblem, target: Target) -> float:
        nbytes = math.prod(problem.shape) * (itemsize(problem.dtype) + 1)
        return passes_us(1, nbytes, self.threads, target)

    def plan(self, problem: DequantizeProblem, tensors: Tensors, target: Target) -> Plan:
        out = Operand("out", tensors["out"])
        if as_matrix(out.tensor) is not None:
            return dequantize_plan(problem.scheme, tensors, "q", out, target, self.threads)
        dense = out.dense("dense_out")
        first = dequantize_plan(problem.scheme, tensors, "q", dense, target, self.threads)
        return dense.as_scratch + first + repack(dense, out, target)
