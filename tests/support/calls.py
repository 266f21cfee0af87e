"""One small call of each operation."""

import numpy as np

import warpwave as ww
from tests.support.linear import F16

GRID = np.random.default_rng(0).standard_normal((6, 20, 40)).astype(np.float32)
CACHE, LENGTHS = GRID.reshape(3, 2, 20, 40), np.array([20, 7, 1], np.int32)
TOKENS = GRID[:3, :8].copy()
CALLS = {
    "linear": (ww.linear, GRID.astype(F16), GRID[0].astype(F16), GRID[0, :, 0].astype(F16)),
    "matmul": (ww.matmul, GRID, GRID[0].T.copy()),
    "gemm": (ww.gemm, GRID[0].astype(np.complex64), GRID[1].T.astype(np.complex64, order="C")),
    "reduce": (ww.reduce, GRID),
    "scan": (ww.scan, GRID, "max", 1),
    "histogram": (ww.histogram, GRID, 8, (-4, 4)),
    "transpose": (ww.transpose, GRID),
    "conv2d": (ww.conv2d, GRID[:, None], GRID[:4, None, :3, :3].copy()),
    "conv2d of pixels": (ww.conv2d, GRID[0, ..., None, None], GRID[1, ..., None, None]),
    "correlate": (ww.correlate, GRID[0], GRID[0, :2, :3].copy()),
    "stencil": (ww.stencil, GRID, np.tril(np.ones((3, 3, 3))).tolist(), 2),
    "life": (ww.life, GRID > 0.5, 2),
    "rms_norm": (ww.rms_norm, GRID, GRID[0, 0]),
    "decode_attention": (ww.decode_attention, TOKENS, CACHE, CACHE[::-1].copy(), LENGTHS),
    "fused_decode_attention": (
        ww.fused_decode_attention,
        *(TOKENS, CACHE.copy(), CACHE[::-1].copy(), LENGTHS, np.sin(GRID[:3, 0])),
    ),
}


def first_result(returned):
    return returned[0] if isinstance(returned, tuple) else returned
