"""`gemm` and `matmul` as the registry sees them. Both pose problems of `gemm`."""

import math
import numbers
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Target, Tensor, Tensors
from warpwave.ops.gemm.matmul.baselines import CuPyGemm, NumPyGemm, TorchGemm, product_in
from warpwave.ops.gemm.matmul.problem import GemmProblem, describe, stored
from warpwave.ops.gemm.op import ProductOp
from warpwave.ops.gemm.problem import ALL_TYPES

_Bound = tuple[tuple[Any, ...], tuple[Hashable, ...]]
# The octaves, summed over all sizes, within which another problem's winner beats the cost model.
_NEAR_OCTAVES = 2


class Gemm(ProductOp[GemmProblem]):
    name = "gemm"
    inputs = ("a", "b", "c")
    typical = GemmProblem(1024, 1024, 1024)
    minor_fields = ("batch", "epilogue")
    vendors = (NumPyGemm(), TorchGemm(), CuPyGemm())
    in_place = "c"

    def bind(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: complex = 1,
        beta: complex = 0,
        trans_a: str = "N",
        trans_b: str = "N",
    ) -> _Bound:
        complex_factor = _if_complex("alpha", alpha) or _if_complex("beta", beta)
        if c is None and beta != 0:
            raise ValueError(f"beta={beta!r} but c=None: expected an array for beta to scale")
        epilogue = "beta" if beta != 0 else "plain" if alpha == 1 else "alpha"
        a, conjugates_a = _applied("trans_a", trans_a, a)
        b, conjugates_b = _applied("trans_b", trans_b, b)
        return (a, b, c), (epilogue, complex_factor, conjugates_a, conjugates_b)

    def describe(self, tensors: Tensors, options: tuple[Any, ...]) -> tuple[GemmProblem, Tensor]:
        epilogue, complex_factor, conjugates_a, conjugates_b = options
        return describe(tensors, epilogue, (conjugates_a, conjugates_b), complex_factor)

    def allowed_types(self, problem: GemmProblem) -> dict[str, tuple[str, ...]]:
        return {"dtype": ALL_TYPES}

    def operands(self, problem: GemmProblem) -> dict[str, Tensor]:
        m, n, k = problem.M, problem.N, problem.K
        result = stored(problem, m, n, "N")
        return {
            "a": stored(problem, m, k, problem.trans_a),
            "b": stored(problem, k, n, problem.trans_b),
            **({"c": result} if problem.has_addend else {}),
            "out": result,
        }

    def sample_numbers(self, problem: GemmProblem) -> dict[str, complex]:
        alpha, beta = (0.75 + 0.5j, 0.25j - 0.5) if problem.is_complex else (0.75, -0.5)
        return {"alpha": alpha if problem.is_scaled else 1, "beta": beta * problem.has_addend}

    def reference(self, problem: GemmProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        exact = np.complex128 if problem.is_complex else np.float64
        result: NDArray[Any] = product_in(
            exact, problem, {**inputs, **self.sample_numbers(problem)}
        )
        return result

    def lookup_key(self, problem: GemmProblem) -> str:
        return f"{problem.dtype} {problem.x_layout} {problem.weight_layout}"

    def distance(self, problem: GemmProblem, other: GemmProblem, target: Target) -> float | None:
        sizes = {name: getattr(problem, name) for name in ("M", "N", "K", "batch")}
        octaves = sum(abs(math.log2(max(n, 1) / getattr(other, name))) for name, n in sizes.items())
        if octaves > _NEAR_OCTAVES and not target.is_cpu:
            return None
        if target.is_cpu and min(problem.M, problem.N, other.M, other.N) < 128 and octaves > 1:
            return None  # among large products a CPU's winner hardly depends on the size
        return octaves + (0.01 if replace(other, **sizes) != problem else 0)


class Matmul(Gemm):
    name = "matmul"

    def bind(self, a: Any, b: Any) -> _Bound:  # type: ignore[override]
        return super().bind(a, b)


def _if_complex(name: str, value: Any) -> str | None:
    is_scalar = isinstance(value, np.generic) and np.can_cast(value.dtype, np.complex128)
    if not (isinstance(value, numbers.Complex) or is_scalar):
        raise TypeError(f"{name}={value!r}: expected a number")
    # Not its value, or each would be a new kind of call.
    return f"{name} has an imaginary part" if complex(value).imag else None


def _applied(name: str, transposition: object, array: Any) -> tuple[Any, bool]:
    """A view of the operand after its transposition, and whether it is to be conjugated."""
    letter = transposition.upper() if isinstance(transposition, str) else None
    if letter not in ("N", "T", "C"):
        raise ValueError(f"{name}={transposition!r}: expected 'N', 'T' or 'C'")
    is_conjugate = letter == "C"
    if hasattr(array, "is_conj") and array.is_conj():  # PyTorch only marks a conjugate view
        array, is_conjugate = array.conj(), not is_conjugate
    if letter != "N" and (rank := getattr(array, "ndim", 0)) > 1:
        swapped = (*range(rank - 2), rank - 1, rank - 2)
        array = array.mT if hasattr(array, "mT") else array.transpose(swapped)
    return array, is_conjugate
