"""Whole programs to cubins by nvcc, and cubins to text by nvdisasm."""

import functools
import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

from warpwave.compile.limited import LimitedRunner
from warpwave.compile.programs import Options, Stage
from warpwave.compile.shims import headers_for_nvcc, write_headers
from warpwave.compile.user_macros import split_macros
from warpwave.errors import CompileError, missing_extra

_PACKAGE_FOLDER = "cu13/bin"
_LENIENT = ("--extended-lambda", "--expt-relaxed-constexpr", "--allow-unsupported-compiler", "-w")


def flags(arch: str, options: Options) -> list[str]:
    """The flags that affect code generation."""
    return [f"-arch={arch}", "-cubin", f"-std={options.standard}", *_LENIENT]


def compile_program(stage: Stage, arch: str, with_lines: bool = False) -> bytes:
    # The macros go by way of files, where the shell cannot read them.
    program, early = stage.program, ""
    late, others = split_macros(f"-D{define}" for define in program.options.defines)
    for option in others:
        name, equals, value = option.removeprefix("-D").partition("=")
        early += f"#define {name} {value if equals else 1}\n"
    runtime = "<cuda_runtime.h>" if program.is_cuda else '"hip/hip_runtime.h"'
    macros = {"ww-early.h": early, "ww-macros.h": f"#include {runtime}\n{late}"}
    write_headers(stage.folder / "ww-nvcc", headers_for_nvcc() | macros)
    host = ["-imacrosww-nvcc/ww-early.h", "-includeww-nvcc/ww-macros.h"]
    host += [*stage.search_options, "-idirafterww-nvcc"]
    command = [_tool("nvcc"), *flags(arch, program.options), *["-lineinfo"] * with_lines]
    command += [f"-Xcompiler={','.join(host)}", stage.source, "-o", "ww.cubin"]
    stage.run(command, f"nvcc did not compile {program.path} for {arch}")
    return (stage.folder / "ww.cubin").read_bytes()


def disassemble(cubin: bytes, runner: LimitedRunner, with_lines: bool = False) -> str:
    (runner.folder / "ww.cubin").write_bytes(cubin)
    command = [_tool("nvdisasm"), "--print-code", *["--print-line-info-inline"] * with_lines]
    return runner.run([*command, "ww.cubin"], "nvdisasm cannot read it")


def include_folders() -> list[Path]:
    """The folders of CUDA's own headers."""
    top = Path(_tool("nvcc")).parents[1]
    return [top / "include", *top.glob("targets/*/include")]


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
    raise missing_extra(f"NVIDIA's {name}", "isa")
