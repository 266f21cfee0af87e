"""The family of `conv2d` for sm_90a, whose TMA gathers the windows in im2col mode."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import (
    Divisor,
    Int32,
    Plan,
    Target,
    Tensor,
    TensorMap,
    WindowMap,
    choice,
    round_up,
)
from warpwave.core.problem import MAX_SIZE, Pair
from warpwave.ops.conv2d.channels_last import ChannelsLast, padded_elements
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm import operands as product
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.problem import VECTOR
from warpwave.ops.gemm.sm90.wgmma import BLOCK_K, WgmmaPersistent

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
        problem, padded = operands.problem, _padded_gemm(operands.problem)
        matrices = product.Operands(
            *(padded, (padded.M, padded.N, padded.K), ()),
            x=product.Matrix(operands.x.name, problem.dtype, padded.K, 1),
            weight=product.Matrix(operands.weight.name, problem.dtype, padded.K, 1),
            addend=product.Matrix("bias", problem.dtype, col_stride=operands.bias_stride),
            out=product.Matrix.of(operands.out.name, result),
        )
        (launch,) = self._tiles.gemm_plan(padded, matrices, target).launches
        x, weight, *others = launch.arguments
        assert isinstance(x, TensorMap) and isinstance(weight, TensorMap)
        # Each tap of the window is an item, so that zeros follow its last channel.
        channels = operands.weight.tensor.shape[1]
        places = {"shape": (problem.N, channels), "batch": (problem.taps, 2 * channels)}
        arguments = (
            _window_map(operands, x.box),
            replace(weight, pitch=2 * channels * problem.taps, **places),  # type: ignore[arg-type]
            *others,
            *map(Divisor, problem.out_sides),
            *map(Int32, problem.margin),
        )
        kernel = operands.kernel("wgmma.cu", BLOCK_M=self.m, MMA_N=self.n)
        return Plan((replace(launch, kernel=kernel, arguments=arguments),))


def _padded_gemm(problem: Conv2dProblem) -> LinearProblem:
    terms = problem.taps * round_up(problem.channels, BLOCK_K)
    return LinearProblem(problem.M, problem.N, terms, problem.dtype, bias=problem.bias)


def _window_map(operands: Operands, box: tuple[int, int]) -> WindowMap:
    problem, x = operands.problem, operands.x.tensor
    (images, channels, height, width), (image, _, row, pixel) = x.shape, x.strides
    far_margin = problem.margin
    if problem.padding == "same":
        far_margin = Pair(*(reach // 2 for reach in problem.reach))
    return WindowMap(
        operands.x.name,
        shape=(images, height, width, channels),
        strides=(2 * (image or VECTOR), 2 * (row or VECTOR), 2 * (pixel or VECTOR)),
        first=(-problem.margin.y, -problem.margin.x),
        last=(far_margin.y + 1 - problem.reach.y, far_margin.x + 1 - problem.reach.x),
        steps=Pair.of(problem.stride),
        box=box,
    )
