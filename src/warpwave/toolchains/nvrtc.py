"""CUDA source to cubin."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warpwave.errors import CompileError, missing_extra
from warpwave.model import Kernel
from warpwave.toolchains.cache import cached
from warpwave.toolchains.sources import COMPATIBILITY_HEADER, compatibility_options, source_text

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param[^,]*?\.[bsuf](\d+)\b[^,\[]*(?:\[(\d+)\])?")


def compile_cubin(kernel: Kernel, arch: str) -> bytes:
    source, failure = source_text(kernel), f"{kernel.entry} did not compile for {arch}"
    recipe = ("nvrtc", str(_bindings().nvrtcVersion()[1:]), arch, source)
    return cached(recipe, lambda: _compile(source, "kernel", arch, [], failure)[0])


def compile_user_source(
    source: str, path: Path, arch: str, options: Sequence[str]
) -> tuple[bytes, dict[str, list[int]]]:
    """The cubin, and the bytes of each parameter by the kernel's symbol."""
    with compatibility_options(path) as included:
        flags = [f"--pre-include={COMPATIBILITY_HEADER}", *options, *included]
        cubin, ptx = _compile(source, path.name, arch, flags, f"{path} did not compile for {arch}")
    return cubin, {
        symbol: [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(parameters)]
        for symbol, parameters in _ENTRY.findall(ptx.decode(errors="replace"))
    }


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        raise missing_extra("compiling for NVIDIA", "cuda") from None
    return nvrtc


def _compile(
    source: str, name: str, arch: str, options: Sequence[str], failure: str
) -> tuple[bytes, bytes]:
    """The cubin and the PTX. cuda.core would pass on only the options that it knows."""
    nvrtc = _bindings()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])

    def output(kind: str) -> bytes:
        contents = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{kind}")(program, contents)
        return bytes(contents)

    try:
        flags = [flag.encode() for flag in (f"-arch={arch}", "-std=c++17", *options)]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]):
            raise CompileError(failure, output("ProgramLog").rstrip(b"\0").decode(errors="replace"))
        return output("CUBIN"), output("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
