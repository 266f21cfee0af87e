"""What the operations that are GEMMs share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from warpwave.core import (
    Launch,
    Meaning,
    Number,
    Op,
    Plan,
    Pointer,
    Reference,
    Target,
    Tensors,
    Tolerance,
    TuningPolicy,
    UnsupportedError,
    Variant,
    ceil_div,
)
from warpwave.core.dtypes import itemsize, real_dtype, unit_roundoff
from warpwave.core.problem import MAX_SIZE
from warpwave.ops.gemm.amd import matrix_cores
from warpwave.ops.gemm.bf16x3 import family as bf16x3
from warpwave.ops.gemm.cpu import packed, unpacked
from warpwave.ops.gemm.family import Family
from warpwave.ops.gemm.normalizing import EPS, WEIGHT
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.portable import pipelined, simple, skinny
from warpwave.ops.gemm.portable.pipelined import Pipelined
from warpwave.ops.gemm.portable.simple import Naive, Shared, Tiled
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm, GemmBased
from warpwave.ops.gemm.sm80 import mma_double, mma_tiled, mma_unaligned
from warpwave.ops.gemm.sm80.mma import MmaDirect
from warpwave.ops.gemm.sm90 import default_tiles
from warpwave.ops.gemm.sm90.wgmma_persistent import WgmmaPersistent
from warpwave.ops.gemm.sm90.wgmma_persistent_splitk import WgmmaPersistentSplitK
from warpwave.ops.gemm.sm90.wgmma_splitk import WgmmaSplitK
from warpwave.ops.gemm.sm90.wgmma_swapped import WgmmaSwapped
from warpwave.ops.gemm.sm90.wgmma_unaligned import WgmmaUnaligned

P = TypeVar("P", bound=GemmBased)

_MODULES = (
    mma_tiled,
    mma_unaligned,
    mma_double,
    bf16x3,
    matrix_cores,
    unpacked,
    packed,
    pipelined,
    skinny,
    simple,
)
GEMM_FAMILIES: tuple[type[Family], ...] = (
    WgmmaSplitK,
    WgmmaPersistent,
    WgmmaPersistentSplitK,
    WgmmaSwapped,
    WgmmaUnaligned,
    MmaDirect,
    *(family for module in _MODULES for family in module.FAMILIES),
)
# An error in a gate is multiplied by its up, and the reverse. Samples of both stay below this.
LARGEST_GATE = 8


class GemmReference(Reference[P]):
    def reference_plan(self, problem: P, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        tensors, gemm = self.operands(problem), problem.gemm
        exact = replace(tensors["out"], dtype="complex128" if gemm.is_complex else "float64")
        return reference_plan(gemm, problem.views(tensors | {"out": exact}), target)

    def input_scale(self, problem: P, name: str) -> float:
        gemm = problem.gemm
        terms = max(gemm.K, 1) * (1 + gemm.is_complex)
        return 1 / math.sqrt(terms) if name == gemm.b.name else 1.0

    def tolerance(self, problem: P) -> Tolerance:
        return gemm_tolerance(problem.gemm)


def reference_plan(gemm: Gemm, views: Tensors, target: Target) -> Plan:
    """Its operands may be wider than the problem says."""
    reference = _NormalizingReference() if gemm.normalizes_a else _Reference()
    return reference.plan(replace(gemm, normalizes_a=False), views, target)


def gemm_tolerance(gemm: Gemm) -> Tolerance:
    # Results are near 1. Tensor cores truncate as they add, so their error is linear in K.
    # Wider types round to nearest, and their bound is far too tight for TF32 to pass.
    roundings = gemm.K / 4 if gemm.dtype in NARROW_TYPES else 4 * math.sqrt(gemm.K)
    summing = (roundings + 16) * 2 * unit_roundoff(gemm.accum_dtype)
    normalizing = 8 * unit_roundoff(gemm.dtype) * gemm.normalizes_a  # which rounds A
    absolute = (summing + normalizing) * (LARGEST_GATE if gemm.epilogue.is_gated else 1)
    return Tolerance(unit_roundoff(gemm.out_dtype) + summing / 4, absolute)


class GemmPolicy(TuningPolicy[P]):
    families: Sequence[type[Variant[Any]]] = GEMM_FAMILIES

    def kernel_problem(self, problem: P) -> Any:
        gemm = problem.gemm
        if gemm.M and gemm.N:
            return gemm
        # An empty result launches nothing, so the kernels for one row or column will do.
        return replace(gemm, M=gemm.M or 1, N=gemm.N or gemm.rows_per_column)

    def kernel_tensors(self, problem: P, tensors: Tensors) -> Tensors:
        return problem.views(tensors)

    def needs_float64(self, problem: P) -> bool:
        return real_dtype(problem.gemm.dtype) == "float64"

    def default(self, problem: P, target: Target) -> Variant[Any]:
        is_hopper = WgmmaSplitK.runs_on(target) and WgmmaSplitK in self.families_for(problem)
        seen = self.kernel_problem(problem)
        choose = default_tiles.best_for_any_m if self.length_field else default_tiles.best
        default = choose(seen, target) if is_hopper and WgmmaSplitK.serves(seen) else None
        return default or super().default(problem, target)

    def ladder(self, problem: P, target: Target) -> Sequence[tuple[str, Variant[Any]]]:
        side = 128 if itemsize(problem.gemm.accum_dtype) == 4 else 64
        rungs = {
            "naive": Naive(0),
            "coalesced": Naive(1),
            "shared-memory tiles": Shared(1),
            "thread coarsening": Shared(4),
            "register tiles": Tiled(side, side),
            "vector loads, double buffering": Pipelined.of(
                problem.gemm, side, side, side // 16, side // 16, 8
            ),
            "bfloat16 parts on tensor cores": bf16x3.MmaBf16x3(64, 3, 0, 1),
            "wgmma, warp specialisation": bf16x3.WgmmaBf16x3(128, 1, 0, 1),
        }
        return self.runnable(rungs, problem, target)


class GemmMeaning(Meaning[P]):
    @abstractmethod
    def allowed_types(self, problem: P) -> dict[str, tuple[str, ...]]:
        """By the name of a field."""

    def require_supported(self, problem: P) -> None:
        for name, allowed in self.allowed_types(problem).items():
            if (value := getattr(problem, name)) not in allowed:
                raise UnsupportedError(f"{name}={value}: {self.name} supports {', '.join(allowed)}")
        gemm = problem.gemm
        if max(gemm.M, gemm.N, gemm.K, gemm.batch) > MAX_SIZE:
            raise UnsupportedError(
                f"too large for memory and for 32-bit indices: a size may be at most {MAX_SIZE:,}"
            )

    def flops(self, problem: P) -> int:
        gemm = problem.gemm
        return 2 * gemm.multiply_adds * gemm.batch * gemm.M * gemm.N * gemm.K

    def arithmetic(self, problem: P) -> str:
        dtype = problem.gemm.dtype
        kind = "16-bit" if dtype in NARROW_TYPES else real_dtype(dtype)
        return "float32 GEMM" if kind == "float32" else kind  # which may use the tensor cores


class GemmOp(GemmReference[P], GemmPolicy[P], GemmMeaning[P], Op[P]):
    pass


class _Reference(Naive):
    """Only ever planned, for the operands that every general family gets."""

    normalizes: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__(1)

    def fuses_gate(self, problem: Gemm) -> bool:
        return True

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        blocks = problem.batch * ceil_div(problem.M, 64) * ceil_div(problem.out_columns, 64)
        sources = {"A_SOURCE": operands.a.dtype, "B_SOURCE": operands.b.dtype}
        kernel = operands.kernel("portable/reference.cl", NORMALIZES=self.normalizes, **sources)
        norm = (Pointer(WEIGHT), Number(EPS, "float64")) if self.normalizes else ()
        return Plan((Launch(kernel, blocks, 256, (*norm, *operands.arguments)),))


class _NormalizingReference(_Reference):
    normalizes = True
