"""What the operations that are GEMMs share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from warpwave.core import (
    Launch,
    Op,
    Plan,
    Reference,
    Target,
    Tolerance,
    TuningPolicy,
    UnsupportedError,
    Variant,
    ceil_div,
)
from warpwave.core.dtypes import itemsize, real_dtype, unit_roundoff
from warpwave.core.problem import MAX_SIZE
from warpwave.errors import DeviceError
from warpwave.ops.gemm.amd import matrix_cores
from warpwave.ops.gemm.cpu import packed, unpacked
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.portable import pipelined, simple
from warpwave.ops.gemm.portable.pipelined import Pipelined
from warpwave.ops.gemm.portable.simple import Naive, Shared, Tiled
from warpwave.ops.gemm.problem import NARROW_TYPES, Product
from warpwave.ops.gemm.sm80 import mma, mma_double
from warpwave.ops.gemm.sm90 import wgmma
from warpwave.ops.gemm.sm90.default_tiles import best_default

P = TypeVar("P", bound=Product)

_MODULES = (wgmma, mma, mma_double, matrix_cores, unpacked, packed, pipelined, simple)
GEMM_FAMILIES = tuple(family for module in _MODULES for family in module.FAMILIES)


class GemmReference(Reference[P]):
    def reference_plan(self, problem: P, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        tensors = self.operands(problem)
        exact = replace(tensors["out"], dtype="complex128" if problem.is_complex else "float64")
        return _Reference().plan(problem, tensors | {"out": exact}, target)

    def input_scale(self, problem: P, name: str) -> float:
        terms = max(problem.K, 1) * (1 + problem.is_complex)
        return 1 / math.sqrt(terms) if name == problem.names[1] else 1.0

    def tolerance(self, problem: P) -> Tolerance:
        # Results are near 1. Tensor cores truncate as they add, so their error is linear in K.
        # Wider types round to nearest, and their bound is far too tight for TF32 to pass.
        roundings = problem.K / 4 if problem.dtype in NARROW_TYPES else 4 * math.sqrt(problem.K)
        summing = (roundings + 16) * 2 * unit_roundoff(problem.accum_dtype)
        return Tolerance(unit_roundoff(problem.out_dtype) + summing / 4, summing)


class GemmPolicy(TuningPolicy[P]):
    families: Sequence[type[Variant[P]]] = GEMM_FAMILIES

    def not_empty(self, problem: P) -> P:
        """An empty result launches nothing, so the kernels for one row or column will do."""
        if problem.M and problem.N:
            return problem
        return replace(problem, M=problem.M or 1, N=problem.N or 1)  # type: ignore[call-arg]

    def candidates(self, problem: P, target: Target) -> list[Variant[P]]:
        if _lacks_float64(problem, target):
            raise DeviceError(
                f"{target.name} has no float64 arithmetic, which {problem.dtype} needs"
            )
        return super().candidates(self.not_empty(problem), target)

    def variant(self, name: str, problem: P, target: Target) -> Variant[P] | None:
        if _lacks_float64(problem, target):
            return None
        return super().variant(name, self.not_empty(problem), target)

    def default(self, problem: P, target: Target) -> Variant[P]:
        is_hopper = wgmma.WgmmaSplitK.runs_on(target) and wgmma.WgmmaSplitK.serves(problem)
        is_hopper &= wgmma.WgmmaSplitK in self.families_for(problem)
        default = best_default(self.not_empty(problem), target) if is_hopper else None
        return default or super().default(problem, target)

    def ladder(self, problem: P, target: Target) -> Sequence[tuple[str, Variant[P]]]:
        side = 128 if itemsize(problem.accum_dtype) == 4 else 64
        rungs = {
            "naive": Naive(0),
            "coalesced": Naive(1),
            "shared-memory tiles": Shared(1),
            "thread coarsening": Shared(4),
            "register tiles": Tiled(side, side),
            "vector loads, double buffering": Pipelined.of(
                problem, side, side, side // 16, side // 16, 8
            ),
        }
        return [(label, v) for label, v in rungs.items() if self.variant(v.name, problem, target)]


class GemmOp(GemmReference[P], GemmPolicy[P], Op[P]):
    @abstractmethod
    def allowed_types(self, problem: P) -> dict[str, tuple[str, ...]]:
        """By the name of a field."""

    def require_supported(self, problem: P) -> None:
        for name, allowed in self.allowed_types(problem).items():
            if (value := getattr(problem, name)) not in allowed:
                raise UnsupportedError(f"{name}={value}: {self.name} supports {', '.join(allowed)}")
        if max(problem.M, problem.N, problem.K, problem.batch) > MAX_SIZE:
            raise UnsupportedError(
                f"too large for memory and for 32-bit indices: a size may be at most {MAX_SIZE:,}"
            )

    def flops(self, problem: P) -> int:
        return 2 * problem.multiply_adds * problem.batch * problem.M * problem.N * problem.K

    def arithmetic(self, problem: P) -> str:
        return "16-bit" if problem.dtype in NARROW_TYPES else real_dtype(problem.dtype)


class _Reference(Naive):
    """Only ever planned, for the operands that every general family gets."""

    def __init__(self) -> None:
        super().__init__(1)

    def gemm_plan(self, problem: Product, operands: Operands, target: Target) -> Plan:
        blocks = problem.batch * ceil_div(problem.M, 64) * ceil_div(problem.N, 64)
        return Plan(
            (Launch(operands.kernel("portable/reference.cl"), blocks, 256, operands.arguments),)
        )


def _lacks_float64(problem: Product, target: Target) -> bool:
    return real_dtype(problem.dtype) == "float64" and not target.has_float64
