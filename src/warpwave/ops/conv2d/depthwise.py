"""The family of `conv2d` for one filter on each channel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, Tensor, Tensors, ceil_div, choice
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.problem import Pair
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.streaming import launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.costs import FittedOnNvidia
from warpwave.ops.conv2d.digits import even_part, radix
from warpwave.ops.conv2d.operands import Operands, channel_access
from warpwave.ops.conv2d.problem import Conv2dProblem

_SOURCE = Path(__file__).with_suffix(".cl")
_THREADS = 128  # as in depthwise.cl
# A block's channels span at most one cache line of a pixel, so it has few filters to stage.
_LINE_BYTES = 128
# The registers that a thread's loads may take, and the pixels that its unrolled code may span.
_MAX_LOADED, _MAX_SPAN = 144, 400
_TILES = ((1, 1), (2, 2), (2, 4), (4, 4))
_PLANAR_TILES = ((1, 1), (4, 1), (8, 1), (4, 2), (8, 2))


@dataclass(frozen=True)
class Depthwise(FittedOnNvidia):
    """A thread has `rows` by `pixels` results of each of `channels` channels."""

    family: ClassVar[str] = "depthwise"

    rows: int = choice(1, 2, 4, 8)
    pixels: int = choice(1, 2, 4)
    channels: int = choice(1, 2, 4, 8)

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        has_pixels = problem.height * problem.width > 0
        return has_pixels and problem.groups == problem.channels == problem.filters

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        if problem.layout != "nhwc":
            return [cls(*tile, 1) for tile in _PLANAR_TILES]
        widest = math.gcd(problem.groups, FULL_ALIGNMENT // itemsize(problem.dtype))
        if problem.taps == 1:
            return [cls(*tile, widest) for tile in _TILES[:2]]
        widths = {min(widest, 4), min(widest, 2)}
        return [cls(*tile, width) for tile in _TILES for width in sorted(widths)]

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        has_vectors = problem.layout == "nhwc" and problem.groups % self.channels == 0
        return (
            (self.channels == 1 or has_vectors)
            and self.channels * itemsize(problem.dtype) <= FULL_ALIGNMENT
            and math.prod(self._span(problem)) <= _MAX_SPAN
            and self._loaded_registers(problem) <= _MAX_LOADED
            and problem.taps * (_LINE_BYTES * 2 + 32) <= target.shared_bytes // 2
            and self._blocks(problem) * _THREADS < 2**31
            and target.max_threads >= _THREADS
        )

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        is_last, size = problem.layout == "nhwc", itemsize(problem.dtype)
        loads, results = self._loads(problem), self.rows * self.pixels
        fmas = results * self.channels * problem.taps
        widening = loads * self.channels * (size == 2)
        instructions = 90 + fmas + widening + 4 * (loads + results) + 3 * problem.taps
        registers = 30 + self._loaded_registers(problem) + results * self.channels
        resident = min(REGISTERS_PER_SM // (_THREADS * min(registers, 255)), 16)
        per_sm = ceil_div(self._blocks(problem), target.compute_units)
        apart = 1 if is_last else self.pixels * Pair.of(problem.stride).x
        lines = max(self.channels * size * apart / 4, 1) + (not is_last)
        serial = {
            "start": costs.start_us(target),
            "thread": 2 * instructions / costs.CYCLES,
        }
        limits = {
            "compute": per_sm * 4 * instructions / costs.WARP_INSTRUCTIONS,
            "l1": per_sm * 4 * ((loads + results) * lines + problem.taps) / costs.CYCLES,
            "memory": costs.memory_us(costs.least_bytes(problem), target),
            "latency": per_sm / resident * 2 * hardware_of(target).load_latency_us,
        }
        model = "conv_depthwise" if is_last else "conv_depthwise_planar"
        return [Cost(model, serial, limits, f"{self.rows}x{self.pixels}x{self.channels}")]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        operands = Operands.of(problem, tensors)
        x, weight, out = (one.tensor for one in (operands.x, operands.weight, operands.out))
        dense = Tensor.dense(weight.shape, weight.dtype).broadcast_to(weight.shape)
        kernel = operands.kernel(
            _SOURCE.name,
            ROWS=self.rows,
            PIXELS=self.pixels,
            VEC_SIZE=self.channels,
            MAX_LANES=self._most_lanes(problem),
            X_ACCESS=channel_access(x, self.channels),
            OUT_ACCESS=channel_access(out, self.channels),
            DENSE_WEIGHTS=weight.strides == dense.strides,
        )
        lanes, (down, across) = self._lanes(problem), self._tiles(problem)
        tiling = packed_struct(
            _SOURCE,
            "Tiling",
            tiles_x=radix(across),
            tiles_y=radix(down),
            channels=radix(ceil_div(problem.groups // self.channels, lanes)),
            lanes=radix(lanes),
            block_tiles=_THREADS // lanes,
        )
        return launched(
            kernel, self._blocks(problem), _THREADS, target, *operands.arguments, tiling
        )

    def _span(self, problem: Conv2dProblem) -> list[int]:
        axes = zip((self.rows, self.pixels), Pair.of(problem.stride), problem.reach, strict=True)
        return [(tile - 1) * stride + reach for tile, stride, reach in axes]

    def _loads(self, problem: Conv2dProblem) -> int:
        tile, window = (self.rows, self.pixels), Pair.of(problem.window)
        axes = zip(self._span(problem), tile, window, strict=True)
        return math.prod(min(span, side * taps) for span, side, taps in axes)

    def _loaded_registers(self, problem: Conv2dProblem) -> int:
        own_weights = problem.taps * (problem.layout != "nhwc")
        words = ceil_div(self.channels * itemsize(problem.dtype), 4)
        return self._loads(problem) * words + own_weights

    def _most_lanes(self, problem: Conv2dProblem) -> int:
        return min(_LINE_BYTES // (self.channels * itemsize(problem.dtype)), 32)

    def _lanes(self, problem: Conv2dProblem) -> int:
        """The threads that share a tile's channels out."""
        if problem.layout != "nhwc":
            return 1
        vectors = problem.groups // self.channels
        if problem.taps == 1:  # nothing is staged
            return even_part(vectors, _THREADS // 4)
        # Whole sectors of 32 bytes, with as few idle threads as may be.
        most = self._most_lanes(problem)
        widths = range(most, most // 4, -most // 4)
        return min(vectors, min(widths, key=lambda n: ceil_div(vectors, n) * (n + most / 16)))

    def _tiles(self, problem: Conv2dProblem) -> tuple[int, int]:
        height, width = problem.out_sides
        return ceil_div(height, self.rows), ceil_div(width, self.pixels)

    def _blocks(self, problem: Conv2dProblem) -> int:
        tiles, lanes = problem.images * math.prod(self._tiles(problem)), self._lanes(problem)
        if problem.layout != "nhwc":
            return ceil_div(tiles * problem.groups, _THREADS)
        return ceil_div(problem.groups // self.channels, lanes) * ceil_div(tiles, _THREADS // lanes)
