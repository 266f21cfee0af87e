"""The families of `conv2d` that run on every device."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from warpwave.core import Cost, Plan, Target, Tensors, Variant, ceil_div, choice, round_up
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.problem import Pair
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.streaming import MAX_BLOCKS, launched
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.depthwise import Depthwise
from warpwave.ops.conv2d.operands import Operands, channel_access
from warpwave.ops.conv2d.patch import SMALLEST_PATCH, Patch
from warpwave.ops.conv2d.problem import CHANNELS_LAST, Conv2dProblem
from warpwave.ops.gemm.problem import NARROW_TYPES

# The instructions of one thread that a CPU's core gets through in a microsecond.
_CPU_RATE = 8_000
_TURNING = Cost("conv_turn_weights", {"start": 2})


class _Effort(NamedTuple):
    blocks: int
    instructions: float  # of all the threads of a block
    trips: float  # to memory, one after the other
    resident: int  # blocks on an SM

    def cost(self, model: str, tile: str, problem: Conv2dProblem, target: Target) -> Cost:
        hardware, per_unit = hardware_of(target), ceil_div(self.blocks, target.compute_units)
        if target.is_cpu:
            return Cost.unfitted(hardware.launch_us + per_unit * self.instructions / _CPU_RATE)
        waves, one_block = ceil_div(per_unit, self.resident), self.instructions / 32
        serial = {
            "start": costs.start_us(target),
            "thread": one_block / costs.WARP_INSTRUCTIONS / 4,
        }
        limits = {
            "compute": per_unit * one_block / costs.WARP_INSTRUCTIONS,
            "latency": waves * self.trips * hardware.load_latency_us,
            "memory": costs.memory_us(costs.least_bytes(problem), target),
        }
        return Cost(model + "_planar" * (problem.layout != "nhwc"), serial, limits, tile)


@dataclass(frozen=True)
class Naive(Variant[Conv2dProblem]):
    family: ClassVar[str] = "naive"
    threads: ClassVar[int] = 64

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return self._blocks(problem) <= MAX_BLOCKS

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        instructions = self.threads * (200 + 40 * problem.K)
        effort = _Effort(self._blocks(problem), instructions, 1 + problem.K / 2, 32)
        return [effort.cost("conv_naive", "", problem, target)]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        operands = Operands.of(problem, tensors)
        kernel = operands.kernel("naive.cl", THREADS=self.threads)
        return launched(kernel, self._blocks(problem), self.threads, target, *operands.arguments)

    def _blocks(self, problem: Conv2dProblem) -> int:
        return ceil_div(problem.batch * problem.M * problem.N, self.threads)


@dataclass(frozen=True)
class Direct(Variant[Conv2dProblem]):
    """A thread has `pixels` neighbours in a row, for each of `filters` depthwise filters."""

    family: ClassVar[str] = "direct"
    threads: ClassVar[int] = 128

    pixels: int = choice(1, 2, 4, 7, 8)
    filters: int = choice(1, 2, 4, 8)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        if target.api != "cuda":
            return super().candidates(problem, target)
        # There `patch` and `depthwise` are faster, unless a group is tiny or a window huge.
        if Depthwise.serves(problem) and Depthwise(1, 1, 1).fits(problem, target):
            return []
        is_tiny = min(problem.N, problem.group_channels) <= 4
        return super().candidates(problem, target) if is_tiny else []

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        is_depthwise = problem.groups == problem.channels == problem.filters
        has_vectors = (
            is_depthwise and problem.layout == "nhwc" and not problem.groups % self.filters
        )
        window = Pair.of(problem.window)
        return (
            (self.filters == 1 or has_vectors)
            and self.filters * itemsize(problem.dtype) <= FULL_ALIGNMENT
            and self.filters * (self.pixels + window.x) <= 128  # the registers
            and self._span(problem) <= 64  # the unrolled code
            and self._blocks(problem) * self.threads < 2**31
            and self.threads <= target.max_threads
        )

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        window = Pair.of(problem.window)
        loads = min(self._span(problem), self.pixels * window.x) + window.x
        # Where neighbouring threads read far apart, each load is several.
        apart = 0 if problem.layout == "nhwc" else self.pixels * Pair.of(problem.stride).x
        row = self.pixels * window.x * self.filters + loads * (8 + apart + self.filters)
        thread = (
            150 + problem.group_channels * window.y * row + self.pixels * (8 + 2 * self.filters)
        )
        crowding = 1 + self.pixels * self.filters / 100
        trips = 1 + problem.group_channels * (window.y if problem.taps > 9 else 1)
        effort = _Effort(self._blocks(problem), self.threads * thread * crowding, trips, 8)
        turns = self.filters > 1 and problem.taps > 1 and not target.is_cpu
        tile = f"{self.pixels}x{self.filters}"
        return [_TURNING] * turns + [effort.cost("conv_direct", tile, problem, target)]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        operands, plan = Operands.of(problem, tensors), Plan(())
        if self.filters > 1:  # so that a vector of filters is one load
            plan, operands = operands.with_weights_in((1, 2, 3, 0), target)
        kernel = operands.kernel(
            "direct.cl",
            THREADS=self.threads,
            PIXELS=self.pixels,
            VEC_SIZE=self.filters,
            X_ACCESS=channel_access(operands.x.tensor, self.filters),
            WEIGHT_ACCESS=channel_access(
                operands.weight.tensor.permuted((1, 0, 2, 3)), self.filters
            ),
            OUT_ACCESS=channel_access(operands.out.tensor, self.filters),
        )
        blocks = self._blocks(problem)
        return plan + launched(kernel, blocks, self.threads, target, *operands.arguments)

    def _span(self, problem: Conv2dProblem) -> int:
        return (self.pixels - 1) * Pair.of(problem.stride).x + problem.reach.x

    def _blocks(self, problem: Conv2dProblem) -> int:
        height, width = problem.out_sides
        tiles = problem.images * height * ceil_div(width, self.pixels)
        return ceil_div(tiles * problem.filters // self.filters, self.threads)


@dataclass(frozen=True)
class Implicit(Variant[Conv2dProblem]):
    """A block computes `m` pixels by `n` filters."""

    family: ClassVar[str] = "implicit"
    block_k: ClassVar[int] = 16

    m: int = choice(64, 128)
    n: int = choice(64, 128)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        # On NVIDIA, `patch` has the narrow tiles and the tensor cores.
        has_tensor_cores = problem.dtype in NARROW_TYPES and target.has_tensor_cores
        is_outdone = target.api == "cuda" and (has_tensor_cores or problem.N <= 32)
        if is_outdone and Patch.serves(problem) and SMALLEST_PATCH.fits(problem, target):
            return []
        return super().candidates(problem, target)

    @property
    def threads(self) -> int:
        return 256 if self.m == self.n == 128 else 128

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        in_grid = self._blocks(problem) <= MAX_BLOCKS
        return problem.K > 0 and in_grid and self.threads <= target.max_threads

    def costs(self, problem: Conv2dProblem, target: Target) -> Sequence[Cost]:
        loading = (self.m + self.n) * (12 + 24 / self._vector(problem))
        terms = round_up(problem.K, self.block_k) + self.block_k
        instructions, resident = terms * (self.m * self.n + loading), 512 // self.threads
        effort = _Effort(self._blocks(problem), instructions, terms / self.block_k, resident)
        turns = problem.layout != "nhwc" and not target.is_cpu
        tile = f"{self.m}x{self.n}"
        return [_TURNING] * turns + [effort.cost("conv_implicit", tile, problem, target)]

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        # Neighbouring threads load neighbouring channels, or else neighbouring filters.
        order = CHANNELS_LAST if problem.layout == "nhwc" else (2, 3, 1, 0)
        plan, operands = Operands.of(problem, tensors).with_weights_in(order, target)
        vector, blocks = self._vector(problem), self._blocks(problem)
        kernel = operands.kernel(
            "implicit.cl",
            BLOCK_M=self.m,
            BLOCK_N=self.n,
            THREADS=self.threads,
            VEC_SIZE=vector,
            X_ACCESS=channel_access(operands.x.tensor, vector),
            WEIGHT_ACCESS=channel_access(operands.weight.tensor, vector),
        )
        return plan + launched(kernel, blocks, self.threads, target, *operands.arguments)

    def _vector(self, problem: Conv2dProblem) -> int:
        return math.gcd(problem.group_channels, 4)

    def _blocks(self, problem: Conv2dProblem) -> int:
        return problem.batch * ceil_div(problem.M, self.m) * ceil_div(problem.N, self.n)
