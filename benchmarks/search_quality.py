"""How far the tuner's stored winners are from an exhaustive search, on a sample of rows.

    warpwave tune benchmarks/llm_shapes.csv
    python benchmarks/search_quality.py benchmarks/llm_shapes.csv --rows 30

Every candidate gets a short timing, between the same neighbours as in the tuner. The best few are
checked and timed round-robin, and the best of those is then timed again beside the stored winner.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Sequence
from typing import Any

from warpwave.backends import Device, default_device, get_device
from warpwave.core import Problem, Variant
from warpwave.errors import Error
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import get_op
from warpwave.results.lookup import current_result
from warpwave.tuning.config import config_for
from warpwave.verify.harness import Harness
from warpwave.verify.neighbours import model_timer
from warpwave.verify.routines import median_times, own

FINALISTS = 6
ROUNDS = 7


def candidates(problem: Problem, device: Device, prune_ratio: float) -> list[Variant[Any]]:
    op = get_op(problem.op)
    ranked = op.candidates(problem, device.target)
    limit = prune_ratio * op.estimate(ranked[0], problem, device.target)
    return [variant for variant in ranked if op.estimate(variant, problem, device.target) <= limit]


def compile_ahead(by_problem: dict[Problem, list[Variant[Any]]], device: Device) -> None:
    kernels = []
    for problem, variants in by_problem.items():
        op = get_op(problem.op)
        tensors = op.operands(problem)
        for variant in variants:
            kernels += op.plan(variant, problem, tensors, device.target).kernels
    device.compile_all(kernels)


def exhaustive_best(
    harness: Harness, variants: Sequence[Variant[Any]], stored_us: float
) -> Variant[Any]:
    config = config_for(harness.device.target)
    calls = max(1, min(int(config.short_us / stored_us), config.short_calls))
    times = {}
    for variant in variants:
        try:
            timer = model_timer(own(harness, variant), calls)
            times[variant] = timer()
            if times[variant] < 2 * min(times.values()):
                times[variant] = min(times[variant], timer())
        except Error as error:
            print(f"{harness.problem}: {variant.name} cannot run: {error}", file=sys.stderr)
    finalists = []
    for variant in sorted(times, key=times.__getitem__):
        if len(finalists) < FINALISTS and not own(harness, variant).check().failure:
            finalists.append(variant)
    medians = long_times(harness, finalists, stored_us)
    return finalists[medians.index(min(medians))]


def long_times(harness: Harness, variants: Sequence[Variant[Any]], stored_us: float) -> list[float]:
    config = config_for(harness.device.target)
    calls = max(1, min(int(config.long_us / stored_us), max(config.long_calls, harness.copies)))
    return median_times([model_timer(own(harness, variant), calls) for variant in variants], ROUNDS)


def gap(problem: Problem, device: Device, variants: Sequence[Variant[Any]]) -> float:
    """The stored winner's time over that of the best candidate."""
    result = current_result(problem, device.target)
    harness = Harness(problem, device)
    stored = harness.op.variant(result.variant, problem, device.target)
    best = exhaustive_best(harness, variants, result.own_us)
    stored_us, best_us = long_times(harness, [stored, best], result.own_us)
    ratio = 1.0 if best == stored else stored_us / best_us
    print(
        f"{problem!s:24} {ratio:6.3f}  stored {stored.name} {stored_us:.2f} µs,"
        f" best of {len(variants)} {best.name} {best_us:.2f} µs",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", help="a shape file that has been tuned on this device")
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument(
        "--prune-ratio",
        type=float,
        default=20,
        help="skip candidates estimated this many times slower than the best; inf for none",
    )
    options = parser.parse_args()
    device = get_device(options.device) if options.device else default_device()
    problems = [row.problem for row in read_shapes(options.shapes) if not row.refusal]
    tuned = [problem for problem in problems if current_result(problem, device.target)]
    if not tuned:
        sys.exit(f"no row of {options.shapes} is tuned on {device}: run warpwave tune first")
    sample = random.Random(options.seed).sample(tuned, min(options.rows, len(tuned)))
    by_problem = {problem: candidates(problem, device, options.prune_ratio) for problem in sample}
    compile_ahead(by_problem, device)
    ratios = [gap(problem, device, variants) for problem, variants in by_problem.items()]
    # The climb can find a variant that is no candidate. Such a row must not hide another's loss.
    behind = statistics.geometric_mean(max(ratio, 1) for ratio in ratios)
    print(
        f"{device.target.name}, {len(sample)} of {len(tuned)} tuned rows:"
        f" gap {behind - 1:.2%} (geometric mean), worst row {max(ratios) - 1:+.1%};"
        f" {statistics.geometric_mean(ratios) - 1:+.2%} counting the rows where the tuner is ahead"
    )


if __name__ == "__main__":
    main()
