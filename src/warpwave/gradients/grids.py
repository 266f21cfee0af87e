"""The gradients of `conv2d` and `correlate`."""

from collections.abc import Sequence, Set
from typing import Any

from warpwave.gradients.base import Arguments, Framework, Geometry, Gradient, Gradients, Margins
from warpwave.ops.conv2d.problem import CHANNELS_LAST
from warpwave.ops.stencil.window import source_indices


class Conv2d(Gradient):
    factors, addends = ("x", "weight"), ("bias",)

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        x, weight, grads = call["x"], call["weight"], {}
        shape = (1, *x.shape)[-4:]
        grad = grad.reshape(shape[0], *grad.shape[-3:])
        if "bias" in needed:
            grads["bias"] = fw.sum_to(fw.permuted(grad, CHANNELS_LAST), call["bias"])
        if 0 in (*shape, *grad.shape):  # which the frameworks' routines do not all take
            return grads | {name: fw.zeros(call[name], grad) for name in needed - {"bias"}}
        margins = _padding(call)
        padding = tuple(before for before, _ in margins)
        geometry = Geometry(call["stride"], padding, call["dilation"], call["groups"])
        if "x" in needed and geometry.stride == (1, 1):
            grads["x"] = _transposed_conv2d(fw, call, grad, margins).reshape(x.shape)
        elif "x" in needed:
            grads["x"] = fw.conv2d_input(shape, weight, grad, geometry).reshape(x.shape)
        if "weight" in needed:
            images = _pad(fw, x.reshape(shape), [(0, after - before) for before, after in margins])
            grads["weight"] = fw.conv2d_weight(images, weight.shape, grad, geometry)
        return grads


def _spans(call: Arguments) -> list[int]:
    """The distances from the first tap of the dilated window to the last."""
    axes = zip(call["weight"].shape[2:], call["dilation"], strict=True)
    return [(int(side) - 1) * dilation for side, dilation in axes]


def _padding(call: Arguments) -> Margins:
    if call["padding"] == "same":
        return [(span // 2, span - span // 2) for span in _spans(call)]
    return [(zeros, zeros) for zeros in call["padding"]]


def _transposed_conv2d(fw: Framework, call: Arguments, grad: Any, margins: Margins) -> Any:
    """Without a stride it is a convolution, with flipped windows from filters to channels."""
    weight, groups = call["weight"], call["groups"]
    filters, channels, *window = weight.shape
    grouped = fw.permuted(
        weight.reshape(groups, filters // groups, channels, *window), (0, 2, 1, 3, 4)
    )
    flipped = fw.xp.flip(grouped.reshape(groups * channels, filters // groups, *window), (2, 3))
    wanted = [(span - a, span - b) for span, (a, b) in zip(_spans(call), margins, strict=True)]
    # Our kernels add the same number of zeros at both ends.
    padding = tuple(max(min(ends), 0) for ends in wanted)
    rest = [(a - zeros, b - zeros) for zeros, (a, b) in zip(padding, wanted, strict=True)]
    options = {"padding": padding, "dilation": call["dilation"], "groups": groups}
    return fw.run("conv2d", x=_pad(fw, grad, rest), weight=flipped, **options)


def _pad(fw: Framework, array: Any, margins: Margins) -> Any:
    return fw.pad(array, margins) if any(map(any, margins)) else array


class Correlate(Gradient):
    factors = ("image", "weights")

    def linear_in(self, factor: str, call: Arguments) -> Arguments:
        return call | {"cval": 0} if factor == "image" else call

    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        if 0 in grad.shape:
            return {name: fw.zeros(call[name], grad) for name in needed}
        weights, grads = call["weights"], {}
        window = [int(side) for side in weights.shape]
        if "image" in needed:
            flipped = fw.xp.flip(fw.cast(weights, grad.dtype), (0, 1))
            grads["image"] = _transposed_correlate(fw, grad, flipped, window, call["mode"])
        if "weights" in needed:
            padded = _with_ghosts(fw, call["image"], window, call["mode"], call["cval"])
            grads["weights"] = fw.cast(fw.correlate_weights(padded, window, grad), weights.dtype)
        return grads


def _transposed_correlate(
    fw: Framework, grad: Any, flipped: Any, window: Sequence[int], mode: str
) -> Any:
    if mode in ("constant", "wrap") and all(side % 2 for side in window):
        return fw.run("correlate", image=grad, weights=flipped, mode=mode)
    # Find the ghost cells' gradients too, and add each to that of the cell that it copied.
    padded = fw.pad(grad, [((side - 1) // 2, side // 2) for side in window])
    result = fw.run("correlate", image=padded, weights=flipped, mode="constant")
    for axis, side in enumerate(window):
        whole, size, start = result, grad.shape[axis], side // 2
        result = whole[_along(axis, slice(start, start + size))]
        if mode != "constant":
            before, after = _sources(size, side, mode)
            for ghost, source in (*enumerate(before), *enumerate(after, -len(after))):
                result = fw.add_at(result, _along(axis, source), whole[_along(axis, ghost)])
    return result


def _with_ghosts(fw: Framework, image: Any, window: Sequence[int], mode: str, cval: float) -> Any:
    if mode == "constant":
        return fw.pad(image, [(side // 2, (side - 1) // 2) for side in window], cval)
    for axis, side in enumerate(window):
        before, after = (
            [image[_along(axis, slice(source, source + 1 or None))] for source in sources]
            for sources in _sources(image.shape[axis], side, mode)
        )
        image = fw.joined([*before, image, *after], axis)
    return image


def _sources(size: int, side: int, mode: str) -> tuple[list[int], list[int]]:
    """The cells that the ghosts before and after an axis copy.

    Those of the far half count from the end, so that a traced graph serves every large size.
    """
    size = 2 * side if size >= 2 * side else int(size)
    sources = [at - size * (2 * at >= size) for at in source_indices(size, side, mode).tolist()]
    return sources[: side // 2], sources[side // 2 + size :]


def _along(axis: int, index: int | slice) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)
