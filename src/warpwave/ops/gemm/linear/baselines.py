"""`linear` as NumPy, PyTorch and CuPy compute it, with one rounding at the end."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warpwave.core import Target, Vendor
from warpwave.ops.gemm.baselines import CuPyBaseline, TorchBaseline
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.linear.reference import on_host
from warpwave.ops.gemm.problem import NARROW_TYPES


class NumPyLinear(Vendor[LinearProblem]):
    """NumPy has no fast 16-bit GEMM, so it goes through float32."""

    library = "numpy"

    def label(self, target: Target) -> str:
        return "NumPy"

    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        with np.errstate(over="ignore"):
            arrays["out"][...] = on_host(problem, arrays, problem.accum_dtype)

    def strict_baseline(
        self, problem: LinearProblem, arrays: Mapping[str, Any]
    ) -> Callable[[], object] | None:
        if problem.dtype not in NARROW_TYPES:
            return None
        x, weight = (arrays[name].astype(np.float32) for name in ("x", "weight"))
        return lambda: x @ weight.T


class TorchLinear(TorchBaseline[LinearProblem]):
    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        torch = importlib.import_module("torch")
        x = arrays["x"].reshape(problem.M, problem.K)
        weight = arrays["weight"].reshape(problem.N, problem.K).t()
        bias, out = arrays.get("bias"), arrays["out"]
        if problem.activation is None and out.dtype == x.dtype and out.is_contiguous():
            flat = out.view(problem.M, problem.N)
            if bias is None:
                torch.mm(x, weight, out=flat)
            else:
                torch.addmm(bias, x, weight, out=flat)
            return
        if problem.dtype not in NARROW_TYPES:
            accum = torch.mm(x, weight)
        elif x.is_cuda:
            accum = torch.mm(x, weight, out_dtype=torch.float32)
        else:
            accum = torch.mm(x.float(), weight.float())
        if bias is not None:
            accum += bias
        if problem.activation:
            accum = getattr(torch.nn.functional, problem.activation)(accum)
        out.copy_(accum.view(out.shape))


class CuPyLinear(CuPyBaseline[LinearProblem]):
    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        cupy = importlib.import_module("cupy")
        x = arrays["x"].reshape(problem.M, problem.K)
        weight = arrays["weight"].reshape(problem.N, problem.K).T
        out = arrays["out"]
        if problem.bias or problem.activation or out.dtype != x.dtype:
            x, weight = (one.astype(problem.accum_dtype, copy=False) for one in (x, weight))
        accum = x @ weight
        if problem.bias:
            accum += arrays["bias"].astype(problem.accum_dtype)
        if problem.activation == "relu":
            accum = cupy.maximum(accum, 0)
        elif problem.activation:
            special = importlib.import_module("cupyx.scipy.special")
            accum *= special.ndtr(accum) if problem.activation == "gelu" else special.expit(accum)
        out[...] = accum.reshape(out.shape)
