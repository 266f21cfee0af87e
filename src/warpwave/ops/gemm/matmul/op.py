"""`gemm` and `matmul` as the registry sees them. Both pose problems of `gemm`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Arrays,
    Bound,
    Input,
    Option,
    Options,
    PerCall,
    Signature,
    Target,
    Tensor,
    Tensors,
    Values,
    kinds,
)
from warpwave.core.kinds import Kind
from warpwave.ops.gemm.matmul.baselines import CuPyGemm, NumPyGemm, TorchGemm, gemm_in
from warpwave.ops.gemm.matmul.problem import GemmProblem, describe, stored
from warpwave.ops.gemm.op import GemmOp, GemmPolicy, GemmReference
from warpwave.ops.gemm.problem import ALL_TYPES

# The octaves, summed over all sizes, within which another problem's winner beats the cost model.
_NEAR_OCTAVES = 2


class _Options(NamedTuple):
    """Of alpha and beta, only what selects a kernel: their values would each be a new call."""

    epilogue: str
    conjugates: tuple[bool, bool]
    complex_factor: str | None  # the start of an error, if either has an imaginary part


def _letter(name: str, value: Any) -> str:
    if not isinstance(value, str) or value.upper() not in ("N", "T", "C"):
        raise ValueError(f"{name}={value!r}: expected 'N', 'T' or 'C'")
    return value.upper()


def _result(tensors: Tensors, options: Options) -> Tensor:
    a, b = tensors["a"].shape, tensors["b"].shape
    shorter, batch = sorted((list(a[:-2]), list(b[:-2])), key=len)
    for axis, size in enumerate(shorter, len(batch) - len(shorter)):
        if size != 1:
            batch[axis] = size
    return Tensor.dense((*batch, *a[-2:-1], *b[1:][-1:]), tensors["a"].dtype)


class _Reference(GemmReference[GemmProblem]):
    def sample_numbers(self, problem: GemmProblem) -> dict[str, complex]:
        alpha, beta = (0.75 + 0.5j, 0.25j - 0.5) if problem.gemm.is_complex else (0.75, -0.5)
        return {"alpha": alpha if problem.is_scaled else 1, "beta": beta * problem.reads_c}

    def reference(self, problem: GemmProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        exact = np.complex128 if problem.gemm.is_complex else np.float64
        result: NDArray[Any] = gemm_in(exact, problem, {**inputs, **self.sample_numbers(problem)})
        return result


class _Policy(GemmPolicy[GemmProblem]):
    vendors = (NumPyGemm(), TorchGemm(), CuPyGemm())
    minor_fields = ("batch", "epilogue")

    def lookup_key(self, problem: GemmProblem) -> str:
        return f"{problem.dtype} {problem.gemm.a.layout} {problem.gemm.b.layout}"

    def distance(self, problem: GemmProblem, other: GemmProblem, target: Target) -> float | None:
        sizes = {name: getattr(problem, name) for name in ("M", "N", "K", "batch")}
        octaves = sum(abs(math.log2(max(n, 1) / getattr(other, name))) for name, n in sizes.items())
        if octaves > _NEAR_OCTAVES and not target.is_cpu:
            return None
        if target.is_cpu and min(problem.M, problem.N, other.M, other.N) < 128 and octaves > 1:
            return None  # among large GEMMs a CPU's winner hardly depends on the size
        return octaves + (0.01 if replace(other, **sizes) != problem else 0)


class BlasGemm(_Reference, _Policy, GemmOp[GemmProblem]):
    name = "gemm"
    signature = Signature(
        Input("a"),
        Input("b"),
        Input("c", optional=True, may_be_out=True),
        keywords=(
            PerCall("alpha", kinds.COMPLEX, 1),
            PerCall("beta", kinds.COMPLEX, 0),
            Option("trans_a", Kind(_letter, ("str",)), "N"),
            Option("trans_b", Kind(_letter, ("str",)), "N"),
        ),
        shape=_result,
    )
    typical = GemmProblem(1024, 1024, 1024)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        (a, b, c), alpha, beta = arrays, values["alpha"], values["beta"]
        if c is None and beta:
            raise ValueError(f"beta={beta:g} but c=None: expected an array for beta to scale")
        epilogue = "beta" if beta else "plain" if alpha == 1 else "alpha"
        factor = "alpha" if alpha.imag else "beta" if beta.imag else None
        refusal = factor and f"{factor} has an imaginary part"
        a, conjugates_a = _applied(options.trans_a, a)
        b, conjugates_b = _applied(options.trans_b, b)
        return (a, b, c), _Options(epilogue, (conjugates_a, conjugates_b), refusal), values

    def describe(self, tensors: Tensors, options: Options) -> GemmProblem:
        return describe(tensors, **options._asdict())

    def allowed_types(self, problem: GemmProblem) -> dict[str, tuple[str, ...]]:
        return {"dtype": ALL_TYPES}

    def operands(self, problem: GemmProblem) -> dict[str, Tensor]:
        m, n, k = problem.M, problem.N, problem.K
        result = stored(problem, m, n, "N")
        return {
            "a": stored(problem, m, k, problem.trans_a),
            "b": stored(problem, k, n, problem.trans_b),
            **({"c": result} if problem.reads_c else {}),
            "out": result,
        }


class Matmul(BlasGemm):
    name = "matmul"
    signature = Signature(Input("a"), Input("b"), shape=_result)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        (a, conjugates_a), (b, conjugates_b) = _applied("N", arrays[0]), _applied("N", arrays[1])
        return (a, b), _Options("plain", (conjugates_a, conjugates_b), None), values


def _applied(letter: str, array: Any) -> tuple[Any, bool]:
    """A view of the operand after its transposition, and whether it is to be conjugated."""
    is_conjugate = letter == "C"
    if hasattr(array, "is_conj") and array.is_conj():  # PyTorch only marks a conjugate view
        array, is_conjugate = array.conj(), not is_conjugate
    if letter != "N" and (rank := getattr(array, "ndim", 0)) > 1:
        swapped = (*range(rank - 2), rank - 1, rank - 2)
        array = array.mT if hasattr(array, "mT") else array.transpose(swapped)
    return array, is_conjugate
