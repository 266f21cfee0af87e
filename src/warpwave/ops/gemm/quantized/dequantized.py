"""The family that dequantises the weight into scratch memory, for a dense GEMM with many rows."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from warpwave.core import Cost, Plan, Target, Tensor, Tensors, Variant
from warpwave.core.hardware import further_launch_us, hardware_of
from warpwave.core.variant import fitting, ranked
from warpwave.ops.common import axes
from warpwave.ops.gemm.op import GEMM_FAMILIES
from warpwave.ops.gemm.problem import Gemm, Operand
from warpwave.ops.gemm.sm90 import default_tiles
from warpwave.ops.gemm.sm90.quantized import MixedInput
from warpwave.ops.quantization.dequantizing import dequantize_plan

_SCRATCH = "dequantized"
# With fewer rows, Hopper's kernels that dequantise in registers are always faster.
_LEAST_HOPPER_ROWS = 1024
# Of one core of a CPU, in a microsecond.
_CPU_ELEMENTS = 6000


@dataclass(frozen=True)
class Dequantized(Variant[Gemm]):
    """The dense GEMM is the one that its cost model prefers."""

    family: ClassVar[str] = "dequantized"

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return problem.b.scheme is not None and problem.a.scheme is None

    @classmethod
    def candidates(cls, problem: Gemm, target: Target) -> Iterable[Self]:
        has_better = problem.M < _LEAST_HOPPER_ROWS and any(fitting([MixedInput], problem, target))
        return [] if has_better else [cls()]

    def costs(self, problem: Gemm, target: Target) -> list[Cost]:
        elements, hardware = problem.N * problem.K, hardware_of(target)
        moved = problem.b.nbytes(elements) + 2 * elements
        us = elements / _CPU_ELEMENTS if target.is_cpu else moved / hardware.memory_bytes
        dense = _dense(problem)
        rest = _best(dense, target).estimate(dense, target) + further_launch_us(target)
        return [Cost.unfitted(hardware.launch_us + us / target.compute_units + rest)]

    def plan(self, problem: Gemm, tensors: Tensors, target: Target) -> Plan:
        assert problem.b.scheme
        weight = axes.Operand(_SCRATCH, Tensor.dense((problem.N, problem.K), problem.dtype))
        first = dequantize_plan(problem.b.scheme, tensors, problem.b.name, weight, target)
        dense = _dense(problem)
        rest = _best(dense, target).plan(dense, {**tensors, "b": weight.tensor}, target)
        return weight.as_scratch + first + rest


def _dense(problem: Gemm) -> Gemm:
    return replace(problem, b=Operand(_SCRATCH, problem.dtype), narrow_dtype="")


@functools.lru_cache(maxsize=1024)
def _best(problem: Gemm, target: Target) -> Variant[Any]:
    if target.arch == "sm_90a" and (chosen := default_tiles.best_for_any_m(problem, target)):
        return chosen
    return ranked(GEMM_FAMILIES, problem, target)[0]
