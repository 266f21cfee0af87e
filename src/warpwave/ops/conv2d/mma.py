"""The family of `conv2d` for the tensor cores of NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Int32, Plan, Target, Tensor, choice, round_up
from warpwave.core.problem import Pair
from warpwave.ops.common.axes import Access, access
from warpwave.ops.common.streaming import launched
from warpwave.ops.conv2d.channels_last import ChannelsLast, padded_elements, padded_sides
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.layouts import VECTOR
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma import MmaTiled

# What an `Origin` of mma.cu holds.
_MAX_WINDOW, _MAX_ELEMENTS = 15, 2**31 * VECTOR


class _WideWarps(MmaTiled):
    """With warps of up to 64×64, two blocks of 128×128 have registers on one SM."""

    @property
    def _warps_n(self) -> int:
        return max(self.n // 64, 2)


@dataclass(frozen=True)
class MmaImplicit(ChannelsLast):
    """The tiles of `MmaTiled`."""

    family: ClassVar[str] = "mma_implicit"

    m: int = choice(64, 128)
    n: int = choice(64, 128, 256)
    stages: int = choice(2, 3, 4)
    cached: int = choice(0, 1)  # whether the image passes through L1

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return MmaTiled.runs_on(target)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        for m, n, stages, cached in itertools.product(*cls.space().values()):
            if n < 2 * max(problem.N, 64) and (problem.taps > 1 or not cached):
                yield cls(m, n, stages, cached)

    @property
    def _tiles(self) -> MmaTiled:
        return _WideWarps(self.m, self.n, self.stages)

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        is_small = max(Pair.of(problem.window)) <= _MAX_WINDOW
        is_near = padded_elements(problem) < _MAX_ELEMENTS
        return is_small and is_near and self._tiles.fits(_padded_gemm(problem), target)

    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        image, _, *pixel = x.strides
        axes = zip(padded_sides(problem), (image, *pixel), strict=True)
        return sum(side * abs(stride) for side, stride in axes) < _MAX_ELEMENTS

    def convolve_time(self, problem: Conv2dProblem, target: Target) -> float:
        return self._tiles.gemm_time(_padded_gemm(problem), target) * (1 - self.cached / 100)

    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        problem, tiles = operands.problem, self._tiles
        starts = (result.strides[0], problem.N * (problem.groups > 1))
        arguments = (*operands.arguments, Int32(access(result, 2, 1, starts) == Access.ALIGNED))
        kernel = operands.kernel("mma.cu", THROUGH_L1=self.cached, **tiles.macros)
        geometry = (tiles.blocks(problem.gemm), tiles.threads)
        return launched(kernel, *geometry, target, *arguments, shared=tiles.shared_bytes)


def _padded_gemm(problem: Conv2dProblem) -> Gemm:
    return replace(problem.gemm, K=problem.taps * round_up(problem.group_channels, VECTOR))
