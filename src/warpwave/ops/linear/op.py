"""`linear` as the registry sees it."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from warpwave.model import (
    Op,
    Plan,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    UnsupportedError,
    Variant,
    round_up,
)
from warpwave.model.dtypes import unit_roundoff
from warpwave.model.problem import MAX_SIZE
from warpwave.ops.linear import cpu, hopper, mma, portable, reference
from warpwave.ops.linear.problem import (
    INPUT_TYPES,
    OUTPUT_TYPES,
    LinearProblem,
    describe,
    matrix_in_layout,
)
from warpwave.ops.linear.staples import best_staple
from warpwave.ops.linear.vendors import CuPyLinear, NumPyLinear, TorchLinear


class Linear(Op[LinearProblem]):
    name = "linear"
    inputs = ("x", "weight", "bias")
    typical = LinearProblem(16, 4096, 4096)
    families = (*hopper.FAMILIES, *mma.FAMILIES, *cpu.FAMILIES, *portable.FAMILIES)
    vendors = (NumPyLinear(), TorchLinear(), CuPyLinear())
    # In a model, the layer before has just written the activations.
    cold = ("weight",)

    def bind(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        *,
        activation: str | None = None,
        out_dtype: Hashable = None,
    ) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        return (x, weight, bias), (activation, out_dtype)

    def describe(self, tensors: Tensors, options: tuple[Any, ...]) -> tuple[LinearProblem, Tensor]:
        return describe(tensors, *options)

    def require_supported(self, problem: LinearProblem) -> None:
        for name, allowed in (("dtype", INPUT_TYPES), ("out_dtype", OUTPUT_TYPES)):
            if (value := getattr(problem, name)) not in allowed:
                raise UnsupportedError(f"{name}={value}: linear supports {', '.join(allowed)}")
        if max(problem.M, problem.N, problem.K) > MAX_SIZE:
            raise UnsupportedError(
                f"too large for memory and for 32-bit indices: a size may be at most {MAX_SIZE:,}"
            )

    def operands(self, problem: LinearProblem) -> dict[str, Tensor]:
        m, n, k, dtype = problem.M, problem.N, problem.K, problem.dtype
        return {
            "x": matrix_in_layout(m, k, dtype, problem.x_layout),
            "weight": matrix_in_layout(n, k, dtype, problem.weight_layout),
            **({"bias": Tensor.dense((n,), dtype)} if problem.bias else {}),
            "out": Tensor.dense((m, n), problem.out_dtype),
        }

    def reference(self, problem: LinearProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        return reference.on_host(problem, inputs)

    def reference_plan(self, problem: LinearProblem, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        return reference.on_device(problem, self.operands(problem))

    def input_scale(self, problem: LinearProblem, name: str) -> float:
        return 1 / math.sqrt(max(problem.K, 1)) if name == "weight" else 1.0

    def tolerance(self, problem: LinearProblem) -> Tolerance:
        # Sums are near 1. Tensor cores truncate as they add, so their error grows in step with K.
        summing = (problem.K / 4 + 16) * 2**-23
        return Tolerance(unit_roundoff(problem.out_dtype) + summing / 4, summing)

    def flops(self, problem: LinearProblem) -> int:
        return 2 * problem.M * problem.N * problem.K

    def candidates(self, problem: LinearProblem, target: Target) -> list[Variant[LinearProblem]]:
        return super().candidates(_not_empty(problem), target)

    def default(self, problem: LinearProblem, target: Target) -> Variant[LinearProblem]:
        staple = best_staple(_not_empty(problem), target) if hopper.Split.runs_on(target) else None
        return staple or super().default(problem, target)

    def bucket(self, problem: LinearProblem) -> LinearProblem:
        return replace(problem, M=_bucket_rows(problem.M))

    def buckets_up_to(self, problem: LinearProblem, max_m: int) -> Iterable[LinearProblem]:
        rows = 0
        while rows < max_m:
            rows = _bucket_rows(rows + 1)
            yield replace(problem, M=rows)

    def kin(self, problem: LinearProblem) -> str:
        return f"{problem.N}x{problem.K} {problem.x_layout} {problem.weight_layout}"

    def distance(
        self, problem: LinearProblem, other: LinearProblem, target: Target
    ) -> float | None:
        octaves = abs(math.log2(max(problem.M, 1) / other.M))
        # A GPU's tiles suit a narrow range of M. Beyond it the cost model knows better.
        if octaves > 1 and not target.is_cpu:
            return None
        return octaves + (0.01 if replace(other, M=problem.M) != problem else 0)


def _not_empty(problem: LinearProblem) -> LinearProblem:
    """An empty result launches nothing, so the kernels for one row or column will do."""
    return replace(problem, M=problem.M or 1, N=problem.N or 1)


def _bucket_rows(rows: int) -> int:
    """Rounds up to 1, 2, 4, 8, and from there in steps of at least 8 and at most a sixteenth."""
    power = 1 << max(rows - 1, 0).bit_length()
    return power if rows <= 8 else round_up(rows, max(8, power // 32))
