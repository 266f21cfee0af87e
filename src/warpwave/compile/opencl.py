"""OpenCL C source to a program, by the device's own compiler."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyopencl as cl

from warpwave.compile.cache import cached
from warpwave.compile.sources import source_text
from warpwave.core import Kernel
from warpwave.errors import CompileError

_OPTIONS = b"-cl-std=CL1.2 -w"


def build_program(kernel: Kernel, context: Any, device: Any) -> Any:
    source = source_text(kernel)
    fresh = None

    def built(*code: Any) -> Any:
        return _built(kernel.entry, code, _OPTIONS, context, device)

    def build() -> bytes:
        nonlocal fresh
        fresh = built(source)
        position = fresh.get_info(cl.program_info.DEVICES).index(device)
        return bytes(fresh.get_info(cl.program_info.BINARIES)[position])

    # CPUs of one name can differ in their instruction set; the vector width tells.
    compiler = (device.platform.version, device.driver_version, _OPTIONS.decode())
    hardware = (device.name, str(device.native_vector_width_float), device.extensions)
    binary = cached(("opencl", *compiler, *hardware, source), build)
    try:
        return fresh or built([device], [binary])
    except (cl.Error, CompileError):  # made under settings of the runtime that no query reveals
        return built(source)


def build_user_program(
    source: str, path: Path, options: Sequence[str], context: Any, device: Any
) -> Any:
    flags = ["-w", "-cl-kernel-arg-info", f'-I "{path.absolute().parent}"', *options]
    return _built(str(path), [source], " ".join(flags).encode(), context, device)


def _built(name: str, code: Sequence[Any], options: bytes, context: Any, device: Any) -> Any:
    # cl.Program would keep a second cache, whose lock file a killed process leaves behind.
    program = cl._cl._Program(context, *code)
    try:
        program._build(options, [device])
    except cl.Error:
        log = program.get_build_info(device, cl.program_build_info.LOG)
        raise CompileError(f"{name} did not compile for {device.name}", log) from None
    return program
