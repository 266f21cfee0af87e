"""A toy operation, `out = 2 * x`, with a sound family and one that fails in every known way.

The tuner's workers import this module to learn of it.
"""

import importlib
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from warpwave.core import (
    Input,
    Int32,
    Kernel,
    Launch,
    Op,
    Plan,
    Pointer,
    Problem,
    Signature,
    Tensor,
    Tolerance,
    Variant,
    Vendor,
    ceil_div,
    choice,
)
from warpwave.core.problem import field, parse_size
from warpwave.core.signature import dense_like
from warpwave.ops import register
from warpwave.tuning.run import tune_problems

SOURCE = Path(__file__).with_suffix(".cl")
THREADS = 32
# By the number that the kernel's FAULT macro takes.
FAULTS = ("none", "hang", "crash", "syntax", "wrong", "silent", "scribble", "overrun")


@dataclass(frozen=True)
class DoublingProblem(Problem):
    op: ClassVar[str] = "doubling"

    count: int = field(parse_size)
    # Faulty kernels are candidates only for rows that name them, as in "hang+crash".
    faults: str = field(str, "")


def _plan(problem, fault="none", idle=0):
    kernel = Kernel.of(SOURCE, "doubling", THREADS=THREADS, FAULT=FAULTS.index(fault))
    arguments = (Pointer("x"), Pointer("out"), Int32(problem.count), Int32(idle))
    return Plan((Launch(kernel, ceil_div(problem.count, THREADS), THREADS, arguments),))


@dataclass(frozen=True)
class Sound(Variant):
    family: ClassVar[str] = "sound"

    idle: int = choice(0, 1)

    def fits(self, problem, target):
        return "only" not in problem.faults

    def estimate(self, problem, target):
        return 2.0 + self.idle

    def plan(self, problem, tensors, target):
        print("what a kernel family prints")
        return _plan(problem, idle=self.idle)


@dataclass(frozen=True)
class Faulty(Variant):
    family: ClassVar[str] = "faulty"

    fault: int = choice(*range(1, len(FAULTS)))

    def fits(self, problem, target):
        return FAULTS[self.fault] in problem.faults.split("+")

    def estimate(self, problem, target):
        return 2.5 if FAULTS[self.fault] == "silent" else 1.0  # after a sound one has written

    def plan(self, problem, tensors, target):
        return _plan(problem, FAULTS[self.fault])


class NumPyDoubling(Vendor):
    library = "numpy"

    def label(self, target):
        return "NumPy"

    def run(self, problem, arrays):
        if path := os.environ.get("TOY_THREADS_FILE"):
            pools = importlib.import_module("threadpoolctl").threadpool_info()
            with Path(path).open("a") as file:
                print(*(p["num_threads"] for p in pools if p["user_api"] == "blas"), file=file)
        if "vendor_raises" in problem.faults:
            raise RuntimeError("the library gave up")
        if "vendor_dies" in problem.faults:
            os.abort()
        np.multiply(arrays["x"], 3 if "vendor_wrong" in problem.faults else 2, out=arrays["out"])


class Doubling(Op):
    name = "doubling"
    signature = Signature(Input("x"), shape=dense_like("x"))
    typical = DoublingProblem(1000)
    families = (Faulty, Sound)
    vendors = (NumPyDoubling(),)

    def describe(self, tensors, options):
        return DoublingProblem(tensors["x"].size)

    def operands(self, problem):
        return dict.fromkeys(("x", "out"), Tensor.dense((problem.count,), "float32"))

    def reference(self, problem, inputs):
        if "reference_dies" in problem.faults:
            os.abort()
        return 2 * inputs["x"].astype(np.float64)

    def tolerance(self, problem):
        return Tolerance(1e-7, 1e-9)

    def flops(self, problem):
        return problem.count


def faulty(fault):
    return Faulty(FAULTS.index(fault)).name


def tune_in_this_process():
    """For the tests that need a coordinator of their own. Rows are arguments, as in "64:hang"."""
    register(Doubling())
    rows = (argument.partition(":") for argument in sys.argv[1:])
    problems = [DoublingProblem(int(count), faults) for count, _, faults in rows]
    for outcome in tune_problems(problems, devices=["cpu"]):
        sys.stderr.write(json.dumps([outcome.problem.count, outcome.status]) + "\n")
