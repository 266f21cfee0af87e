"""The operations that look at each cell's neighbourhood: convolution, filters and simulations."""

from collections.abc import Iterable
from typing import Any

from warpwave.api.running import run
from warpwave.ops import CONV2D, CORRELATE, LIFE, STENCIL

_Pair = int | tuple[int, int]


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Pair = 1,
    padding: _Pair | str = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    *,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`torch.nn.functional.conv2d`, accumulated in float32 and rounded once.

    `x` is (N, C, H, W) or (C, H, W). If its channels lie last in memory, so do the result's.
    """
    options = (stride, padding, dilation, groups)
    return run(CONV2D, (x, weight, bias), options, (), out, device, variant)


def correlate(
    image: Any,
    weights: Any,
    *,
    mode: str = "reflect",
    cval: float = 0,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`scipy.ndimage.correlate` on a 2-D image. `weights` lie beside it or on the host."""
    return run(CORRELATE, (image,), (mode,), (weights, cval), out, device, variant)


def stencil(
    grid: Any,
    weights: Any,
    steps: int = 1,
    *,
    boundary: str = "fixed",
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`steps` correlations of a 2-D or 3-D grid with `weights`, an odd-sided array on the host.

    "fixed" leaves the outer shell as it was, "wrap" is periodic, and "zero" reads zeros outside.
    """
    return run(STENCIL, (grid,), (steps, boundary), (weights,), out, device, variant)


def life(
    world: Any,
    steps: int = 1,
    *,
    birth: Iterable[int] = (6,),
    survive: Iterable[int] = (5, 6, 7),
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """Life on a 3-D torus of uint8 or bool cells. The rule counts a cell's 26 neighbours."""
    return run(LIFE, (world,), (steps, birth, survive), (), out, device, variant)
