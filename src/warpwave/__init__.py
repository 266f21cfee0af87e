"""GPU kernels that are generated for the problem at hand, checked, tuned and remembered."""

from warpwave.api import explain, gemm, linear, matmul, prepare, variants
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
    "linear",
    "matmul",
    "prepare",
    "record",
    "tune",
    "variants",
]
