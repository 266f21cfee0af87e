"""`gemm` through OpenCL beside cuBLAS through CUDA, on the same NVIDIA GPU, timed alternately.

python benchmarks/gemm_opencl.py benchmarks/gemm_shapes.csv
"""

import argparse
import statistics
import sys

import warpwave as ww
from warpwave.backends import get_device
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import GEMM
from warpwave.results.lookup import Lookup
from warpwave.verify import routines
from warpwave.verify.harness import Harness
from warpwave.verify.stability import stable_times

ROUNDS = 7
# OpenCL is timed by the host's clock, so a sample must outlast its jitter.
SAMPLE_US = 10_000


def speedup(problem, opencl, cuda):
    choice = Lookup(problem, opencl.target).choose(problem)
    ours = routines.own(Harness(problem, opencl), choice.variant)
    theirs = routines.vendor_baseline(Harness(problem, cuda), GEMM.vendor("torch"))
    if failure := ours.check().failure or theirs.check().failure:
        sys.exit(f"{problem}: {failure}")
    calls = max(1, int(SAMPLE_US / theirs.timer(1)()))
    timers = [routine.timer(calls) for routine in (ours, theirs)]
    times = stable_times(lambda: routines.round_robin(timers, ROUNDS), opencl.target)
    if times.disturbance:
        sys.exit(f"{problem}: unstable times, as {times.disturbance}")
    own_us, their_us = times.medians
    print(f"{problem!s:42} {own_us:9.1f} µs {their_us / own_us:5.2f}×  {choice.source}", flush=True)
    return their_us / own_us


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", help="a shape file, whose float32 rows are timed")
    options = parser.parse_args()
    cuda = get_device("cuda:0")
    same_gpu = [
        d for d in ww.devices() if (d.target.api, d.target.name) == ("opencl", cuda.target.name)
    ]
    if not same_gpu:
        sys.exit(f"no OpenCL runtime offers the {cuda.target.name}")
    problems = [row.problem for row in read_shapes(options.shapes, "gemm")]
    ratios = [speedup(p, same_gpu[0], cuda) for p in problems if p.dtype == "float32"]
    print(f"{cuda.target.name}: {statistics.geometric_mean(ratios):.3f}× cuBLAS (geometric mean)")


if __name__ == "__main__":
    main()
