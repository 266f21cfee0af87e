"""A strided copy that can pad, for operands whose layout a GEMM kernel cannot take.

Unlike those of `transpose`, its one kernel serves every size, so that `prepare` can compile it.
"""

import itertools
from pathlib import Path

from warpwave.core import Cost, Kernel, Plan, Pointer, Target, Tensor, ceil_div, power_of_two
from warpwave.core.hardware import hardware_of
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.axes import NO_AXIS, Axis, Operand
from warpwave.ops.common.streaming import launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import as_matrix

_SOURCE = Path(__file__).with_suffix(".cl")
_THREADS = 128
_ROWS = 2  # of a thread
_ELEMENTS = {1: "ww_u8", 2: "ww_u16", 4: "ww_u32", 8: "ww_i64"}
# A shorter axis would leave most of a transposing block idle.
_SHORTEST_TRANSPOSED = 8


def repack(source: tuple[str, Tensor], destination: tuple[str, Tensor], target: Target) -> Plan:
    """The shapes agree, except that the destination may have more columns, which are zeroed."""
    (source_name, given), (destination_name, wanted) = source, destination
    if not wanted.size:  # no device accepts a grid without blocks
        return Plan(())
    if given.itemsize == 16:  # as two words
        given, wanted = (
            Tensor((*t.shape, 2), (*(2 * stride for stride in t.strides), 1), "int64")
            for t in (given, wanted)
        )
        stores_vectors = False
    else:
        stores_vectors = _has_vectors(wanted)
    *axes, columns = map(Axis, wanted.shape, given.strides, wanted.strides)
    # The kernel takes three of these axes. Any others cost a launch for each of their indices.
    axes = sorted([NO_AXIS] * 3 + axes)
    across = [a for a in axes if a.size >= _SHORTEST_TRANSPOSED and a.source == 1 < columns.source]
    rows = axes.pop(axes.index(across[-1]) if across else -1)
    *looped, outer, inner = axes
    vectors = ceil_div(columns.size * given.itemsize, FULL_ALIGNMENT)
    filling = _THREADS // power_of_two(ceil_div(rows.size, _ROWS))
    lanes = min(max(2 if across else 32, filling), power_of_two(vectors))
    row_tiles, column_tiles = (
        ceil_div(rows.size, _THREADS // lanes * _ROWS),
        ceil_div(vectors, lanes),
    )
    blocks = outer.size * inner.size * row_tiles * column_tiles
    element = _ELEMENTS[given.itemsize]
    kernel = Kernel.of(_SOURCE, "repack", THREADS=_THREADS, ROWS=_ROWS, ELEMENT=element)
    named = {"outer": outer, "inner": inner, "rows": rows, "columns": columns}
    plan = Plan(())
    for index in itertools.product(*(range(axis.size) for axis in looped)):
        shape = packed_struct(
            _SOURCE,
            "Repack",
            **{name: axis._asdict() for name, axis in named.items()},
            source_start=sum(i * axis.source for i, axis in zip(index, looped, strict=True)),
            target_start=sum(i * axis.target for i, axis in zip(index, looped, strict=True)),
            valid=given.shape[-1],
            row_tiles=row_tiles,
            column_tiles=column_tiles,
            lane_bits=lanes.bit_length() - 1,
            stores_vectors=stores_vectors,
        )
        pointers = Pointer(source_name), Pointer(destination_name)
        plan += launched(kernel, blocks, _THREADS, target, *pointers, shape)
    return plan


def dense_copy(source: Operand, target: Target) -> tuple[Plan, Operand]:
    """In scratch memory."""
    copy = source.dense(f"packed_{source.name}")
    return copy.as_scratch + repack(source, copy, target), copy


def with_one_stride(source: Operand, target: Target) -> tuple[Plan, Operand]:
    """Itself if a single stride steps through its rows, and otherwise a dense copy."""
    return (Plan(()), source) if as_matrix(source.tensor) else dense_copy(source, target)


def repack_cost(nbytes: int, transposes: bool, target: Target) -> Cost:
    hardware = hardware_of(target)
    if target.is_cpu:
        rate = hardware.strided_copy_bytes * target.compute_units
        return Cost.unfitted(hardware.dependent_launch_us + nbytes / rate)
    traffic = 2 * nbytes / (hardware.memory_bytes * target.compute_units)
    return Cost("repack", {"start": 1.5, "transposing" if transposes else "copying": traffic})


def _has_vectors(tensor: Tensor) -> bool:
    *outer, step = tensor.byte_strides
    starts = (tensor.misalignment, tensor.shape[-1] * tensor.itemsize, *outer)
    return step == tensor.itemsize and not any(start % FULL_ALIGNMENT for start in starts)
