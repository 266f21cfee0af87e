"""A strided copy that can pad, for operands whose layout a GEMM kernel cannot take.

Unlike those of `transpose`, its one kernel serves every size, so that `prepare` can compile it.
"""

import itertools
import math
from pathlib import Path
from typing import NamedTuple

from warpwave.core import Arguments, Int64, Kernel, Launch, Plan, Pointer, Target, Tensor, ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_THREADS = 128
_OUTER_AXES = 3
_ELEMENTS = {2: "ww_u16", 4: "ww_u32", 8: "ww_i64"}


class _Axis(NamedTuple):
    size: int
    source_stride: int
    target_stride: int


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
    *outer, columns = map(_Axis, wanted.shape, given.strides, wanted.strides)
    # The kernel takes the longest axes. Any others cost a launch for each of their indices.
    outer = sorted([_Axis(1, 0, 0)] * _OUTER_AXES + outer)
    looped, axes = outer[:-_OUTER_AXES], [*outer[-_OUTER_AXES:], columns]
    count = math.prod(axis.size for axis in axes)
    kernel = Kernel.of(_SOURCE, "repack", THREADS=_THREADS, ELEMENT=_ELEMENTS[given.itemsize])
    blocks = min(ceil_div(count, _THREADS), 64 * target.compute_units)
    launches = []
    for index in itertools.product(*(range(axis.size) for axis in looped)):
        source_start = sum(i * axis.source_stride for i, axis in zip(index, looped, strict=True))
        target_start = sum(i * axis.target_stride for i, axis in zip(index, looped, strict=True))
        scalars = (source_start, target_start, count, given.shape[-1], *itertools.chain(*axes))
        arguments: Arguments = (
            Pointer(source_name),
            Pointer(destination_name),
            *map(Int64, scalars),
        )
        launches.append(Launch(kernel, blocks, _THREADS, arguments))
    return Plan(tuple(launches))
