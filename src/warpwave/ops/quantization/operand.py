"""A quantised operand among a call's tensors: its validation, and its scales as kernels get them.

Beside the values under its own name, it has `<name>_scale`, and perhaps `<name>_zero_point` and
`<name>_order`.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from warpwave.core import NULL, Arguments, Plan, Pointer, Target, Tensor, Tensors
from warpwave.core.tensor import require_rows
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import dense_copy
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import one_stride
from warpwave.ops.quantization.scheme import (
    CHUNK,
    STORED_TYPES,
    Scheme,
    block_within,
    scale_types,
)

HEADER = Path(__file__).with_name("quantized.h")
# Kernels count the bytes from one scale of a row to the next in 32 bits.
_WIDEST_STEP = 2**28


def described(
    tensors: Tensors, name: str, format: str, block: tuple[int, int], columns: int
) -> Scheme:
    """Raises unless all its arrays fit each other."""
    values, scale = tensors[name], tensors[f"{name}_scale"]
    if values.dtype != STORED_TYPES[format]:
        raise TypeError(f"{name} has dtype {values.dtype}: {format} is {STORED_TYPES[format]}")
    require_rows(name, values)
    allowed = scale_types(format)
    if scale.dtype not in allowed:
        raise TypeError(f"{name}'s scale has dtype {scale.dtype}: expected {', '.join(allowed)}")
    shape = (*values.shape[:-1], columns)
    extras = (f"{name}_{part}" in tensors for part in ("zero_point", "order"))
    scheme = Scheme(format, block_within(block, shape), scale.dtype, *extras)
    if scheme.has_zero_points and format != "int4":
        raise ValueError(f"{name} has zero points: we take those only with int4, not with {format}")
    if scheme.splits_chunks:
        raise ValueError(f"{name} has block={block}: {format} needs a multiple of {CHUNK} columns")
    for part, wanted in scheme.tensors(name, shape).items():
        given, label = tensors[part], part.replace(f"{name}_", f"{name}'s ")
        if given.dtype != wanted.dtype:
            raise TypeError(f"{label} has dtype {given.dtype}: expected {wanted.dtype}")
        covers_all = given is scale and scale.size == 1 and math.prod(wanted.shape[-2:]) <= 1
        is_unread = given is not values and not math.prod(shape)
        if given.shape != wanted.shape and not (covers_all or is_unread):
            raise ValueError(
                f"{label} has shape {given.shape}: expected {wanted.shape}"
                f" for {format} of shape {shape} in blocks of {block}"
            )
    return scheme


@dataclass(frozen=True)
class Grid:
    """Scales or zero points, one for each block of an operand whose leading axes are more rows."""

    pointer: Pointer
    layout: tuple[tuple[str, int], ...]  # the members of `GridLayout` in quantized.h

    @classmethod
    def of(cls, name: str, grid: Tensor, scheme: Scheme, shape: tuple[int, ...]) -> Self | None:
        """None if no single stride steps through its leading axes, or its columns lie far apart."""
        grid = (
            grid if len(grid.shape) > 1 else Tensor((1, grid.size), (0, *grid.strides, 0)[:2], "")
        )
        item_stride = one_stride(grid.shape[:-2], grid.strides[:-2], 0)
        if item_stride is None or (grid.shape[-1] > 1 and abs(grid.strides[-1]) > _WIDEST_STEP):
            return None
        rows, columns = (max(size, 1) for size in (1, *shape)[-2:])
        layout = {
            "item_stride": item_stride,
            "row_stride": grid.strides[-2] * (grid.shape[-2] > 1),
            "col_stride": grid.strides[-1] * (grid.shape[-1] > 1),
            "item_rows": rows,
            "block_rows": scheme.block.y or rows,
            "block_columns": scheme.block.x or columns,
        }
        return cls(Pointer(name), tuple(layout.items()))

    @property
    def arguments(self) -> Arguments:
        """For GRID_PARAMETERS of quantized.h."""
        return self.pointer, packed_struct(HEADER, "GridLayout", **dict(self.layout))


_STRIDES = dict.fromkeys(("item_stride", "row_stride", "col_stride"), 0)
_SIZES: dict[str, Any] = dict.fromkeys(("item_rows", "block_rows", "block_columns"), 1)
NO_GRID = Grid(NULL, tuple((_STRIDES | _SIZES).items()))


def grid_of(
    name: str, tensors: Tensors, scheme: Scheme | None, shape: tuple[int, ...], target: Target
) -> tuple[Plan, Grid]:
    """With the copy that makes it, if that is needed. `shape` is that of the whole operand."""
    if scheme is None or name not in tensors:
        return Plan(()), NO_GRID
    given = tensors[name]
    if grid := Grid.of(name, given, scheme, shape):
        return Plan(()), grid
    plan, copy = dense_copy(Operand(name, given), target)
    packed = Grid.of(*copy, scheme, shape)
    assert packed
    return plan, packed
