"""Finds the OpenCL platforms, and uses PyOpenCL without leaving a trace in the user's own use."""

import contextlib
import ctypes
import importlib.metadata
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

_ICD_FILES = "OCL_ICD_FILENAMES"
_INVOKER = "pyopencl.invoker"
_switching_cache = threading.Lock()


def platforms() -> list[Any]:
    """The ICD loader's, and that of the `cpu` extra, whose package has no valid ICD file."""
    bundled = _bundled_runtimes()
    with _announced(bundled):
        try:
            found = cl.get_platforms()
        except cl.Error:
            found = []
    # The loader reads its list once, and the user's own PyOpenCL code may have made it do so.
    return list(dict.fromkeys([*found, *(p for path in bundled for p in _platforms_of(path))]))


def _bundled_runtimes() -> list[str]:
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return []
    return [os.path.normpath(file.locate()) for file in files if file.name == "libintelocl.so"]


@contextlib.contextmanager
def _announced(runtimes: list[str]) -> Iterator[None]:
    """So that the user's later PyOpenCL code sees them too."""
    before = os.environ.get(_ICD_FILES)
    if runtimes:
        os.environ[_ICD_FILES] = os.pathsep.join(filter(None, [before, *runtimes]))
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_ICD_FILES, None)
        else:
            os.environ[_ICD_FILES] = before


def _platforms_of(runtime: str) -> list[Any]:
    """Asks as the loader does (cl_khr_icd). Each object then leads the loader to its runtime."""
    try:
        look_up = ctypes.CDLL(runtime).clGetExtensionFunctionAddress
    except OSError:  # as the loader passes over a runtime that does not load
        return []
    look_up.restype = ctypes.c_void_p
    get_platforms = ctypes.CFUNCTYPE(ctypes.c_int)(look_up(b"clIcdGetPlatformIDsKHR"))
    platform = ctypes.c_void_p()
    failed = get_platforms(1, ctypes.byref(platform), None)
    return [] if failed else [cl.Platform.from_int_ptr(platform.value)]


def new_kernel(program: Any, name: str) -> Any:
    """Without PyOpenCL's cache of Python wrappers, which fails in a read-only home."""
    with _switching_cache:
        was_imported, setting = _INVOKER in sys.modules, cl._PYOPENCL_NO_CACHE
        cl._PYOPENCL_NO_CACHE = True
        try:
            return cl.Kernel(program, name)
        finally:
            cl._PYOPENCL_NO_CACHE = setting
            if not was_imported:  # it opens the cache on import, and the user's kernels expect one
                sys.modules.pop(_INVOKER, None)
