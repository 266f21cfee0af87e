"""The operations that look at each cell's neighbourhood: convolution, filters and simulations."""

from collections.abc import Callable, Iterable
from typing import Any

from warpwave.api.running import is_traced, untraced, without_gradient
from warpwave.arrays import library_of
from warpwave.ops import CONV2D, CORRELATE, LIFE, STENCIL
from warpwave.ops.common.stepping import MAX_STEPS, step_count
from warpwave.ops.stencil.window import host_weights, weight_numbers
from warpwave.runtime import gate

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
    """`torch.nn.functional.conv2d`, summed in float32 and rounded once.

    `x` is (N, C, H, W) or (C, H, W). If its channels lie last in memory, so do the result's.
    """
    bound = CONV2D.bind(x, weight, bias, stride, padding, dilation, groups)
    return without_gradient(CONV2D, *bound, out, device, variant)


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
    if is_traced():
        placing = {"out": out, "device": device, "variant": variant}
        return untraced(correlate)(image, weights, mode=mode, cval=cval, **placing)
    gate.admit("correlate", ("weights",), (weights,))  # they may travel as numbers
    arrays, options = CORRELATE.bind(image, weights, mode=mode, cval=cval)
    numbers = {"cval": cval} | (weight_numbers(host_weights(weights)) if arrays[1] is None else {})
    return without_gradient(CORRELATE, arrays, options, out, device, variant, numbers)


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
    if is_traced():
        placing = {"out": out, "device": device, "variant": variant}
        return untraced(stencil)(grid, weights, steps, boundary=boundary, **placing)
    gate.admit("stencil", ("weights",), (weights,))
    values = host_weights(weights)

    def advance(source: Any, count: int, target: Any) -> Any:
        bound = STENCIL.bind(source, values, count, boundary=boundary)
        return without_gradient(STENCIL, *bound, target, device, variant, weight_numbers(values))

    return _in_plans(advance, grid, steps, out)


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
    if is_traced():
        placing = {"out": out, "device": device, "variant": variant}
        return untraced(life)(world, steps, birth=birth, survive=survive, **placing)
    _, (_, *rule) = LIFE.bind(world, steps, birth=birth, survive=survive)
    gate.admit("life", ("world",), (world,))
    _require_cells(world)

    def advance(source: Any, count: int, target: Any) -> Any:
        return without_gradient(LIFE, (source,), (count, *rule), target, device, variant)

    return _in_plans(advance, world, steps, out)


def _in_plans(advance: Callable[[Any, int, Any], Any], start: Any, steps: int, out: Any) -> Any:
    """The first plan writes `out`, so a bad one is refused at once. The rest go there and back."""
    steps = step_count(steps)
    out, spare = advance(start, min(steps, MAX_STEPS), out), None
    for done in range(MAX_STEPS, steps, 2 * MAX_STEPS):
        library, there = library_of(type(out)), min(steps - done, MAX_STEPS)
        reuses = library is not None and library.is_writable(out)
        spare = advance(out, there, spare if reuses else None)
        out = advance(spare, min(steps - done - there, MAX_STEPS), out if reuses else None)
    return out


def _require_cells(world: Any) -> None:
    """On a device, a look at the values would have to wait for it."""
    library = library_of(type(world))
    if library and library.tensor(world, "world").dtype == "uint8" and not library.device(world):
        largest = library.to_host(world).max(initial=0)
        if largest > 1:
            raise ValueError(f"world has a cell of {largest}: expected 0 or 1")
