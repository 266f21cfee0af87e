"""How many microseconds a kernel takes on an H100, with PDL between the launches.

The constants are least-squares fits to 15,000 timings of 400 problems, with a median error of
3% to 6%. They rank variants, and say nothing exact about the hardware.
"""

from typing import NamedTuple

from warpwave.core import Target, ceil_div
from warpwave.ops.gemm.problem import Gemm

# A cluster must fit within one GPC, so large ones leave some SMs idle. These are
# the driver's counts for the 132 of an H100, by the blocks on each and the size of the cluster.
_CLUSTERS = {1: (132, 66, 39, 30, 22, 17, 15, 15), 2: (264, 132, 79, 62, 47, 39, 32, 30)}


class Work(NamedTuple):
    """How a wgmma kernel divides a problem."""

    tiles_m: int  # the tiles of whole clusters, along M
    tiles_n: int  # and along N
    cluster: int  # its blocks
    resident: int  # blocks that fit on an SM
    k_tiles: int  # of 64 columns, for one tile and block
    stages: int
    mma_m: int  # the rows that a block's instructions cover,
    mma_n: int  # and their columns
    rows: int  # of A that a block loads,
    columns: int  # and of B
    reduces_in_stages: bool = False  # if so, the DSMEM reduction waits until they are free


def clusters_at_once(size: int, resident: int, target: Target) -> int:
    return max(target.compute_units * _CLUSTERS[resident][size - 1] // 132, 1)


def split_k(work: Work, problem: Gemm, target: Target) -> float:
    tiles, area = work.tiles_m * work.tiles_n, work.mma_m * work.mma_n
    at_once = clusters_at_once(work.cluster, work.resident, target)
    waves, blocks_per_sm = ceil_div(tiles, at_once), ceil_div(tiles * work.resident, at_once)
    shared_reads = 7.79e-6 * work.mma_m * (64 + work.mma_n)
    k_tile = _slowest(3, 7.87e-6 * area, shared_reads, 5.28e-4 * (work.rows + work.columns))
    k_tiles = work.k_tiles * _slowest(3, blocks_per_sm * k_tile, waves * 0.066)
    traffic = _traffic(work, problem, l2=11.2e6, reads=3.2e6, writes=3.08e6)
    start = 1.35 if blocks_per_sm < work.resident else 1.57  # with room, the next launch moves in
    stores = area * (4.71e-5 + 7.88e-5 * (waves - 1))
    reduction = 0.162 + 1.5e-4 * area + 0.416 * work.reduces_in_stages + 0.008 * work.cluster
    return start + _slowest(2, k_tiles, *traffic) + stores + waves * reduction * (work.cluster > 1)


def persistent(work: Work, problem: Gemm, target: Target) -> float:
    tiles, area = problem.batch * work.tiles_m * work.tiles_n, work.mma_m * work.mma_n
    waves = ceil_div(tiles, clusters_at_once(work.cluster, 1, target))
    loads = 4.86e-4 * (work.rows + work.columns)
    k_tiles = waves * work.k_tiles * _slowest(3, 1.57e-5 * area, loads, 0.068, 0.772 / work.stages)
    traffic = _traffic(work, problem, l2=12.8e6, reads=2.94e6, writes=4.11e6)
    # The clocks drop when all SMs work.
    power = 2 * tiles * work.cluster * area * problem.K / 1.15e9
    start = (1.1 if work.resident > 1 else 1.65) + 0.358 * (work.cluster > 1)
    stores = 5.18e-5 * area + (waves - 1) * (0.259 + 2.12e-5 * area)
    return start + _slowest(3.21, k_tiles, power, *traffic) + stores


def direct(
    problem: Gemm, target: Target, *, m: int, n: int, warps: int, rounds: int, resident: int
) -> float:
    """For mma_direct, whose warps each go to memory `rounds` times for a tile of `m` by `n`."""
    blocks_per_sm = ceil_div(ceil_div(problem.M, m) * ceil_div(problem.N, n), target.compute_units)
    # Rows of A mostly come from L1.
    loads = blocks_per_sm * problem.b.nbytes(problem.K) * (0.322 * min(m, problem.M) + n) / 96.4e3
    waiting = ceil_div(blocks_per_sm, resident) * (0.463 * rounds + 0.198)
    reads = problem.b.nbytes(problem.N * problem.K) / 3.79e6
    reduction = blocks_per_sm * warps * (9.1e-5 * m * n + 2.53e-4)
    return 0.9 + _slowest(1.34, loads, waiting, reads) + reduction


def _traffic(
    work: Work, problem: Gemm, l2: float, reads: float, writes: float
) -> tuple[float, ...]:
    """The times of three flows, given their bytes per microsecond."""
    a_bytes = problem.a.nbytes(problem.M * problem.K)
    b_bytes = problem.b.nbytes(problem.N * problem.K)
    loaded = a_bytes * work.tiles_n + b_bytes * work.tiles_m
    # A lone GEMM finds A in the cache.
    cold = b_bytes + a_bytes * (problem.batch > 1)
    times = loaded / l2, cold / reads, problem.a.nbytes(problem.M * problem.out_columns) / writes
    return tuple(problem.batch * time for time in times)


def _slowest(power: float, *times: float) -> float:
    """A soft maximum: the lower the power, the less one limit hides behind another."""
    return float(sum(time**power for time in times) ** (1 / power))
