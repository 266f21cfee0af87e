"""A picture of a Life world: the live cells seen along each axis."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")


def picture_format(path: Path) -> str:
    """Asked before the work starts."""
    name = path.suffix.lower().removeprefix(".")
    if name not in _FORMATS:
        raise ValueError(
            f"cannot draw {path}: expected a name that ends in .{', .'.join(_FORMATS)}"
        )
    return name


def save_picture(file: BinaryIO, image_format: str, world: NDArray[np.uint8], title: str) -> None:
    # Importing Matplotlib takes half a second, which other commands should not pay.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(13, 4.4), dpi=120, layout="constrained")
    figure.suptitle(title)
    views = [world.sum(axis, np.uint32) if world.size else np.zeros((1, 1)) for axis in range(3)]
    most, panels = max(1, *(int(view.max()) for view in views)), figure.subplots(1, 3)
    for panel, view, along in zip(panels, views, "zyx", strict=True):
        image = panel.imshow(view, cmap="magma", vmin=0, vmax=most)
        down, across = (axis for axis in "zyx" if axis != along)
        panel.set(title=f"along {along}", xlabel=across, ylabel=down)
    ticks = MaxNLocator(integer=True)
    figure.colorbar(image, ax=panels, label="live cells on the line of sight", ticks=ticks)
    figure.savefig(file, format=image_format)
