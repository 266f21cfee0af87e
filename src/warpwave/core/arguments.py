"""Checks that the arguments of many public functions need."""

import contextlib
import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from warpwave.core.dtypes import dtype_name


def is_whole(number: Any) -> bool:
    """Every array has an `__index__`, but only one of a single integer can use it."""
    if isinstance(number, int):
        return not isinstance(number, bool)
    try:
        operator.index(number)
    except TypeError:
        return False
    return True


def requested_dtype(dtype: Any) -> str:
    """As NumPy reads it: its "f8" and "i8" have 8 bytes, and a shape file's 8 bits."""
    if isinstance(dtype, str):
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            return dtype_name(np.dtype(dtype))
    return dtype_name(dtype)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path={path!r}: expected the name of a file")
    return Path(path)
