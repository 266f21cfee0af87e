"""`warpwave source`: its file is all that another program needs."""

import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.gemm import C64, assert_right, normal
from warpwave.cli import app
from warpwave.compile.clang import compile_code_object
from warpwave.compile.nvrtc import compile_cubin
from warpwave.core import Kernel

# Knows only what the file's header says, and never imports warpwave.
STRANGER = r"""
import re, sys
import numpy as np, pyopencl as cl
text, arrays = open(sys.argv[1]).read(), dict(np.load(sys.argv[2]))
devices = [d for platform in cl.get_platforms() for d in platform.get_devices()]
context = cl.Context([d for d in devices if d.name.strip() == sys.argv[3]][:1])
queue = cl.CommandQueue(context)
for name, nbytes in re.findall(r"//   (\w+): scratch of (\d+) bytes", text):
    arrays[name] = np.zeros(int(nbytes), np.uint8)
buffers = {n: cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for n, a in arrays.items()}
def value(words):
    kind, _, rest = words.partition(" ")
    if kind in ("buffer", "null"):
        return buffers.get(rest)
    if kind == "struct":
        return b"".join(map(value, rest.removeprefix("of ").split("; ")))
    if "such as" in rest:
        return arrays[rest.partition(",")[0]].astype(kind).tobytes()
    return np.array(rest.split(", "), kind).tobytes()
for launch in text.partition("\n\n")[0].split("// Launch ")[1:]:
    program = cl.Program(context, text).build(re.findall(r"-DKERNEL=\d+", launch))
    kernel = cl.Kernel(program, re.match(r"\d+: (\w+)", launch)[1])
    for at, words in re.findall(r"argument (\d+): (.*)", launch):
        kernel.set_arg(int(at), value(words))
    sizes = re.search(r"global size (\d+), local size (\d+)", launch).groups()
    cl.enqueue_nd_range_kernel(queue, kernel, *([int(size)] for size in sizes))
cl.enqueue_copy(queue, arrays["out"], buffers["out"])
np.save(sys.argv[4], arrays["out"])
"""
PROBLEM = "M=70,N=45,K=300,dtype=complex64,trans_a=C,epilogue=beta"


def source(*arguments, status=0):
    result = CliRunner().invoke(app, ["source", *arguments])
    assert result.exit_code == status, (result.output, result.exception)
    return result.stderr if status else result.stdout


@pytest.mark.parametrize(
    "choice",
    [
        ["--variant", "pipelined-m48-n48-k8-split_k1-thread_m6-thread_n6-vector2-stages2"],
        [],  # splits K, in two launches
        ["--target", "cpu-8"],
    ],
    ids=["one kernel", "default", "CPU"],
)
def test_pyopencl_alone_gets_the_right_gemm(cpu, tmp_path, monkeypatch, choice):
    from warpwave.backends.opencl_loader import _bundled_runtimes

    for runtime in _bundled_runtimes():  # PyOpenCL alone would not find that of the extra
        monkeypatch.setenv("OCL_ICD_FILENAMES", runtime, prepend=":")
    a, b, c = normal((300, 70), C64), normal((300, 45), C64, 1), normal((70, 45), C64, 2)
    factors = {"alpha": 2 - 1j, "beta": 0.5j}
    paths = [tmp_path / name for name in ("gemm.cl", "given.npz", "result.npy")]
    paths[0].write_text(source("gemm", "--language", "opencl", "--problem", PROBLEM, *choice))
    np.savez(paths[1], a=a, b=b, c=c, out=np.zeros_like(c), **factors)
    subprocess.run(
        [sys.executable, "-c", STRANGER, *paths[:2], cpu.target.name, paths[2]], check=True
    )
    assert_right(np.load(paths[2]), a, b, c, trans_a="C", **factors)


@pytest.mark.parametrize(
    ("op", "language", "arch"),
    [("linear", "cuda", "sm_90a"), ("gemm", "cuda", "sm_80"), ("matmul", "hip", "gfx1100")],
)
def test_the_file_compiles_by_itself(tmp_path, op, language, arch):
    pytest.importorskip("cuda.core" if language == "cuda" else "ziglang")
    text = source(op, "--language", language, "--target", arch)
    assert "#include" not in text
    assert re.search(r"//   \d+ blocks of \d+ threads", text)
    (path := tmp_path / "kernel.cu").write_text(text)
    entry = re.search(r"// Launch 1: (\w+)", text)[1]
    build = compile_cubin if language == "cuda" else compile_code_object
    assert entry.encode() in build(Kernel.of(path, entry, KERNEL=1), arch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--language metal", "expected cuda, hip or opencl"),
        ("--language hip --target sm_80", "expected one of gfx942"),
        ("--language hip --variant mma_tiled-m32-n64-stages2", "cannot run M=1024"),
        ("--language cuda --device cpu", "runs opencl, not cuda"),
        ("--language cuda --problem M=1,N=1,K=1,dtype=int8", "gemm supports"),
    ],
)
def test_a_bad_request_gets_one_message(cpu, arguments, message):
    assert message in source("gemm", *arguments.split(), status=2)
