"""Whether a launch's arguments are what the user's kernel declares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from warpwave.arrays import library_of
from warpwave.backends.user_kernel import Parameter
from warpwave.compile.c_types import dtype_of
from warpwave.core.dtypes import INTEGER_TYPES

# Beside its own type and the other signedness, what a parameter takes. 16-bit floats often travel
# as unsigned integers, since not every library or compiler has them.
_ALSO = {
    "bool": ("int8", "uint8"),
    "int8": ("bool",),
    "int16": ("float16", "bfloat16"),
    "int64": ("datetime64", "timedelta64"),
    "float16": ("uint16",),
    "bfloat16": ("uint16",),
}
_ALSO_AS_ARRAY = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_RAW_BYTES = ("int8", "uint8")


def require_fitting_arguments(
    kernel: str, parameters: Sequence[Parameter], arguments: Sequence[Any]
) -> None:
    if len(arguments) != len(parameters):
        raise TypeError(f"{kernel} takes {len(parameters)} arguments, and got {len(arguments)}")
    for at, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        size, is_pointer, c_type, _ = parameter
        is_array = argument is None or library_of(type(argument)) is not None
        nbytes = 8 if is_array else np.asarray(argument).nbytes
        if is_pointer not in (None, is_array) or size not in (None, nbytes):
            wanted = "an array" if is_pointer else f"{size} bytes" if size else "a number"
            got = "an array" if is_array else f"{argument!r}, of {nbytes} bytes"
            raise TypeError(f"argument {at} of {kernel} is {got}: expected {wanted}")
        declared = dtype_of(c_type)
        if argument is not None and declared and not _fits(argument.dtype, declared, is_array):
            sign = "u" * (declared in INTEGER_TYPES and c_type.startswith("u"))
            raise TypeError(
                f"argument {at} of {kernel} has dtype {_name(argument.dtype)}, and its parameter"
                f" is {c_type}: expected {sign}{declared}"
            )


def _fits(dtype: Any, declared: str, is_array: bool) -> bool:
    name = _name(dtype)
    if name.startswith(("void", "bytes", "record")):  # a struct
        return True
    if is_array and (name in _RAW_BYTES or name == _ALSO_AS_ARRAY.get(declared)):
        return True
    return name in (declared, f"u{declared}", *_ALSO.get(declared, ()))


def _name(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.").partition("[")[0]
