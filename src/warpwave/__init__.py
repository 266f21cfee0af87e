"""GPU kernels that are generated for the problem at hand, checked, tuned and remembered."""

from warpwave.api import (
    conv2d,
    correlate,
    explain,
    gemm,
    histogram,
    life,
    linear,
    matmul,
    prepare,
    reduce,
    scan,
    stencil,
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
    "conv2d",
    "correlate",
    "devices",
    "explain",
    "gemm",
    "histogram",
    "life",
    "linear",
    "matmul",
    "prepare",
    "record",
    "reduce",
    "scan",
    "stencil",
    "transpose",
    "tune",
    "variants",
]
