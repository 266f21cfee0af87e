"""Plans and compiles kernels for devices that are not here."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from warpwave.compile.clang import compile_code_object
from warpwave.compile.nvrtc import compile_cubin
from warpwave.core import Target
from warpwave.ops import get_op

MI300 = Target("hip", "gfx942", "AMD Instinct MI300X", 304, 64 * 1024)


def each(*targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.arch)


def plan_of(variant, problem, target):
    op = get_op(problem.op)
    return op.plan(variant, problem, op.operands(problem), target)


def assert_compile(kernels, target):
    pytest.importorskip("cuda.core" if target.api == "cuda" else "ziglang")
    build = compile_cubin if target.api == "cuda" else compile_code_object
    kernels = list(dict.fromkeys(kernels))
    assert kernels
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = pool.map(build, kernels, [target.arch] * len(kernels))
    for kernel, binary in zip(kernels, binaries, strict=True):
        assert binary.startswith(b"\x7fELF")
        assert kernel.entry.encode() + b"\0" in binary
