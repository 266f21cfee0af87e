"""The families of `conv2d` for sm_90a, which are those of the GEMM with other loads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from warpwave.core import Cost, Plan, Target, Tensor, ceil_div, choice
from warpwave.ops.conv2d import costs
from warpwave.ops.conv2d.digits import even_part
from warpwave.ops.conv2d.im2col import (
    Im2col,
    filter_map,
    gemm_operands,
    im2col_params,
    image_map,
    padded_gemm,
)
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.sm90.cost_model import Work, clusters_at_once
from warpwave.ops.gemm.sm90.family import BLOCK_K, MAX_CLUSTER
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK


@dataclass(frozen=True)
class WgmmaImplicit(Im2col):
    """The tiles and clusters of `WgmmaPersistent`."""

    family: ClassVar[str] = "wgmma_implicit"

    m: int = choice(64, 128)
    n: int = choice(32, 64, 96, 128, 160, 192, 256)
    cluster_m: int = choice(1, 2, 4)
    cluster_n: int = choice(1, 2, 4)
    ctas_per_sm: int = choice(1, 2)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        for tiles in WgmmaPersistent.candidates(padded_gemm(problem), target):
            if tiles.n in cls.space()["n"]:
                yield cls(tiles.m, tiles.n, tiles.cluster_m, tiles.cluster_n, tiles.ctas_per_sm)

    @property
    def _tiles(self) -> WgmmaPersistent:
        return WgmmaPersistent(
            self.m, self.n, self.cluster_m, self.cluster_n, 16, self.ctas_per_sm, 4, 8
        )

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return self._tiles.fits(padded_gemm(problem), target)

    def convolve_cost(self, problem: Conv2dProblem, target: Target) -> Cost:
        work = self._tiles.work(padded_gemm(problem), target)
        tiles, area = work.tiles_m * work.tiles_n, self.m * self.n
        waves = ceil_div(tiles, clusters_at_once(work.cluster, 1, target))
        k_tiles = waves * work.k_tiles
        serial = {
            "start": 1.1,
            "alone": 0.55 * (work.resident == 1),
            "cluster": 0.36 * (work.cluster > 1),
            "stores": 5.2e-5 * area,
            "later_tiles": 0.26 * (waves - 1),
            "later_stores": 2.1e-5 * area * (waves - 1),
        }
        limits = {
            "compute": k_tiles * 1.57e-5 * area,
            "loads": k_tiles * 4.9e-4 * (work.rows + work.columns),
            "windows": k_tiles * 1e-3 * work.rows / self.cluster_n,
            "latency": k_tiles * 0.77 / work.stages,
            # The clocks drop when all SMs work.
            "power": 2 * tiles * work.cluster * area * problem.K / 1.15e9,
            **_traffic(work, problem, k_tiles, target),
        }
        return Cost("conv_wgmma", serial, limits, f"{self.m}x{self.n}")

    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        matrices = gemm_operands(operands, result)
        work = self._tiles.work(matrices.problem, target)
        maps = (
            image_map(operands, work.rows // self.cluster_n),
            filter_map(operands, work.columns // self.cluster_m),
        )
        kernel = operands.general_kernel("wgmma.cu", BLOCK_M=self.m, BLOCK_N=self.n)
        return self._tiles.launch(kernel, matrices, maps, target, im2col_params(operands.problem))


@dataclass(frozen=True)
class WgmmaImplicitSplitK(Im2col):
    """The tiles and clusters of `WgmmaSplitK`."""

    family: ClassVar[str] = "wgmma_implicit_splitk"
    stores_planes: ClassVar[bool] = True

    m: int = choice(16, 32, 64, 96, 128, 192, 256)
    n: int = choice(*range(8, 129, 8))
    split_k: int = choice(*range(1, MAX_CLUSTER + 1))
    ctas_per_sm: int = choice(1, 2)

    @classmethod
    def candidates(cls, problem: Conv2dProblem, target: Target) -> Iterable[Self]:
        widths = {even_part(ceil_div(problem.N, 8), most) * 8 for most in (4, 8, 16)}
        for m in cls.space()["m"]:
            for n in sorted(widths) if m < 2 * max(problem.M, 16) else ():
                tiles = ceil_div(problem.M, m) * ceil_div(problem.N, n)
                for split_k in cls.space()["split_k"]:
                    if split_k == 1 or tiles <= clusters_at_once(split_k, 2, target):
                        yield from (cls(m, n, split_k, ctas) for ctas in (1, 2))

    @property
    def _tiles(self) -> WgmmaSplitK:
        return WgmmaSplitK(self.m, self.n, self.split_k, self.ctas_per_sm, 4, 8)

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        return self._tiles.fits(padded_gemm(problem), target)

    def convolve_cost(self, problem: Conv2dProblem, target: Target) -> Cost:
        work = self._tiles.work(padded_gemm(problem), target)
        tiles, area = work.tiles_m * work.tiles_n, work.mma_m * work.mma_n
        at_once = clusters_at_once(work.cluster, work.resident, target)
        waves, per_sm = ceil_div(tiles, at_once), ceil_div(tiles * work.resident, at_once)
        k_tiles, reductions = per_sm * work.k_tiles, waves * (self.split_k > 1)
        serial = {
            "start": 1.35,
            "crowded": 0.22 * (per_sm >= work.resident),
            "later_waves": 0.5 * (waves - 1),
            "stores": 5e-5 * area * waves,
            "planes": 1e-4 * per_sm * area / self.split_k * (problem.layout != "nhwc"),
            "reduction": 0.2 * reductions,
            "reduced": 1.5e-4 * area * reductions,
            "reduces_in_stages": 0.42 * work.reduces_in_stages * waves,
        }
        limits = {
            "compute": k_tiles * 7.9e-6 * work.mma_m * (work.mma_n + max(work.mma_n, 64)),
            "loads": k_tiles * 5.3e-4 * (work.rows + work.columns),
            "windows": k_tiles * 1e-3 * work.rows,
            "latency": waves * work.k_tiles * 0.77 / max(work.stages, 2),
            **_traffic(work, problem, k_tiles, target),
        }
        return Cost("conv_wgmma_splitk", serial, limits, f"{self.m}x{work.mma_m}")

    def convolve(self, operands: Operands, result: Tensor, target: Target) -> Plan:
        matrices = gemm_operands(operands, result)
        work = self._tiles.work(matrices.problem, target)
        kernel = operands.general_kernel(
            "wgmma_splitk.cu",
            BLOCK_M=self.m,
            WARPGROUPS=work.mma_m // 64,
            PLANAR=result.strides[1] != 1,
        )
        # The GEMM's own launch, whose first two arguments are the tensor maps.
        (launch,) = self._tiles.gemm_plan(matrices.problem, matrices, target).launches
        maps = image_map(operands, work.rows), filter_map(operands, work.columns)
        arguments = (*maps, *launch.arguments[2:], im2col_params(operands.problem))
        return Plan((replace(launch, kernel=kernel, arguments=arguments),))


def _traffic(work: Work, problem: Conv2dProblem, k_tiles: int, target: Target) -> dict[str, float]:
    """`k_tiles` are those of one SM."""
    rows = problem.M * work.tiles_n + problem.N * work.tiles_m
    is_ragged = problem.channels % BLOCK_K > 0
    return {
        "issue": k_tiles * 0.068,
        # A row that straddles cache lines takes TMA longer.
        "straddling": k_tiles * 5e-4 * (work.rows + work.columns) * is_ragged,
        "l2": costs.l2_us(rows * problem.K, target),
        "memory": costs.memory_us(costs.least_bytes(problem), target),
    }
