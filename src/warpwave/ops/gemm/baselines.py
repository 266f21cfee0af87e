"""What the array libraries' GEMMs are called, and what can change their accuracy."""

import importlib
import os

from warpwave.core import Target, Vendor
from warpwave.core.variant import P


class TorchBaseline(Vendor[P]):
    library = "torch"
    graphs = True

    def label(self, target: Target) -> str:
        return {"cuda": "cuBLAS", "hip": "hipBLAS"}.get(target.api, "PyTorch")

    def settings(self) -> str:
        torch = importlib.import_module("torch")
        matmul = torch.backends.cuda.matmul
        return (
            f"{torch.__version__} {matmul.allow_bf16_reduced_precision_reduction}"
            f" {matmul.allow_fp16_reduced_precision_reduction} {matmul.allow_fp16_accumulation}"
            f" {matmul.fp32_precision} {torch.backends.mkldnn.matmul.fp32_precision}"
        )


class CuPyBaseline(Vendor[P]):
    library = "cupy"

    def label(self, target: Target) -> str:
        return "CuPy"

    def settings(self) -> str:
        return f"{importlib.import_module('cupy').__version__} {os.environ.get('CUPY_TF32')}"
