"""HIP source and assembly to AMD code objects: by ROCm's clang, or else the ziglang package's."""

import functools
import importlib.util
import json
import os
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from warpwave.errors import CompileError, missing_extra
from warpwave.model import Kernel
from warpwave.toolchains.cache import cached
from warpwave.toolchains.sources import (
    COMPATIBILITY_HEADER,
    INCLUDE_FOLDER,
    compatibility_options,
    source_text,
)

_Steps = Sequence[Sequence[str]]
_LINK = ["ld.lld", "-shared", "k.o", "-o", "result"]


def compile_code_object(kernel: Kernel, arch: str) -> bytes:
    is_assembly = kernel.path.suffix == ".s"
    steps = _from_assembly(arch, []) if is_assembly else _from_hip("k.hip", arch, ["-O3"])
    files = {"k.s" if is_assembly else "k.hip": source_text(kernel)}
    return _cached(steps, files, f"{kernel.entry} did not compile for {arch}")


def compile_user_source(path: Path, arch: str, options: Sequence[str]) -> bytes:
    """Never cached, since any of its headers may have changed."""
    with compatibility_options(path) as included:
        flags = [
            "-O3",
            "-std=c++17",
            "-nostdinc",
            "-fdeclspec",
            "-include",
            str(COMPATIBILITY_HEADER),
        ]
        steps = _from_hip(str(path.absolute()), arch, [*flags, *options, *included])
        return _run(steps, {}, f"{path} did not compile for {arch}")


def assemble(text: str, path: Path, arch: str, options: Sequence[str]) -> bytes:
    """`path` is for messages, and for the files that it includes."""
    steps = _from_assembly(arch, [f"-I{path.absolute().parent}", f"-I{INCLUDE_FOLDER}", *options])
    return _run(
        steps,
        {"k.s": f"# 1 {json.dumps(path.name)}\n{text}"},
        f"{path} did not assemble for {arch}",
    )


def compile_host_library(path: Path) -> bytes:
    """C++ that needs no headers but its own. The process that loads it has the maths library."""
    exact = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"]
    bare = ["-nostdinc", "-fno-exceptions", "-fno-stack-protector", "-fPIC"]
    host = [f"--target={platform.machine()}-linux-gnu", "-march=native"]
    steps = [["clang", *host, "-std=c++20", "-O2", *exact, *bare, "-c", "k.cc", "-o", "k.o"], _LINK]
    return _cached(steps, {"k.cc": source_text(Kernel(path, ""))}, f"{path.name} did not compile")


def _from_hip(file: str, arch: str, options: Sequence[str]) -> _Steps:
    """By way of assembly, because ziglang's clang cannot take HIP straight to an object file."""
    device_only = [
        "-x",
        "hip",
        "--cuda-device-only",
        "-nogpuinc",
        "-nogpulib",
        f"--offload-arch={arch}",
    ]
    return [["clang", *device_only, *options, "-S", file, "-o", "k.s"], *_from_assembly(arch, [])]


def _from_assembly(arch: str, options: Sequence[str]) -> _Steps:
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}"]
    return [["clang", *target, *options, "-c", "k.s", "-o", "k.o"], _LINK]


def _command(tool: str) -> tuple[str, ...]:
    installed = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "llvm", "bin")
    if (installed / "clang").is_file():
        return (str(installed / tool),)
    if not (package := importlib.util.find_spec("ziglang")):
        raise missing_extra("compiling for AMD", "amd")
    return str(Path(str(package.origin)).with_name("zig")), tool


@functools.cache
def _identity(clang: tuple[str, ...]) -> str:
    """Its macros tell its version and this processor's features."""
    listing = [*clang, "-march=native", "-dM", "-E", "-x", "c", os.devnull]
    return subprocess.run(listing, capture_output=True, text=True).stdout


def _cached(steps: _Steps, files: dict[str, str], failure: str) -> bytes:
    recipe = (_identity(_command("clang")), str(steps), *files.values())
    return cached(recipe, lambda: _run(steps, files, failure))


def _run(steps: _Steps, files: dict[str, str], failure: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        # Not in that folder, because the paths among a user's options start from theirs.
        own = {name: str(Path(folder, name)) for name in (*files, "k.s", "k.o", "result")}
        for tool, *arguments in steps:
            command = [*_command(tool), *(own.get(argument, argument) for argument in arguments)]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise CompileError(failure, done.stderr.replace(folder + os.sep, ""))
        return Path(own["result"]).read_bytes()
