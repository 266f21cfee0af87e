"""The headers that users' files include by name, and which of ours answers for each."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from warpwave.toolchains.sources import INCLUDE_FOLDER

HEADERS = INCLUDE_FOLDER / "cuda"
DEVICE_HEADER, PROGRAM_HEADER = HEADERS / "all.h", HEADERS / "program.h"
# These have nothing to add to the header that comes before a file's first line.
_CUDA_BASICS = """
    cuda.h cuda_runtime.h cuda_runtime_api.h cuda_profiler_api.h device_launch_parameters.h
    device_functions.h device_atomic_functions.h math_functions.h driver_types.h driver_functions.h
    builtin_types.h vector_types.h vector_functions.h
"""
_C_BASICS = """
    assert.h cassert float.h cfloat limits.h climits math.h cmath stddef.h cstddef stdint.h cstdint
    stdio.h cstdio stdlib.h cstdlib string.h cstring
"""
_HIP_BASICS = "hip/hip_runtime.h hip/hip_runtime_api.h"
_HIP_HALVES = "hip/hip_fp16.h hip/hip_bf16.h"


def _including(names: str, *ours: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "".join(f'#include "{HEADERS / one}"\n' for one in ours))


_CUDA = (
    _including(_CUDA_BASICS)
    | _including("cuda_fp16.h cuda_bf16.h", "halves.h")
    | _including("math_constants.h", "constants.h")
    | _including("cuComplex.h", "complex_numbers.h")
    | _including("cooperative_groups.h hip/hip_cooperative_groups.h", "groups.h")
    | _including("cooperative_groups/reduce.h cooperative_groups/scan.h", "groups.h")
)


@contextlib.contextmanager
def compatibility_options(path: Path) -> Iterator[list[str]]:
    """For a file of device code, which needs no header of the host's."""
    with tempfile.TemporaryDirectory() as folder:
        write_headers(Path(folder), _CUDA | _including(f"{_C_BASICS} {_HIP_BASICS} {_HIP_HALVES}"))
        from_cuda = ["-DWW_FROM_CUDA"] * (path.suffix.lower() == ".cu")
        yield [f"-I{path.absolute().parent}", f"-I{folder}", *from_cuda]


def headers_for_clang() -> dict[str, str]:
    hip = dict.fromkeys(_HIP_BASICS.split(), _hip_runtime())
    return _CUDA | hip | _including(_HIP_HALVES, "halves.h") | _including("cuda.h", "driver.h")


def headers_for_nvcc() -> dict[str, str]:
    on_top_of_cuda = f"#include <cuda_runtime.h>\n{_hip_runtime()}"
    hip = dict.fromkeys(f"{_HIP_BASICS} {_HIP_HALVES}".split(), on_top_of_cuda)
    groups = {"hip/hip_cooperative_groups.h": "#include <cooperative_groups.h>\n"}
    # Its one-line header comes in a package of its own.
    profiler = 'extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();\n'
    return hip | groups | {"cuda_profiler_api.h": profiler}


def write_headers(folder: Path, headers: Mapping[str, str]) -> None:
    for parent in {(folder / name).parent for name in headers}:
        parent.mkdir(parents=True, exist_ok=True)
    for name, text in headers.items():
        (folder / name).write_text(text, encoding="utf-8")


@functools.cache
def _hip_runtime() -> str:
    declared = (HEADERS / "runtime.h").read_text(encoding="utf-8")
    names = sorted(set(re.findall(r"\b(?:make_)?cuda[A-Z]\w*", declared)))
    renames = "".join(f"#define {name.replace('cuda', 'hip')} {name}\n" for name in names)
    return f'{renames}#include "{HEADERS / "hip_names.h"}"\n'
