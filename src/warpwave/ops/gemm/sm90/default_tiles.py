"""The untuned choice on Hopper: the best estimate, or for a weight that of a few kernels."""

import bisect
import functools
from dataclasses import replace

from warpwave.core import Target, Variant, round_up
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.sm80.mma import MmaDirect
from warpwave.ops.gemm.sm80.mma_unaligned import MmaUnaligned
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_persistent_splitk import WgmmaPersistentSplitK
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK
from warpwave.ops.gemm.sm90.wgmma_swapped import WgmmaSwapped
from warpwave.ops.gemm.sm90.wgmma_unaligned import WgmmaUnaligned

_FAMILIES = (
    *(MmaDirect, MmaUnaligned),
    *(WgmmaSplitK, WgmmaPersistent, WgmmaPersistentSplitK, WgmmaSwapped, WgmmaUnaligned),
)
# What selects a compiled kernel.
_Tile = tuple[object, ...]

# At these M every tile may be chosen. Another M gets a tile of the two beside it, or a general one.
# A weight thus needs about a dozen kernels for all M, and loses under 1% on average.
_ANCHORS = (1, 8, 16, 32, 48, 64, 128, 256, 512, 1024, 2048)
_GENERAL_TILES = frozenset(
    [(WgmmaPersistent, 64, 96), (WgmmaSwapped, 160), (WgmmaSwapped, 208)]
    + [(WgmmaPersistent, 128, n) for n in (96, 128, 144, 160, 192, 256)]
)
# The fit is to timings in which most launches follow one of ours. In a decode step they follow
# another library's, which hides none of a wgmma kernel's longer start.
_DECODING_ROWS, _WGMMA_FACTOR, _WGMMA_START_US = 16, 1.06, 0.2


@functools.lru_cache(maxsize=4096)
def best_for_any_m(problem: Gemm, target: Target) -> Variant[Gemm] | None:
    at = bisect.bisect_left(_ANCHORS, problem.M)
    if _ANCHORS[at : at + 1] == (problem.M,):
        return best(problem, target)
    beside = (replace(problem, M=m) for m in _ANCHORS[max(at - 1, 0) : at + 1])
    theirs = filter(None, (best_for_any_m(anchor, target) for anchor in beside))
    return best(problem, target, _GENERAL_TILES.union(map(_tile, theirs)))


@functools.lru_cache(maxsize=4096)
def best(
    problem: Gemm, target: Target, tiles: frozenset[_Tile] | None = None
) -> Variant[Gemm] | None:
    variants = (
        variant
        for family in _FAMILIES
        for variant in family.candidates(problem, target)
        if (tiles is None or _tile(variant) in tiles) and variant.fits(problem, target)
    )
    return min(variants, key=lambda variant: _in_a_model(variant, problem, target), default=None)


def _in_a_model(variant: Variant[Gemm], problem: Gemm, target: Target) -> float:
    us = variant.estimate(problem, target)
    is_decoding = problem.a.is_warm and problem.M <= _DECODING_ROWS
    if is_decoding and not isinstance(variant, MmaDirect | MmaUnaligned):
        return _WGMMA_FACTOR * us + _WGMMA_START_US
    return us


def _tile(variant: Variant[Gemm]) -> _Tile:
    if isinstance(variant, WgmmaSplitK):
        return WgmmaSplitK, variant.m, round_up(variant.n, 64)
    if isinstance(variant, MmaUnaligned):
        return MmaUnaligned, variant.m, variant.n, variant.k
    if isinstance(variant, WgmmaPersistentSplitK):
        return WgmmaPersistentSplitK, variant.n
    if isinstance(variant, WgmmaSwapped):
        return WgmmaSwapped, variant.m
    assert isinstance(variant, MmaDirect | WgmmaPersistent | WgmmaUnaligned)
    return type(variant), variant.m, variant.n
