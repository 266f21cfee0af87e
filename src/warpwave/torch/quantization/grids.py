"""Gives quantised matrices one grid of scales, so that their rows can be joined."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpwave.api import Quantized
from warpwave.ops.quantization.host import INT4_ZERO_POINT

# A matrix's scales and its zero points.
Grids = tuple[Tensor, Tensor | None]


def common_grids(parts: Sequence[Quantized], are_joined: bool) -> tuple[int, list[Grids]]:
    """The rows of their common block, and each one's grids for it. No element changes.

    If they `are_joined` into one matrix, no block may span two of them.
    """
    (rows, columns), width = parts[0].block, parts[0].shape[1]
    is_tiled = all(one.block[0] == rows and one.scale.ndim == 2 for one in parts)
    is_tiled &= not are_joined or all(one.shape[0] % rows == 0 for one in parts)
    # A matrix's single scale becomes one for each row, for which there are fast kernels.
    is_tiled &= rows == 1 or columns < width
    has_zero_points = any(one.zero_point is not None for one in parts)

    def grids_of(one: Quantized) -> Grids:
        scale, zero_point = one.scale, one.zero_point
        if not is_tiled:
            scale = _by_rows(scale, one)
            zero_point = None if zero_point is None else _by_rows(zero_point, one)
        if has_zero_points and zero_point is None:
            zero_point = torch.full_like(scale, INT4_ZERO_POINT, dtype=torch.uint8)
        return scale, zero_point

    return rows if is_tiled else 1, list(map(grids_of, parts))


def _by_rows(grid: Tensor, weight: Quantized) -> Tensor:
    return torch.atleast_2d(grid).repeat_interleave(weight.block[0], 0)[: weight.shape[0]]
