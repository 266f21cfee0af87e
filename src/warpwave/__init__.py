"""GPU kernels that are generated for the problem at hand, checked, tuned and remembered."""

from warpwave.api import (
    explain,
    gemm,
    histogram,
    linear,
    matmul,
    prepare,
    reduce,
    scan,
    transpose,
    variants,
)
from warpwave.backends import devices
from warpwave.errors import CompileError, DeviceError, Error, KernelFault, StoreError
from warpwave.runtime.recording import record
from warpwave.tuning.single import tune

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "KernelFault",
    "StoreError",
    "devices",
    "explain",
    "gemm",
    "histogram",
    "linear",
    "matmul",
    "prepare",
    "record",
    "reduce",
    "scan",
    "transpose",
    "tune",
    "variants",
]
