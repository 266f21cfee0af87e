"""GPU kernels that are generated for the problem at hand, checked, tuned and remembered."""

from warpwave.api import (
    conv2d,
    correlate,
    emulation,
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
from warpwave.measure.first_use import check_before_first_use as _check
from warpwave.runtime.launchers import examiners as _examiners
from warpwave.runtime.modules import load
from warpwave.runtime.recording import record
from warpwave.tuning.single import tune

_examiners.append(_check)

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "KernelFault",
    "StoreError",
    "conv2d",
    "correlate",
    "devices",
    "emulation",
    "explain",
    "gemm",
    "histogram",
    "life",
    "linear",
    "load",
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
