"""`linear` as NumPy, PyTorch and CuPy compute it, with one rounding at the end."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from warpwave.model import Target, Vendor
from warpwave.ops.linear.problem import LinearProblem
from warpwave.ops.linear.reference import on_host


class NumPyLinear(Vendor[LinearProblem]):
    """NumPy has no fast 16-bit product, so it goes through float32."""

    library = "numpy"

    def label(self, target: Target) -> str:
        return "NumPy float32"

    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        with np.errstate(over="ignore"):
            arrays["out"][...] = on_host(problem, arrays, np.float32)

    def yardstick(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> Callable[[], object]:
        x, weight = (arrays[name].astype(np.float32) for name in ("x", "weight"))
        return lambda: x @ weight.T


class TorchLinear(Vendor[LinearProblem]):
    library = "torch"
    graphs = True

    def label(self, target: Target) -> str:
        return "cuBLAS" if target.api == "cuda" else "PyTorch"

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
        if x.is_cuda:
            sums = torch.mm(x, weight, out_dtype=torch.float32)
        else:
            sums = torch.mm(x.float(), weight.float())
        if bias is not None:
            sums += bias
        if problem.activation:
            sums = getattr(torch.nn.functional, problem.activation)(sums)
        out.copy_(sums.view(out.shape))

    def settings(self) -> str:
        torch = importlib.import_module("torch")
        matmul = torch.backends.cuda.matmul
        return (
            f"{torch.__version__} {matmul.allow_bf16_reduced_precision_reduction}"
            f" {matmul.allow_fp16_reduced_precision_reduction} {matmul.allow_fp16_accumulation}"
        )


class CuPyLinear(Vendor[LinearProblem]):
    library = "cupy"

    def label(self, target: Target) -> str:
        return "CuPy"

    def run(self, problem: LinearProblem, arrays: Mapping[str, Any]) -> None:
        cupy = importlib.import_module("cupy")
        x = arrays["x"].reshape(problem.M, problem.K)
        weight = arrays["weight"].reshape(problem.N, problem.K).T
        out = arrays["out"]
        if problem.bias or problem.activation or out.dtype != x.dtype:
            x, weight = x.astype(np.float32), weight.astype(np.float32)
        sums = x @ weight
        if problem.bias:
            sums += arrays["bias"].astype(np.float32)
        if problem.activation == "relu":
            sums = cupy.maximum(sums, 0)
        elif problem.activation:
            special = importlib.import_module("cupyx.scipy.special")
            sums *= special.ndtr(sums) if problem.activation == "gelu" else special.expit(sums)
        out[...] = sums.reshape(out.shape)

    def settings(self) -> str:
        return str(importlib.import_module("cupy").__version__)
