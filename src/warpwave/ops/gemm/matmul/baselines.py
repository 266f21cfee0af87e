"""`gemm` as NumPy, PyTorch and CuPy compute it."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warpwave.core import Target, Vendor
from warpwave.ops.gemm.baselines import CuPyBaseline, TorchBaseline
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.ops.gemm.problem import NARROW_TYPES


def gemm_in(dtype: Any, problem: GemmProblem, arrays: Mapping[str, Any]) -> Any:
    """For NumPy's and CuPy's arrays."""
    a, b = (operand.astype(dtype, copy=False) for operand in _factors(problem, arrays))
    c = arrays["c"].astype(dtype, copy=False) if problem.reads_c else None
    return _scaled(problem, a @ b, c, arrays)


def _factors(problem: GemmProblem, arrays: Mapping[str, Any]) -> list[Any]:
    pairs = zip("ab", problem.conjugates, strict=True)
    return [arrays[name].conj() if is_conjugate else arrays[name] for name, is_conjugate in pairs]


def _scaled(problem: GemmProblem, accum: Any, c: Any, factors: Mapping[str, Any]) -> Any:
    addend = 0 if c is None else factors["beta"] * c
    if not problem.is_scaled:
        return accum
    # As in BLAS, a factor of zero hides even a NaN.
    return addend + (factors["alpha"] * accum if factors["alpha"] else 0 * (accum != 0))


class _ArrayGemm(Vendor[GemmProblem]):
    """These libraries have no 16-bit GEMM that rounds only once, so it goes through float32."""

    def run(self, problem: GemmProblem, arrays: Mapping[str, Any]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            if problem.is_scaled or problem.dtype in NARROW_TYPES:
                arrays["out"][...] = gemm_in(problem.gemm.accum_dtype, problem, arrays)
            else:
                library = importlib.import_module(self.library)
                library.matmul(*_factors(problem, arrays), out=arrays["out"])


class NumPyGemm(_ArrayGemm):
    library = "numpy"

    def label(self, target: Target) -> str:
        return "NumPy"

    def strict_baseline(
        self, problem: GemmProblem, arrays: Mapping[str, Any]
    ) -> Callable[[], object] | None:
        if problem.dtype not in NARROW_TYPES:
            return None
        a, b = (arrays[name].astype(np.float32) for name in "ab")
        return lambda: a @ b


class CuPyGemm(CuPyBaseline[GemmProblem], _ArrayGemm):
    pass


class TorchGemm(TorchBaseline[GemmProblem]):
    def run(self, problem: GemmProblem, arrays: Mapping[str, Any]) -> None:
        torch = importlib.import_module("torch")
        (a, b), out = _factors(problem, arrays), arrays["out"]
        c = arrays["c"] if problem.reads_c else None
        rank = a.ndim if a.ndim == b.ndim and a.shape[:-2] == b.shape[:-2] else 0
        if not problem.is_scaled:
            if rank > 1 and out.is_contiguous():
                torch.matmul(a, b, out=out)
            else:
                out.copy_(a @ b)
        elif rank in (2, 3) and arrays["alpha"]:
            fused = torch.addmm if rank == 2 else torch.baddbmm
            fused(
                out if c is None else c, a, b, alpha=arrays["alpha"], beta=arrays["beta"], out=out
            )
        else:
            wide = getattr(torch, problem.gemm.accum_dtype)
            accum = a.to(wide) @ b.to(wide)
            out.copy_(_scaled(problem, accum, None if c is None else c.to(wide), arrays))
