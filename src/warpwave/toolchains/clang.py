"""HIP source to an AMD code object, with the clang that the ziglang package carries."""

import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path

from warpwave.errors import CompileError, missing_extra
from warpwave.model import Kernel
from warpwave.toolchains.cache import cached
from warpwave.toolchains.sources import source_text


def compile_code_object(kernel: Kernel, arch: str) -> bytes:
    try:
        version = importlib.metadata.version("ziglang")
    except importlib.metadata.PackageNotFoundError:
        raise missing_extra("compiling for AMD", "amd") from None
    source = source_text(kernel)
    # Three steps, because this clang cannot take HIP straight to an object file.
    device_only = ["-x", "hip", "--cuda-device-only", "-nogpuinc", "-nogpulib"]
    steps = [
        ["clang", *device_only, f"--offload-arch={arch}", "-O3", "-S", "k.hip", "-o", "k.s"],
        ["clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", "k.s", "-o", "k.o"],
        ["ld.lld", "-shared", "k.o", "-o", "k.co"],
    ]

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.hip").write_text(source, encoding="utf-8")
            for step in steps:
                command = [sys.executable, "-m", "ziglang", *step]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                if done.returncode:
                    raise CompileError(f"{kernel.entry} did not compile for {arch}", done.stderr)
            return Path(folder, "k.co").read_bytes()

    return cached(("ziglang", version, str(steps), source), build)
