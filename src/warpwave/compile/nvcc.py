"""Whole programs to cubins and objects by nvcc, and cubins to text by nvdisasm."""

import argparse
import codecs
import contextlib
import functools
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from warpwave.compile.limited import LimitedRunner
from warpwave.compile.programs import (
    INTERACTIVE_LIMITS,
    Options,
    Program,
    Stage,
    host_include_folders,
    read_program,
    staged,
)
from warpwave.compile.shims import headers_for_nvcc, write_headers
from warpwave.compile.user_macros import split_macros
from warpwave.errors import CompileError, DeviceError, missing_extra
from warpwave.installation.cuda_advice import fitting_major
from warpwave.installation.cuda_stack import read_stack

_PACKAGE_FOLDER = "cu13/bin"
_LENIENT = ("--extended-lambda", "--expt-relaxed-constexpr", "--allow-unsupported-compiler", "-w")


def flags(arch: str, options: Options, goal: str = "-cubin") -> list[str]:
    """The flags that affect code generation."""
    return [f"-arch={arch}", goal, f"-std={options.standard}", *_LENIENT]


def compile_program(stage: Stage, arch: str, with_lines: bool = False) -> bytes:
    return _compile(stage, arch, [*flags(arch, stage.program.options), *["-lineinfo"] * with_lines])


def compile_user_source(
    source: str, path: Path, arch: str, options: Sequence[str]
) -> tuple[bytes, str]:
    """The cubin and the PTX of a file with host code, given options as NVRTC takes them."""
    with _staged_ptx(source, path, arch, options) as (stage, others, ptx):
        command = [_tool("nvcc"), f"-arch={arch}", "-cubin", *others, "ww.ptx", "-o", "ww.cubin"]
        (stage.folder / "ww.ptx").write_text(ptx, encoding="utf-8")
        stage.run(command, f"{path} did not compile for {arch}")
        return (stage.folder / "ww.cubin").read_bytes(), ptx


def user_ptx(source: str, path: Path, arch: str, options: Sequence[str]) -> str:
    with _staged_ptx(source, path, arch, options) as (_, _, ptx):
        return ptx


@contextlib.contextmanager
def _staged_ptx(
    source: str, path: Path, arch: str, options: Sequence[str]
) -> Iterator[tuple[Stage, list[str], str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-I", "--include-path", action="append", type=Path, default=[])
    parser.add_argument("-D", "--define-macro", action="append", default=[])
    parser.add_argument("-std", "--std", default=Options.standard)
    try:
        known, others = parser.parse_known_args(options)
        folders = tuple(folder for folder in known.include_path if folder.is_dir())
        given = Options(folders, tuple(known.define_macro), known.std, INTERACTIVE_LIMITS)
    except (argparse.ArgumentError, ValueError) as error:
        raise CompileError(f"options={options!r}: {error}") from None
    if unsafe := [one for one in others if not re.fullmatch(r"[-\w=.+]+", one, re.ASCII)]:
        raise CompileError(f"options={unsafe!r}: nvcc would pass that to a shell")
    with staged(Program(path, source.encode(), given, (path.parent,))) as stage:
        ptx = _compile(stage, arch, [*flags(arch, given, "-ptx"), *others])
        yield stage, others, ptx.decode(errors="replace")


def compile_object(path: Path, options: Options, arch: str, is_cuda: bool) -> bytes:
    """Host and device code, to be linked with `runtime_libraries`."""
    name = re.sub(rb"[^\w./ -]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(path))
    source = b'#line 1 "%s"\n%s' % (name, read_program(path).removeprefix(codecs.BOM_UTF8))
    program = Program(path, source, options, (path.parent,), as_cuda=is_cuda)
    with staged(program) as stage:
        return _compile(stage, arch, flags(arch, options, "-c"))


def runtime_libraries() -> list[str]:
    top = Path(_tool("nvcc")).parents[1]
    if not (found := [*top.glob("lib*/libcudart_static.a"), *top.glob("lib/*/libcudart_static.a")]):
        raise _missing("linking a CUDA program")
    return [str(found[0])]


def _compile(stage: Stage, arch: str, given: Sequence[str]) -> bytes:
    host_include_folders()  # says so if gcc is missing
    # The macros go by way of files, where the shell cannot read them.
    program, early = stage.program, ""
    late, others = split_macros(f"-D{define}" for define in program.options.defines)
    for option in others:
        name, equals, value = option.removeprefix("-D").partition("=")
        early += f"#define {name} {value if equals else 1}\n"
    runtime = "<cuda_runtime.h>" if program.is_cuda else '"hip/hip_runtime.h"'
    macros = {"ww-early.h": early, "ww-macros.h": f"#include {runtime}\n{late}"}
    write_headers(stage.folder / "ww-nvcc", headers_for_nvcc() | macros)
    host = ["-imacrosww-nvcc/ww-early.h", *stage.search_options, "-idirafterww-nvcc"]
    command = [_tool("nvcc"), *given, f"-Xcompiler={','.join(host)}"]
    command += ["--pre-include=ww-nvcc/ww-macros.h", stage.source]
    stage.run([*command, "-o", "ww.result"], f"nvcc did not compile {program.path} for {arch}")
    return (stage.folder / "ww.result").read_bytes()


def disassemble(cubin: bytes, runner: LimitedRunner, with_lines: bool = False) -> str:
    (runner.folder / "ww.cubin").write_bytes(cubin)
    command = [_tool("nvdisasm"), "--print-code", *["--print-line-info-inline"] * with_lines]
    return runner.run([*command, "ww.cubin"], "nvdisasm cannot read it")


def include_folders() -> list[Path]:
    """The folders of CUDA's own headers."""
    top = Path(_tool("nvcc")).parents[1]
    return [top / "include", *top.glob("targets/*/include")]


def is_installed() -> bool:
    with contextlib.suppress(DeviceError):
        return bool(_tool("nvcc"))
    return False


def require_disassembler() -> None:
    """Ask before NVRTC compiles, whose own error names an extra that has no disassembler."""
    _tool("nvdisasm")


@functools.cache
def version(tool: str = "nvcc") -> str:
    result = subprocess.run([_tool(tool), "--version"], capture_output=True, text=True)
    if not (number := re.search(r"\bV([\d.]+)", result.stdout)):
        raise CompileError(f"{_tool(tool)} does not start", result.stderr)
    return f"{tool} {number[1]}"


@functools.cache
def _tool(name: str) -> str:
    """The extra's comes first, so that a data set does not depend on what else is installed."""
    package = importlib.util.find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or ():
        if (path := Path(folder, _PACKAGE_FOLDER, name)).is_file():
            return str(path)
    if found := shutil.which(name):
        return str(Path(found).resolve())  # it finds its helpers from its own folder
    raise _missing("NVIDIA's nvcc") if name == "nvcc" else missing_extra(f"NVIDIA's {name}", "isa")


def _missing(purpose: str) -> DeviceError:
    if fitting_major(read_stack()) == 12:
        return DeviceError(f"{purpose} needs a CUDA 12 toolkit on PATH: it has no Python package")
    return missing_extra(purpose, "isa")
