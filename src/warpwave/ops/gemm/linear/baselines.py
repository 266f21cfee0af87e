"""`linear` as NumPy, PyTorch and CuPy compute it, with one rounding at the end."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warpwave.core import Target, Vendor
from warpwave.ops.gemm.baselines import CuPyBaseline, TorchBaseline
from warpwave.ops.gemm.epilogue import SWIGLU_ALPHA, SWIGLU_LIMIT, Epilogue
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.linear.reference import gelu_tanh_logit, on_host
from warpwave.ops.gemm.problem import NARROW_TYPES
from warpwave.ops.rms_norm.op import normalized


class NumPyLinear(Vendor[LinearProblem]):
    """NumPy has no fast 16-bit GEMM, so it goes through float32."""

    library = "numpy"

    def label(self, target: Target) -> str:
        return "NumPy"

    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        with np.errstate(over="ignore"):
            arrays["out"][...] = on_host(problem, arrays, problem.gemm.accum_dtype)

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
        if problem.rms_norm:
            norm = arrays["rms_weight"]
            x = torch.rms_norm(x, norm.shape, norm.to(x.dtype), arrays["rms_eps"]).to(norm.dtype)
        weight = arrays["weight"].reshape(problem.weight_rows, problem.K).t()
        bias, residual, out = arrays.get("bias"), arrays.get("residual"), arrays["out"]
        if residual is not None:
            residual = residual.reshape(problem.M, problem.N)
        addends = [one for one in (bias, residual) if one is not None]
        is_plain = not (problem.activation or problem.gated) and len(addends) < 2
        if is_plain and out.is_contiguous() and all(t.dtype == x.dtype for t in (out, *addends)):
            flat = out.view(problem.M, problem.N)
            (torch.addmm if addends else torch.mm)(*addends, x, weight, out=flat)
            return
        if problem.dtype not in NARROW_TYPES:
            accum = torch.mm(x, weight)
        elif x.is_cuda:
            accum = torch.mm(x, weight, out_dtype=torch.float32)
        else:
            accum = torch.mm(x.float(), weight.float())
        if bias is not None:
            accum += bias
        result = (gated_by_torch if problem.gated else activated_by_torch)(
            accum, problem.activation
        )
        if residual is not None:
            result += residual
        out.copy_(result.view(out.shape))


class CuPyLinear(CuPyBaseline[LinearProblem]):
    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        x = arrays["x"].reshape(problem.M, problem.K)
        weight = arrays["weight"].reshape(problem.weight_rows, problem.K).T
        out, wide = arrays["out"], problem.gemm.accum_dtype
        if problem.gemm.epilogue != Epilogue() or out.dtype != x.dtype or problem.rms_norm:
            x, weight = (one.astype(wide, copy=False) for one in (x, weight))
        if problem.rms_norm:
            x = normalized(x, arrays["rms_weight"], arrays["rms_eps"])
        accum = x @ weight
        if problem.bias:
            accum += arrays["bias"].astype(wide)
        result = _activated_by_cupy(accum[:, : problem.N], problem.activation)
        if problem.gated:
            result *= accum[:, problem.N :]
        if problem.residual:
            result += arrays["residual"].astype(wide, copy=False).reshape(result.shape)
        out[...] = result.reshape(out.shape)


def activated_by_torch(values: Any, activation: str | None) -> Any:
    functional = importlib.import_module("torch.nn.functional")
    if activation == "gelu_tanh":
        return functional.gelu(values, approximate="tanh")
    return getattr(functional, activation)(values) if activation else values


def gated_by_torch(values: Any, activation: str | None) -> Any:
    gates, ups = values.tensor_split(2, -1)
    if activation != "swiglu_oai":
        return activated_by_torch(gates, activation) * ups
    gates, ups = gates.clamp(max=SWIGLU_LIMIT), ups.clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
    return gates * (SWIGLU_ALPHA * gates).sigmoid() * (ups + 1)


def _activated_by_cupy(values: Any, activation: str | None) -> Any:
    if activation is None:
        return values
    if activation == "relu":
        return importlib.import_module("cupy").maximum(values, 0)
    special = importlib.import_module("cupyx.scipy.special")
    if activation == "gelu":
        return values * special.ndtr(values)
    return values * special.expit(gelu_tanh_logit(values) if activation == "gelu_tanh" else values)
