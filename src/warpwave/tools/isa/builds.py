"""What one compiler made of a variant or a file, for one target."""

import functools
from dataclasses import dataclass
from pathlib import Path

from warpwave.compile import bundles, clang, clang_users, nvcc, nvrtc
from warpwave.compile.limited import MAX_OUTPUT_BYTES, LimitedRunner
from warpwave.compile.old_assembly import modernised
from warpwave.compile.programs import (
    INTERACTIVE_LIMITS,
    Program,
    Stage,
    has_host_compiler,
    source_as_text,
    staged,
)
from warpwave.compile.sources import files_of
from warpwave.compile.workdir import temporary_workdir
from warpwave.core import Kernel, Plan
from warpwave.errors import CompileError
from warpwave.tools.isa import amd_assembly, amd_binary, sass
from warpwave.tools.isa.chips import CHIPS, Occupancy, is_nvidia, occupancy
from warpwave.tools.isa.listing import KernelCode, Locator, nowhere

SOURCE_SUFFIXES = (".cu", ".hip", ".s")
BINARY_SUFFIXES = (".cubin", ".co", ".hsaco")
_DEFAULT_THREADS = 256


@dataclass(frozen=True)
class Launched:
    """A kernel, and the block for which its occupancy is computed."""

    code: KernelCode
    threads: int
    dynamic_shared: int = 0

    @classmethod
    def with_default_block(cls, code: KernelCode) -> "Launched":
        return cls(code, code.resources.max_threads or _DEFAULT_THREADS)

    @property
    def occupancy(self) -> Occupancy | None:
        code = self.code
        if code.arch not in CHIPS:
            return None
        return occupancy(code.arch, code.resources, self.threads, self.dynamic_shared)


@dataclass(frozen=True)
class Build:
    name: str  # of the variant or the file
    arch: str
    tool: str  # that compiled it, or else decoded it
    kernels: tuple[Launched, ...]


def build_plan(name: str, plan: Plan, arch: str) -> Build:
    """Each kernel once, as it is first launched."""
    if is_nvidia(arch):
        nvcc.require_disassembler()
    first = {launch.kernel: launch for launch in reversed(plan.launches)}
    kernels = (
        Launched(_own_kernel(kernel, arch), first[kernel].threads, first[kernel].shared_bytes)
        for kernel in dict.fromkeys(plan.kernels)
    )
    return Build(name, arch, nvrtc.version() if is_nvidia(arch) else clang.version(), (*kernels,))


def build_program(program: Program, arch: str) -> Build:
    """Without gcc, or for NVIDIA without nvcc, only a file of device code compiles."""
    if program.path.suffix.lower() == ".s":
        if is_nvidia(arch):
            raise ValueError(f"{program.path} is AMD assembly: give a --target such as gfx942")
        text, includes = source_as_text(program.source), program.options.includes
        binary = clang.assemble(modernised(text), program.path, arch, [f"-I{i}" for i in includes])
        return _build(program.path, arch, clang.version(), amd_binary.kernels_in(binary))
    lacks_nvcc = is_nvidia(arch) and not nvcc.is_installed()
    with_host = has_host_compiler() and not lacks_nvcc
    with staged(program) as stage:
        try:
            tool, kernels = _compile(stage, arch, with_host)
        except CompileError as error:
            if with_host:
                raise
            tools = "nvcc, which is not" if lacks_nvcc else "gcc and g++, which are not both"
            advice = f"Host code needs {tools} on PATH."
            failure = f"{program.path} did not compile for {arch}. {advice}"
            raise CompileError(failure, stage.translated(error.log)) from None
    return _build(program.path, arch, tool, kernels)


def builds_in(path: Path) -> list[Build]:
    """One for each target in a binary. Raises ValueError."""
    if path.stat().st_size > MAX_OUTPUT_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB")
    try:
        if path.suffix.lower() == ".cubin":
            tool, found = nvcc.version("nvdisasm"), [_disassembled(path.read_bytes())]
        else:
            binaries = bundles.code_objects_in(path.read_bytes())
            tool, found = "LLVM's disassembler", list(map(amd_binary.kernels_in, binaries))
        if not any(found):
            raise ValueError("it has no kernels")
    except (ValueError, CompileError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return [_build(path, kernels[0].arch, tool, kernels) for kernels in found if kernels]


def _build(path: Path, arch: str, tool: str, kernels: list[KernelCode]) -> Build:
    if not kernels:
        raise ValueError(f"{path} has no kernels. A template needs a launch or an instantiation")
    return Build(str(path), arch, tool, tuple(map(Launched.with_default_block, kernels)))


def _compile(stage: Stage, arch: str, with_host: bool) -> tuple[str, list[KernelCode]]:
    locate = functools.cache(stage.original)
    if not is_nvidia(arch):
        text = clang_users.program_assembly(
            stage, arch, clang_users.CUDA_ARCH_ON_AMD, True, with_host
        )
        if kernels := amd_assembly.kernels_in(text, arch, locate):
            clang_users.require_assembling(stage, [kernel.text for kernel in kernels], arch)
        return clang.version(), kernels
    nvcc.require_disassembler()
    if with_host:
        cubin = nvcc.compile_program(stage, arch, with_lines=True)
        return nvcc.version(), _disassembled(cubin, locate)
    cubin = nvrtc.compile_program(stage, arch)
    return nvrtc.version(), _disassembled(cubin, functools.cache(stage.original_by_spelling))


def _own_kernel(kernel: Kernel, arch: str) -> KernelCode:
    files = files_of(kernel)

    def locate(name: str) -> Path | None:
        return files.get(name.rpartition("/")[2])

    if is_nvidia(arch):
        found = _disassembled(nvrtc.compile_cubin(kernel, arch, with_lines=True), locate)
    elif kernel.path.suffix == ".s":
        found = amd_binary.kernels_in(clang.compile_code_object(kernel, arch))
    else:
        found = amd_assembly.kernels_in(clang.kernel_assembly(kernel, arch), arch, locate)
    return next(code for code in found if code.symbol == kernel.entry)


def _disassembled(cubin: bytes, locate: Locator = nowhere) -> list[KernelCode]:
    with temporary_workdir() as workdir:
        runner = LimitedRunner(INTERACTIVE_LIMITS, workdir)
        text = nvcc.disassemble(cubin, runner, locate is not nowhere)
    return sass.kernels_in(cubin, text, locate)
