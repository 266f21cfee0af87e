"""NCHW to NHWC and to CNHW in gfx900's assembly."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.core import Kernel, Plan, Scalar, Target, Tensor, Tensors, Variant
from warpwave.core.dtypes import itemsize
from warpwave.ops.common import gcn
from warpwave.ops.common.axes import Operand, in_target_order, merged, paired
from warpwave.ops.common.streaming import launched, passes_us
from warpwave.ops.transpose.problem import TransposeProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent
_THREADS, _TILE, _PART = 256, 64, 1024


@dataclass(frozen=True)
class Assembly(Variant[TransposeProblem]):
    """For dense arrays. A view with gaps goes to the compiled kernels."""

    family: ClassVar[str] = "gcn"

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return gcn.is_gfx900(target)

    @classmethod
    def serves(cls, problem: TransposeProblem) -> bool:
        return itemsize(problem.dtype) == 4 and problem.axes in ("1x0", "0x2x1", "1x0x2")

    def fits(self, problem: TransposeProblem, target: Target) -> bool:
        _, middle, last = _sizes(problem)
        # Offsets within an image, and within a tile's lines, must fit in 31 bits.
        has_offsets = max(middle * last, 4 * _TILE * max(middle, last)) < 2**31
        return has_offsets and _launch_of(problem)[1] * _THREADS < 2**32

    def estimate(self, problem: TransposeProblem, target: Target) -> float:
        return passes_us(gcn.UNTIMED, 8 * math.prod(problem.sizes), _THREADS, target)

    def plan(self, problem: TransposeProblem, tensors: Tensors, target: Target) -> Plan:
        x, out = Operand("x", tensors["x"]), Operand("out", tensors["out"])
        dense = Tensor.dense(problem.sizes, problem.dtype).permuted(problem.order)
        wanted = paired(dense, Tensor.dense(dense.shape, dense.dtype))
        if merged(in_target_order(paired(x.tensor, out.tensor))) != wanted:
            return strided_copy(x, out, target)
        name, blocks, values = _launch_of(problem)
        kernel, sizes = (
            Kernel(_FOLDER / f"gcn_{name}.s", f"transpose_{name}"),
            Scalar(f"{len(values)}i", values),
        )
        return launched(kernel, blocks, _THREADS, target, x.pointer, out.pointer, sizes)


def _sizes(problem: TransposeProblem) -> tuple[int, ...]:
    return (1, *problem.sizes)[-3:]


def _launch_of(problem: TransposeProblem) -> tuple[str, int, tuple[int, ...]]:
    """The layout that it writes, the blocks, and the kernel's integers."""
    images, channels, pixels = _sizes(problem)
    if problem.keeps_rows:
        bits = gcn.bits_for(channels, 1), gcn.bits_for(pixels, _PART)
        return "cnhw", images << sum(bits), (images, channels, pixels, *bits)
    bits = gcn.bits_for(channels, _TILE), gcn.bits_for(pixels, _TILE)
    return "nhwc", images << sum(bits), (channels, pixels, *bits)
