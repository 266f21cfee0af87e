"""The array libraries. Each is imported only once one of its arrays turns up."""

import functools
import importlib
import sys

from warpwave.arrays.base import Library

__all__ = ["LIBRARY_NAMES", "Library", "get_library", "is_torch_imported", "library_of"]

LIBRARY_NAMES = ("numpy", "torch", "cupy", "pyopencl", "jax")
# By the package that defines the arrays' class.
_NAMES = {name: name for name in LIBRARY_NAMES} | {"jaxlib": "jax"}


@functools.cache
def get_library(name: str) -> Library:
    library: Library = importlib.import_module(f"{__name__}.{name}_arrays").LIBRARY
    return library


def is_torch_imported() -> bool:
    return sys.modules.get("torch") is not None


# Dynamo 2.11 would copy `sys.modules` while its own imports change it, and fail. This is
# `torch_internals.constant_under_dynamo`, which would import PyTorch.
is_torch_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _find_library(array_type: type) -> Library | None:
    for ancestor in array_type.__mro__:
        if name := _NAMES.get(ancestor.__module__.partition(".")[0]):
            library = get_library(name)
            return library if issubclass(array_type, library.array_type) else None
    return None


def library_of(array_type: type) -> Library | None:
    return _find_library(array_type)


# So that Dynamo can trace the constructors of `Quantized`.
library_of._dynamo_marked_constant = True  # type: ignore[attr-defined]
