"""Folds a launch that exceeds the x dimension of an AMD grid into two dimensions."""

from dataclasses import replace

from warpwave.compile.sources import GRID_WIDTH
from warpwave.core import Kernel, Launch

# Along each dimension. A dispatch packet counts threads, not blocks, in 32 bits.
MAX_THREADS = 2**32 - 1


def folded(launch: Launch) -> tuple[Kernel, list[tuple[int, int, int]]]:
    """A kernel, and the grids on which it does the launch's work, in their order.

    Only a launch that needs it gets a kernel of its own, with the numbering of folded_grid.h.
    Assembly cannot take that, and has to stay within the limit.
    """
    kernel, width = launch.kernel, MAX_THREADS // launch.threads
    if launch.blocks <= width or kernel.path.suffix == ".s":
        return kernel, [(launch.blocks, 1, 1)]
    rows, rest = divmod(launch.blocks, width)
    macros = (*kernel.macros, ("WW_GRID_BLOCKS", launch.blocks), (GRID_WIDTH, width))
    return replace(kernel, macros=macros), [(width, rows, 1)] + [(rest, 1, 1)] * bool(rest)
