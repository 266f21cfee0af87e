"""The untuned choice on Hopper: the best estimate among a few kernels that serve every size."""

import functools

from warpwave.core import Target, Variant, round_up
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma import MmaDirect
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK

# Tiles (m, n), picked greedily to lose least on the timings behind cost_model.py. With the
# kernel that repacks operands, a weight still needs fewer than 16 for all its M.
_DEFAULT_TILES: dict[type[MmaDirect | WgmmaSplitK | WgmmaPersistent], set[tuple[int, int]]] = {
    MmaDirect: {(8, 8), (8, 16), (16, 16)},
    WgmmaSplitK: {(8, 64), (16, 64), (32, 64), (64, 128)},
    WgmmaPersistent: {
        (64, 64),
        (64, 96),
        (128, 80),
        (128, 128),
        (128, 160),
        (128, 192),
        (128, 256),
    },
}
# In a model, another library's kernel comes before ours and hides none of our start. That of a
# wgmma kernel, with its barriers and descriptors, takes this many microseconds longer.
_WGMMA_START = 0.7


@functools.lru_cache(maxsize=4096)
def best_default(problem: Gemm, target: Target) -> Variant[Gemm] | None:
    costs: dict[Variant[Gemm], float] = {}
    for family, tiles in _DEFAULT_TILES.items():
        for variant in family.candidates(problem, target):
            n = round_up(variant.n, 64) if family is WgmmaSplitK else variant.n
            if (variant.m, n) in tiles and variant.fits(problem, target):
                start = 0 if family is MmaDirect else _WGMMA_START
                costs[variant] = start + variant.estimate(problem, target)
    return min(costs, key=costs.__getitem__, default=None)
