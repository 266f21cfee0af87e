"""Shows whether a change to the kernels' source changed their machine code. Needs no GPU.

    python benchmarks/instruction_hashes.py --out before.json      # on the old commit
    python benchmarks/instruction_hashes.py --against before.json  # on the new one

It compiles the ladder and the first candidates of every family, for a spread of problems on each
target, and hashes the `.text` sections. Kernels are matched by position, so names may change.
"""

import argparse
import hashlib
import io
import itertools
import json
import sys
from pathlib import Path

import pyopencl
from elftools.elf.elffile import ELFFile

from warpwave.backends import get_device
from warpwave.compile import clang, nvrtc, opencl
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.ops import get_op, parse_problem

ARCHITECTURES = ("sm_90a", "sm_80", "gfx942", "gfx950", "gfx1100", "gfx900", "cpu")
PROBLEMS = """
op=linear,M=16,N=4096,K=4096
op=linear,M=60,N=1000,K=520,dtype=float16,out_dtype=float32,bias=1,activation=gelu
op=linear,M=4096,N=4096,K=4096
op=linear,M=2000,N=3000,K=1024,bias=1,activation=silu
op=linear,M=16,N=1000,K=1001
op=linear,M=16,N=14336,K=4096,activation=silu,gated=1
op=linear,M=4096,N=4096,K=4096,residual=1
op=gemm,M=1024,N=1024,K=512,dtype=bfloat16,trans_a=T,batch=4
op=gemm,M=2048,N=2048,K=2048,dtype=float32,epilogue=beta
op=gemm,M=4,N=200,K=8192,dtype=float64
op=gemm,M=512,N=512,K=512,dtype=complex128,trans_a=C,epilogue=alpha
op=conv2d,images=64,channels=128,height=28,width=28,filters=128,window=3,padding=1,dtype=bfloat16,layout=nhwc,bias=1
op=conv2d,images=8,channels=32,height=56,width=56,filters=32,window=3,groups=32,dtype=float32
op=conv2d,images=8,channels=64,height=56,width=56,filters=64,window=1,dtype=float32
op=reduce,length=16777216
op=reduce,length=4096,inner=512,reduction=argmax,dtype=float16
op=reduce,length=100,outer=4096,reduction=min,dtype=int32
op=reduce,length=4096,outer=512,reduction=argmin
op=scan,length=16777216
op=scan,length=4096,inner=512,reduction=max,dtype=int32
op=scan,length=16777216,dtype=int64,exclusive=1
op=histogram,length=16777216,bins=256
op=histogram,length=16777216,bins=100,dtype=int64,spacing=uneven
op=histogram,length=16777216,dtype=uint8
op=transpose,shape=32x64x3136,axes=1x0x2
op=transpose,shape=4096x4096
op=transpose,shape=32x64x3136,axes=0x2x1,dtype=float16
op=correlate,height=4096,width=4096,window=5
op=correlate,height=1000,width=1001,window=9x12,dtype=float64,mode=constant
op=stencil,height=1000,width=1001,steps=3,boundary=zero
op=stencil,depth=256,height=256,width=256,steps=4
op=life,depth=30,height=30,width=100
op=life,depth=256,height=256,width=256,steps=4
""".split()  # noqa: SIM905


def target_of(arch):
    if arch == "cpu":
        return get_device("cpu").target
    return next(target for target in TYPICAL_TARGETS if target.arch == arch)


def variants_of(op, problem, target):
    ranked = op.candidates(problem, target)
    for family in dict.fromkeys(map(type, ranked)):
        yield next(variant for variant in ranked if type(variant) is family)
    if target.arch in ("sm_90a", "gfx900"):
        yield from (variant for _, variant in op.ladder(problem, target))


def binary_of(kernel, target):
    if target.api == "cuda":
        return nvrtc.compile_cubin(kernel, target.arch)
    if target.api == "hip":
        return clang.compile_code_object(kernel, target.arch)
    context = get_device("cpu").context
    program = opencl.build_program(kernel, context, context.devices[0])
    (binary,) = program.get_info(pyopencl.program_info.BINARIES)
    # Intel's runtime wraps the x86 object in a container of its own.
    return ELFFile(io.BytesIO(binary)).get_section_by_name(".ocl.obj").data()


def text_hash(binary):
    sections = ELFFile(io.BytesIO(binary)).iter_sections()
    text = b"".join(one.data() for one in sections if one.name.startswith((".text", ".ltext")))
    assert text, "the binary has no code"
    return f"{hashlib.sha256(text).hexdigest()[:16]} {len(text)} bytes"


def hashes(problems, operations, architectures):
    """Yields each launch's position, a label for it, and the hash."""
    for text, arch in itertools.product(problems, architectures):
        problem = parse_problem(dict(field.split("=") for field in text.split(",")))
        if operations and problem.op not in operations:
            continue
        op, target = get_op(problem.op), target_of(arch)
        for rank, variant in enumerate(variants_of(op, problem, target)):
            kernels = op.plan(variant, problem, op.operands(problem), target).kernels
            for at, kernel in enumerate(dict.fromkeys(kernels)):
                label = f"{variant.name} {kernel.entry}"
                yield f"{text} {arch} {rank}.{at}", label, text_hash(binary_of(kernel, target))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--op", action="append", help="only this operation; may be repeated")
    parser.add_argument("--arch", action="append", choices=ARCHITECTURES)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    before = json.loads(options.against.read_text()) if options.against else None
    # A problem that was added to the list since then has nothing to be compared with.
    problems = PROBLEMS if before is None else dict.fromkeys(key.split()[0] for key in before)
    found, changed = {}, 0
    for position, label, digest in hashes(problems, options.op, options.arch or ARCHITECTURES):
        found[position] = digest
        if before is not None and before.get(position) != digest:
            changed += 1
            print(f"{position} {label}: {before.get(position)} -> {digest}", flush=True)
    if options.out:
        options.out.write_text(json.dumps(found, indent=0))
    summary = f"{len(found)} launches of {len(set(found.values()))} different kernels"
    print(summary if before is None else f"{summary}: {changed} changed")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
