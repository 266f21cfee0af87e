"""Checks that the arguments of many public functions need."""

import operator
import os
from pathlib import Path
from typing import Any


def is_whole(number: Any) -> bool:
    """Every array has an `__index__`, but only one of a single integer can use it."""
    if isinstance(number, int):
        return not isinstance(number, bool)
    try:
        operator.index(number)
    except TypeError:
        return False
    return True


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path={path!r}: expected the name of a file")
    return Path(path)
