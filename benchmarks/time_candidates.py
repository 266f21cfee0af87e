"""Checks and times many kernels on random problems, for fit_cost_models.py.

    python benchmarks/time_candidates.py timings.jsonl --seed 1000 --draws 150 [KIND ...]

Several processes compile and build graphs at once, and take turns on the GPU. Each line of the
file is one problem. Use seeds from 1000 on, so that the sweep's own stay unseen.
"""

import argparse
import collections
import fcntl
import importlib
import itertools
import json
import multiprocessing.connection
import os
import random
import signal
from contextlib import contextmanager
from pathlib import Path

from held import hold
from sweep_problems import KINDS, draw

from warpwave.backends import get_device
from warpwave.ops import get_op
from warpwave.tools.bench.timing import report_baseline
from warpwave.verify import routines
from warpwave.verify.harness import Harness
from warpwave.verify.neighbours import has_neighbours, model_timer

BEST, OF_EACH_FAMILY, AT_RANDOM = 14, 3, 18
HOPELESS = 3  # times the best estimate
SAMPLE_US, MOST_CALLS, ROUNDS = 300, 18, 2
PROBLEM_US = 250_000  # of the GPU's time
HANG_SECONDS, MOST_CRASHES = 10, 30


def sampled(problem, target):
    """The default, the best estimates, and a spread of the others and of their neighbours."""
    op, rng = get_op(problem.op), random.Random(str(problem))
    ranked, by_family = op.candidates(problem, target), collections.defaultdict(list)
    limit = HOPELESS * op.estimate(ranked[0], problem, target)
    for variant in ranked:
        if op.estimate(variant, problem, target) <= limit:
            by_family[variant.family].append(variant)
    families = by_family.values()
    # Earlier ones are likelier, since an error matters only near the best.
    others = [own[int(len(own) * rng.random() ** 2)] for own in [*families] * AT_RANDOM]
    firsts = [own[at] for at in range(OF_EACH_FAMILY) for own in families if at < len(own)]
    mixed = itertools.chain(*zip(ranked[:BEST], others, strict=False))
    chosen = [op.default(problem, target), *firsts, *mixed, *others[BEST:AT_RANDOM]]
    return list(dict.fromkeys(chosen))


@contextmanager
def gpu_turn(path, device):
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        signal.alarm(HANG_SECONDS)  # which ends the process, and so frees the GPU
        yield file
        device.synchronize()
        signal.alarm(0)


def time_problem(problem, device, path):
    op, target = get_op(problem.op), device.target
    us = op.estimate(op.default(problem, target), problem, target)
    calls = max(1, min(round(SAMPLE_US / us), MOST_CALLS))
    variants = sampled(problem, target)[: max(int(PROBLEM_US / us / (ROUNDS + 1)), 3)]
    plans = [op.plan(variant, problem, op.operands(problem), target) for variant in variants]
    plans += filter(None, [op.reference_plan(problem, target)])
    device.compile_all(kernel for plan in plans for kernel in plan.kernels)
    with gpu_turn(path, device):
        harness = Harness(problem, device)
        timed = {"vendor": report_baseline(harness, routines.default_vendor(op, device))[0]}
        in_model = has_neighbours(harness)
    timed |= {variant.name: routines.own(harness, variant) for variant in variants}
    timers = {name: [routine.timer(calls)] for name, routine in timed.items()}
    for name, routine in timed.items() if in_model else ():
        timers[name].append(model_timer(routine, calls // 2))
    record = {"problem": problem.fields(), "arch": target.arch, "failures": {}}
    with gpu_turn(path, device) as file:
        for name, routine in itertools.islice(timed.items(), 1, None):
            Path(f"{path}.{os.getpid()}").write_text(f"{problem.op} {problem} {name}")
            if failure := routine.check().failure:
                record["failures"][name] = failure
        # Back to back and, where it applies, as in a model. A disturbance only adds time.
        record["us"] = {
            name: [round(min(timer() for _ in range(ROUNDS)), 3) for timer in own]
            for name, own in timers.items()
        }
        print(json.dumps(record), file=file)
    Path(f"{path}.{os.getpid()}").unlink()


def load_libraries(device):
    """This takes seconds, in which the GPU should be another process's."""
    torch = importlib.import_module("torch")
    for dtype in (torch.bfloat16, torch.float32):
        x = torch.ones(8, 8, 8, 8, device=device, dtype=dtype)
        torch.conv2d(x @ x, x)


def work(queue, device, path, is_held):
    if is_held:
        hold(get_device(device))
    load_libraries(device)
    for problem in iter(queue.get, None):
        time_problem(problem, get_device(device), path)


def run(problems, device, path, processes, is_held):
    """A kernel that crashes or hangs costs its process, and is named in a file beside `path`."""
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    for item in (*problems, *[None] * processes):
        queue.put(item)

    def started():
        process = context.Process(target=work, args=(queue, device, path, is_held), daemon=True)
        process.start()
        return process

    workers = {process.sentinel: process for process in (started() for _ in range(processes))}
    crashes = 0
    while workers:
        for sentinel in multiprocessing.connection.wait(workers):
            (ended := workers.pop(sentinel)).join()
            crashes += bool(ended.exitcode)
            if ended.exitcode and crashes <= MOST_CRASHES:
                process = started()
                workers[process.sentinel] = process


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timings", type=Path)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=150)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--processes", type=int, default=6)
    parser.add_argument("--held", action="store_true", help="to sm_86, as held.py does")
    options = parser.parse_intermixed_args()
    drawn = (draw(kind, options.seed, options.draws) for kind in options.kinds or KINDS)
    problems = itertools.chain(*zip(*drawn, strict=True))
    run(problems, options.device, options.timings, options.processes, options.held)


if __name__ == "__main__":
    main()
