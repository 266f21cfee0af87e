"""CUDA source to cubin."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpwave.compile.cache import cached
from warpwave.compile.programs import Stage, source_as_text
from warpwave.compile.shims import DEVICE_HEADER, compatibility_options
from warpwave.compile.sources import source_text
from warpwave.compile.user_macros import macros_header
from warpwave.core import Kernel, Target
from warpwave.errors import CompileError, missing_extra
from warpwave.installation.cuda_advice import OLDEST_CAPABILITY, for_unknown_gpu
from warpwave.installation.cuda_stack import Release, read_stack, spelled

_HAS_FAST_COMPILE = (12, 9)


def compile_cubin(kernel: Kernel, arch: str, with_lines: bool = False) -> bytes:
    source, failure = source_text(kernel), f"{kernel.entry} did not compile for {arch}"
    options = ["-lineinfo"] * with_lines
    recipe = ("nvrtc", str(release()), arch, *options, source)
    return cached(recipe, lambda: _compile(source, "kernel", arch, options, failure)[0])


def release() -> Release:
    _, major, minor = _bindings().nvrtcVersion()
    return major, minor


def version() -> str:
    return f"NVRTC {spelled(release())}"


def unsupported_reason(target: Target) -> str | None:
    """Why NVRTC cannot compile for this GPU, if it cannot."""
    _, known = _bindings().nvrtcGetSupportedArchs()
    card = f"{target.name} is {target.arch}"
    if target.capability < OLDEST_CAPABILITY:
        return f"{card}, and warpwave needs sm_{OLDEST_CAPABILITY} or newer"
    if target.capability in known:
        return None
    is_old = target.capability < min(known)
    lack = f"compiles only for sm_{min(known)} and newer" if is_old else "does not know that yet"
    command = for_unknown_gpu(replace(read_stack(), capabilities=(target.capability,)))
    return f"{card}, and {version()} {lack}. Run: {command}"


def compile_user_source(
    source: str, path: Path, arch: str, options: Sequence[str]
) -> tuple[bytes, str]:
    """The cubin and the PTX."""
    with compatibility_options(path) as included, macros_header(options) as (macros, others):
        flags = [f"--pre-include={DEVICE_HEADER}", f"--pre-include={macros}", *others, *included]
        cubin, ptx = _compile(source, path.name, arch, flags, f"{path} did not compile for {arch}")
    return cubin, ptx.decode(errors="replace")


def user_ptx(source: str, path: Path, arch: str, options: Sequence[str]) -> str:
    """Quickly, and not to be run."""
    quickly = ["--Ofast-compile=max"] * (release() >= _HAS_FAST_COMPILE)
    only_ptx = arch.replace("sm_", "compute_"), [*options, *quickly]
    return compile_user_source(source, path, *only_ptx)[1]


def compile_program(stage: Stage, arch: str) -> bytes:
    """A file of device code, with its lines, for where nvcc lacks a host compiler."""
    options = stage.program.options
    flags = ["-lineinfo", f"-std={options.standard}", *(f"-D{one}" for one in options.defines)]
    flags += [f"-I{stage.folder / link}" for link in stage.links]
    source = source_as_text(stage.program.source)
    return compile_user_source(source, stage.folder / stage.source, arch, flags)[0]


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):  # the second if the bindings find no NVRTC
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
        standard = [] if any(one.startswith("-std=") for one in options) else ["-std=c++17"]
        flags = [flag.encode() for flag in (f"-arch={arch}", *standard, *options)]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]):
            raise CompileError(failure, output("ProgramLog").rstrip(b"\0").decode(errors="replace"))
        return output("CUBIN"), output("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
