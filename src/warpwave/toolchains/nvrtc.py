"""CUDA source to cubin."""

import io

from warpwave.errors import CompileError, missing_extra
from warpwave.model import Kernel
from warpwave.toolchains.cache import cached
from warpwave.toolchains.sources import source_text


def compile_cubin(kernel: Kernel, arch: str) -> bytes:
    try:
        from cuda.bindings import nvrtc
        from cuda.core import Program, ProgramOptions
    except ImportError:
        raise missing_extra("compiling for NVIDIA", "cuda") from None
    source = source_text(kernel)

    def build() -> bytes:
        program = Program(source, "c++", ProgramOptions(arch=arch, std="c++17"))
        try:
            return bytes(program.compile("cubin", logs=io.StringIO()).code)
        except Exception as error:  # cuda.core does not export its exception classes
            raise CompileError(f"{kernel.entry} did not compile for {arch}", str(error)) from None
        finally:  # an error would keep it until the interpreter's exit, where closing it fails
            program.close()

    return cached(("nvrtc", str(nvrtc.nvrtcVersion()[1:]), arch, source), build)
