"""Element types. Inside warpwave a type is its NumPy name, such as "bfloat16"."""

import contextlib
import functools
from typing import Any

import ml_dtypes
import numpy as np

FLOAT_TYPES = ("bfloat16", "float16", "float32", "float64")
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
ORDERED_TYPES = ("bool", *INTEGER_TYPES, *FLOAT_TYPES)

_NAMES = {
    *(*ORDERED_TYPES, "complex64", "complex128"),
    *(name for name in dir(ml_dtypes) if name.startswith(("float8", "float6", "float4", "int"))),
}
# C's and PyTorch's meaning of "float", since that is where shape lists come from.
_ALIASES = {
    **dict.fromkeys(("bf16", "bfloat"), "bfloat16"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("fp32", "f32", "float", "single"), "float32"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp8", "f8", "float8", "fp8_e4m3", "e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("bf8", "fp8_e5m2", "e5m2"), "float8_e5m2"),
    **dict.fromkeys(("fp4", "fp4x2", "float4_e2m1fn_x2"), "float4_e2m1fn"),
    **dict.fromkeys(("c64", "cfloat"), "complex64"),
    **dict.fromkeys(("c128", "cdouble"), "complex128"),
    "i8": "int8",
}


def dtype_name(dtype: object) -> str:
    """The name of a NumPy or PyTorch type, or of its spelling in a file ("torch.bfloat16")."""
    if isinstance(dtype, type | np.dtype):
        with contextlib.suppress(TypeError):  # an abstract type, which is refused below
            dtype = np.dtype(dtype).name
    name = str(dtype).strip().lower().rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name not in _NAMES:
        raise ValueError("expected a type such as bfloat16 or float16")
    return name


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def itemsize(name: str) -> int:
    return numpy_dtype(name).itemsize


def kernel_dtype(name: str) -> str:
    """What numbers.h calls it."""
    return "boolean" if name == "bool" else name


def real_dtype(name: str) -> str:
    """The type of a complex type's parts. Any other type is its own."""
    return {"complex64": "float32", "complex128": "float64"}.get(name, name)


def accumulator_dtype(name: str) -> str:
    """What kernels compute in, for a real floating-point type."""
    return "float64" if name == "float64" else "float32"


def unit_roundoff(name: str) -> float:
    """The largest relative error of rounding to this floating-point type."""
    return float(ml_dtypes.finfo(numpy_dtype(name)).eps) / 2
