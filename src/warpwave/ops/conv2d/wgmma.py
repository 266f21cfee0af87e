"""The family of `conv2d` for sm_90a, whose TMA gathers the windows in im2col mode."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import Im2colMap, Plan, Target, Tensor, TensorMap, choice, round_up
from warpwave.core.problem import MAX_SIZE, Pair
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d.channels_last import ChannelsLast, padded_elements
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.layouts import VECTOR, Matrix
from warpwave.ops.gemm.operands import Operands as GemmOperands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm90.family import BLOCK_K
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent

_SOURCE = Path(__file__).with_suffix(".cu")
# The limits of a TMA descriptor: on a stride of windows, on a corner, and on a stride in elements.
_MAX_STRIDE, _MAX_CORNER, _MAX_ELEMENTS = 8, 127, 2**39


@dataclass(frozen=True)
class WgmmaImplicit(ChannelsLast):
    """The tiles and clusters of `WgmmaPersistent`."""

    family: ClassVar[str] = "wgmma_implicit"

    m: int = choice(64, 128)
    n: int = choice(32, 64, 96, 128, 192, 256)
    cluster_m: int = choice(1, 2, 4)
    cluster_n: int = choice(1, 2, 4)
    ctas_per_sm: int = choice(1, 2)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return WgmmaPersistent.runs_on(target)

    @classmethod
    def serves(cls, problem: Conv2dProblem) -> bool:
        return (
            super().serves(problem)
            and problem.groups == 1
            and max(Pair.of(problem.stride)) <= _MAX_STRIDE
            and max(*problem.margin, *problem.reach) < _MAX_CORNER
            and problem.height * problem.width > 0
            and padded_elements(problem) < _MAX_ELEMENTS
            and problem.taps * round_up(problem.channels, BLOCK_K) <= MAX_SIZE
        )

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        for tiles in WgmmaPersistent.candidates(_padded_gemm(problem), target):
            if tiles.n in cls.space()["n"]:
                yield cls(tiles.m, tiles.n, tiles.cluster_m, tiles.cluster_n, tiles.ctas_per_sm)

    @property
    def _tiles(self) -> WgmmaPersistent:
        return WgmmaPersistent(
            self.m, self.n, self.cluster_m, self.cluster_n, 16, self.ctas_per_sm, 0, 8
        )

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return self._tiles.fits(_padded_gemm(problem), target)

    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        axes = zip(x.shape, x.strides, strict=True)
        return all(size == 1 or 0 < stride < _MAX_ELEMENTS for size, stride in axes)

    def convolve_time(self, problem: Conv2dProblem, target: Target) -> float:
        return self._tiles.gemm_time(_padded_gemm(problem), target)

    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        problem, gemm, tiles = operands.problem, _padded_gemm(operands.problem), self._tiles
        a, b = (Matrix(one.name, gemm.dtype, gemm.K, 1) for one in (operands.x, operands.weight))
        out = Matrix.of(operands.out.name, result)
        work = tiles.work(gemm, target)
        maps = (
            _image_map(operands, work.rows // self.cluster_n),
            _filter_map(operands, work.columns // self.cluster_m),
        )
        (height, width), (top, left) = problem.out_sides, problem.margin
        image = packed_struct(
            _SOURCE, "Im2colParams", out_height=height, out_width=width, top=top, left=left
        )
        kernel = operands.kernel(_SOURCE.name, BLOCK_M=self.m, BLOCK_N=self.n)
        matrices = GemmOperands(gemm, (), a, b, out, bias_stride=operands.bias_stride)
        return tiles.launch(kernel, matrices, maps, target, image)


def _padded_gemm(problem: Conv2dProblem) -> Gemm:
    return replace(problem.gemm, K=problem.taps * round_up(problem.channels, BLOCK_K))


def _filter_map(operands: Operands, filters: int) -> TensorMap:
    """The taps have an axis of their own, so that zeros follow the last channel of each."""
    problem, channels = operands.problem, operands.weight.tensor.shape[1]
    return TensorMap(
        operands.weight.name,
        problem.dtype,
        shape=(problem.taps, problem.N, channels),
        strides=(channels, problem.taps * channels),
        box=(1, filters, BLOCK_K),
    )


def _image_map(operands: Operands, pixels: int) -> Im2colMap:
    problem, x = operands.problem, operands.x.tensor
    (images, channels, height, width), (image, _, row, pixel) = x.shape, x.strides
    far_margin = problem.margin
    if problem.padding == "same":
        far_margin = Pair(*(reach // 2 for reach in problem.reach))
    return Im2colMap(
        operands.x.name,
        problem.dtype,
        shape=(images, height, width, channels),
        strides=(image or VECTOR, row or VECTOR, pixel or VECTOR),
        box=(pixels, BLOCK_K),
        first=(-problem.margin.y, -problem.margin.x),
        last=(far_margin.y + 1 - problem.reach.y, far_margin.x + 1 - problem.reach.x),
        steps=Pair.of(problem.stride),
    )
