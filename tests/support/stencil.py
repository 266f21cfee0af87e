"""What the tests of `correlate` and `stencil` share."""

import numpy as np

from warpwave.core.dtypes import unit_roundoff

SIDES = (1, 2, 3, 5, 8, 16, 33, 64, 70, 131, 260, 1100)


def drawn_sides(draw, rank, most=40_000):
    while np.prod(sides := draw.choices(SIDES, k=rank)) > most:
        pass
    return tuple(sides)


def assert_filtered(result, filtered, grid, weights, steps=1):
    """`filtered(grid, weights)` is the reference. NaNs and infinities must match it exactly."""
    grid, weights = grid.astype(np.float64), weights.astype(np.float64)
    exact, reach = filtered(grid, weights), filtered(abs(np.nan_to_num(grid)), abs(weights))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    slack = steps * (4 + np.sqrt(weights.size)) * 2 * unit_roundoff(result.dtype.name)
    assert (abs(result[finite] - exact[finite]) <= slack * (abs(reach[finite]) + 1)).all()
