"""Compiles kernels of every CUDA family with the installed NVRTC, and checks their wgmma.

    python -m scripts.check_nvrtc [--shipped] [ARCH ...]

Run it in an environment with the NVRTC in question, `isa` or `isa-cuda12`, and pytest. It needs no
GPU. `--shipped` adds every kernel that the shipped tables name.
"""

import argparse
import sys
from collections.abc import Iterator

from tests.support.planning import plan_of
from tests.support.small_cases import (
    GRID_PROBLEMS,
    STREAMING_PROBLEMS,
    one_of_each_family,
    problem_of,
)
from tests.support.wgmma import hazards, is_serialised, sass_of
from warpwave.compile import nvrtc
from warpwave.core import Kernel, Problem, Target
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.errors import CompileError
from warpwave.ops import MOE, all_ops, get_op
from warpwave.results import shipped

_WEIGHTS = "N=2048,K=4096"
_FIELDS = [
    *STREAMING_PROBLEMS,
    *GRID_PROBLEMS,
    "op=linear,M=600,N=1024,K=16384",
    "op=gemm,M=200,N=1030,K=2050,dtype=bfloat16,trans_b=T",
    *(f"op=linear,M={m},{_WEIGHTS},gated=1,activation=silu" for m in (1, 24, 2048)),
    *(
        f"op=gemm,M={m},N=1031,K=2051,dtype={dtype}"
        for m in (1, 40, 1500)
        for dtype in ("float16", "float32", "complex64", "float64")
    ),
    *(
        f"op=quantized_linear,M={m},{_WEIGHTS},weight_format={weight}{x}"
        for m in (1, 24, 2048)
        for weight, x in (
            *((one, "") for one in ("fp8", "int8", "int4", "mxfp4")),
            *((one, f",x_format={one}") for one in ("fp8", "int8")),
        )
    ),
    *(
        f"op=grouped_linear,M={m},{_WEIGHTS},groups=8{weight}"
        for m in (4, 2048)
        for weight in ("", ",weight_format=int4", ",weight_format=fp8")
    ),
]


def target_of(arch: str) -> Target:
    known = (target for target in TYPICAL_TARGETS if target.arch == arch)
    return next(known, Target("cuda", arch, arch, 80, 64 * 1024))


def kernels_of_each_family(target: Target) -> Iterator[tuple[str, Kernel]]:
    problems: list[Problem] = [*(op.typical for op in all_ops()), *map(problem_of, _FIELDS)]
    for problem in problems:
        op = get_op(problem.op)
        variants = one_of_each_family(problem, target)
        variants += [rung for _, rung in op.ladder(problem, target) if problem is op.typical]
        for variant in variants:
            yield from ((variant.family, one) for one in plan_of(variant, problem, target).kernels)
        if reference := op.reference_plan(problem, target):
            yield from (("reference", kernel) for kernel in reference.kernels)


def shipped_kernels(target: Target) -> Iterator[tuple[str, Kernel]]:
    for winners in shipped._tables(target.kind).values():
        for one in winners:
            if variant := get_op(one.problem.op).variant(one.variant, one.problem, target):
                kernels = plan_of(variant, one.problem, target).kernels
                yield from ((variant.family, kernel) for kernel in kernels)


def fault_of(kernel: Kernel, target: Target) -> str | None:
    try:
        nvrtc.compile_cubin(kernel, target.arch)
    except CompileError as error:
        return str(error)
    if target.arch != "sm_90a" or "wgmma.mma_async" not in nvrtc.source_text(kernel):
        return None
    lines = sass_of(kernel)
    if found := hazards(lines):
        return f"these touch the registers of a running wgmma: {found[:3]}"
    has_wgmma = any("GMMA" in line for line in lines)
    return "its wgmma is serialised" if has_wgmma and is_serialised(lines) else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archs", nargs="*", default=["sm_80", "sm_90a"])
    parser.add_argument("--shipped", action="store_true")
    options, faults = parser.parse_args(), 0
    for target in map(target_of, options.archs):
        pairs = [*kernels_of_each_family(target)]
        pairs += shipped_kernels(target) if options.shipped else ()
        families = {family for family, _ in pairs}
        # A family of `moe` is a pair of grouped ones.
        ops = [op for op in all_ops() if op is not MOE]
        runnable = {f.family for op in ops for f in op.families if f.runs_on(target)}
        if missed := runnable - families:
            print(f"{target.arch}: no problem here reaches {sorted(missed)}")
            faults += 1
        kernels = {kernel: family for family, kernel in pairs}
        for kernel, family in kernels.items():
            if fault := fault_of(kernel, target):
                print(f"{target.arch}, {family}, {kernel}:\n{fault}", flush=True)
                faults += 1
        counts = f"{len(kernels)} kernels of {len(families)} families"
        print(f"{nvrtc.version()}, {target.arch}: {counts}", flush=True)
    print(f"{faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
