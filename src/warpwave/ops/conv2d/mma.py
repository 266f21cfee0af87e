"""The families of `conv2d` for the tensor cores of NVIDIA's sm_80 and newer."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Int32, Plan, Target, Tensor, Tensors, ceil_div, choice, round_up
from warpwave.core.hardware import hardware_of
from warpwave.core.problem import Pair
from warpwave.ops.common.axes import Access, access
from warpwave.ops.common.streaming import launched, spreading_bytes
from warpwave.ops.conv2d import costs, splitting
from warpwave.ops.conv2d.channels_last import ChannelsLast, padded_elements, padded_sides
from warpwave.ops.conv2d.im2col import Im2col
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.layouts import VECTOR
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma_tiled import MmaTiles
from warpwave.ops.gemm.tiling import SPLITS

# What an `Origin` of origin.h holds.
_MAX_WINDOW, _MAX_ELEMENTS = 15, 2**31 * VECTOR
# With fewer, most of a k-tile of wgmma.cu is padding.
_FEW_CHANNELS = 32


class _WideWarps(MmaTiles):
    """With warps of up to 64×64, two blocks of 128×128 have registers on one SM."""

    @property
    def _warps_n(self) -> int:
        return max(self.n // 64, 2)


@dataclass(frozen=True)
class MmaImplicit(ChannelsLast):
    """The tiles of `MmaTiles`."""

    family: ClassVar[str] = "mma_implicit"

    m: int = choice(64, 128)
    n: int = choice(64, 128, 256)
    stages: int = choice(2, 3, 4)
    cached: int = choice(0, 1)  # whether the image passes through L1

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return MmaTiles.runs_on(target)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        # Where wgmma is faster, more would only lengthen the search.
        has_wgmma = Im2col.runs_on(target)
        if has_wgmma and Im2col.serves(problem) and problem.channels >= _FEW_CHANNELS:
            return
        for m, n, stages, cached in itertools.product(*cls.space().values()):
            if has_wgmma and (stages, cached) != (3, problem.taps > 1):
                continue
            if n < 2 * max(problem.N, 64) and (problem.taps > 1 or not cached):
                yield cls(m, n, stages, cached)

    @property
    def splits(self) -> int:
        return 1

    @property
    def _tiles(self) -> MmaTiles:
        return _WideWarps(self.m, self.n, self.stages)

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        is_small = max(Pair.of(problem.window)) <= _MAX_WINDOW
        is_near = padded_elements(problem) < _MAX_ELEMENTS
        return is_small and is_near and self._tiles.fits(_padded_gemm(problem), target)

    def reaches(self, x: Tensor, problem: Conv2dProblem) -> bool:
        image, _, *pixel = x.strides
        axes = zip(padded_sides(problem), (image, *pixel), strict=True)
        return sum(side * abs(stride) for side, stride in axes) < _MAX_ELEMENTS

    def convolve_cost(self, problem: Conv2dProblem, target: Target) -> Cost:
        gemm, tiles, hardware = _padded_gemm(problem), self._tiles, hardware_of(target)
        blocks = tiles.blocks(gemm) * self.splits
        k_tiles = self._split_size(problem) // tiles.block_k
        columns = gemm.K / self.splits
        per_sm, area = ceil_div(blocks, target.compute_units), self.m * self.n
        waves = ceil_div(per_sm, self._resident(problem, target))
        # Through L1, the taps of a row of the window share their pixels.
        pixels = self.m / (Pair.of(problem.window).x if self.cached else 1)
        serial = {
            "start": costs.start_us(target),
            "waves": waves * 2 * hardware.load_latency_us,
            "stores": per_sm * area * 5e-5,
        }
        # Small tiles spend more of their time reading shared memory.
        fmas = hardware.tensor_core_fmas / (0.75 + 24 / self.m + 24 / self.n)
        limits = {
            "compute": per_sm * area * k_tiles * tiles.block_k / fmas,
            "latency": waves * k_tiles * hardware.load_latency_us / (self.stages - 1),
            "issue": waves * k_tiles * 0.2,
            "l2": costs.l2_us(blocks * (pixels + min(self.n, gemm.N)) * columns, target),
            "memory": costs.memory_us(costs.least_bytes(problem), target),
        }
        return Cost("conv_mma", serial, limits, f"{self.m}x{self.n}")

    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        problem, tiles = operands.problem, self._tiles
        starts = (result.strides[0], problem.N * (problem.groups > 1))
        is_aligned = access(result, VECTOR, 1, starts) == Access.ALIGNED
        arguments = *operands.arguments, Int32(is_aligned), Int32(self._split_size(problem))
        kernel = operands.kernel(
            "mma.cu",
            THROUGH_L1=self.cached,
            SPLITS_K=self.splits > 1,
            HAS_BIAS=problem.bias and self.splits == 1,
            **tiles.macros,
        )
        blocks = tiles.blocks(problem.gemm) * self.splits
        spreading = spreading_bytes(blocks, self._resident(problem, target), target)
        shared = max(tiles.shared_bytes(problem.gemm), spreading)
        return launched(kernel, blocks, tiles.threads, target, *arguments, shared=shared)

    def _split_size(self, problem: Conv2dProblem) -> int:
        return round_up(ceil_div(_padded_gemm(problem).K, self.splits), MmaTiles.block_k)

    def _resident(self, problem: Conv2dProblem, target: Target) -> int:
        area = self.m * self.n
        by_registers = 4 if area <= 64 * 128 else 2 if area < 128 * 256 else 1
        return min(target.blocks_with(self._tiles.shared_bytes(problem.gemm)), by_registers)


@dataclass(frozen=True)
class MmaImplicitSplitK(MmaImplicit):
    """For too few pixels to fill the SMs."""

    family: ClassVar[str] = "mma_implicit_splitk"
    stores_planes: ClassVar[bool] = True  # through its reduction

    split_k: int = choice(*SPLITS[1:])

    @property
    def splits(self) -> int:
        return self.split_k

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        if Im2col.runs_on(target):  # which reduces within a cluster
            return
        gemm = _padded_gemm(problem)
        for whole in MmaImplicit.candidates(problem, target):
            if whole.cached == (problem.taps > 1) and whole.stages > 2:
                for parts in whole._tiles.useful_splits(gemm, target):
                    yield cls(whole.m, whole.n, whole.stages, whole.cached, parts)

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return splitting.has_room(self.split_k, problem) and super().fits(problem, target)

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        reduction = splitting.reduction_cost(self.split_k, problem, target)
        return [*super().costs(problem, target), reduction]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        given = Operands.of(problem, tensors)
        partials = splitting.partials_of(self.split_k, problem, True)
        plan = partials.as_scratch + self._with_copies(replace(given, out=partials), target)
        return plan + splitting.reduction(self.split_k, given, True, target)


def _padded_gemm(problem: Conv2dProblem) -> Gemm:
    return replace(problem.gemm, K=problem.taps * round_up(problem.group_channels, VECTOR))
