"""Reduce, scan and histogram beside CUB, and transpose beside a plain copy kernel. Needs nvcc.

python benchmarks/cub_baselines.py benchmarks/streaming_shapes.csv
"""

import argparse
import ctypes
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from warpwave.backends import get_device
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import get_op
from warpwave.results.lookup import Lookup
from warpwave.tools.bench.timing import time_round_robin
from warpwave.verify import routines
from warpwave.verify.harness import Harness

SCRATCH_BYTES = 2**27


class Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "out", "scratch")),
        ("scratch_bytes", ctypes.c_size_t),
        ("length", ctypes.c_int),
        ("bins", ctypes.c_int),
        ("stream", ctypes.c_void_p),
    )


def built_baselines(arch):
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".cu"), Path(folder, "baselines.so")
        options = ["-O3", "-shared", "-Xcompiler=-fPIC", f"-arch={arch}"]
        subprocess.run(["nvcc", *options, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def baseline_name(problem):
    """None for a problem that has no baseline here."""
    if problem.op == "histogram":
        return f"histogram_of_{problem.dtype}" if problem.dtype in ("uint8", "float32") else None
    if problem.dtype != "float32":
        return None
    if problem.op == "transpose":
        return "copy"
    is_plain_sum = (problem.reduction, problem.size) == ("sum", problem.length)
    return {"reduce": "sum", "scan": "scan"}[problem.op] if is_plain_sum else None


def compare(problem, routine, device):
    bench, scratch = Harness(problem, device), device.allocate(SCRATCH_BYTES)
    choice = Lookup(problem, device.target).choose(problem)
    ours = routines.own(bench, choice.variant)
    if failure := ours.check().failure:
        sys.exit(f"{problem}: {failure}")
    sizes = math.prod(bench.op.sizes(problem)), getattr(problem, "bins", 0)

    def enqueue(copy):
        operands = bench.address("x", copy), bench.address("out", copy)
        if status := routine(
            Call(*operands, scratch.address, SCRATCH_BYTES, *sizes, device.stream)
        ):
            sys.exit(f"{problem}: the baseline failed with status {status}")

    times = time_round_robin([ours, routines.Routine(bench, enqueue)], device.target)
    if times.disturbance:
        sys.exit(f"{problem}: unstable times, as {times.disturbance}")
    own_us, their_us = times.medians
    print(
        f"{problem.op:10}{problem!s:64} {own_us:9.1f} µs {their_us / own_us:6.2f}×  {choice.source}"
    )
    return their_us / own_us


def compare_all(shapes, shortest=0):
    """The ratio of each problem that has a baseline, and at least that many elements."""
    device = get_device("cuda:0")
    baselines = built_baselines(device.target.arch)
    problems = [row.problem for row in read_shapes(shapes) if baseline_name(row.problem)]
    return {
        problem: compare(problem, getattr(baselines, baseline_name(problem)), device)
        for problem in problems
        if math.prod(get_op(problem.op).sizes(problem)) >= shortest
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", help="a shape file; rows without such a baseline are left out")
    compare_all(parser.parse_args().shapes)


if __name__ == "__main__":
    main()
