"""Random problems that no table holds, each with the kernel that a call gets, beside the vendor.

python benchmarks/sweep.py [--seed N] [KIND ...]
"""

import argparse
import statistics
import sys

from sweep_problems import SWEEP, draw

from warpwave.backends import get_device
from warpwave.formats.shapes.row import ShapeRow
from warpwave.ops import get_op
from warpwave.tools.bench.run import benchmark
from warpwave.tools.bench.summary import summarize

RATIOS = {"speedup": "back to back", "speedup_no_overlap": "PDL off"}
RATIOS |= {"speedup_interleaved": "interleaved"}


def timed(kind, seed, device):
    """Prints each row, and returns their records."""
    shapes = [ShapeRow(problem) for problem in draw(kind, seed)]
    op = get_op(shapes[0].problem.op)
    rows = list(benchmark(op, shapes, device))
    records = summarize(op, rows, device)["rows"]
    for row, record in zip(rows, records, strict=True):
        if reason := row.reason or record["disturbance"]:
            sys.exit(f"{row.problem}: {reason}")
        print(f"{record['speedup']:6.2f}× {record['own_us']:9.1f} µs  {row.problem}  {row.variant}")
        record["problem"] = str(row.problem)
    return records


def summary(records):
    parts = []
    for name, label in RATIOS.items():
        if all(ratios := [record[name] for record in records]):
            parts.append(f"{label} {statistics.geometric_mean(ratios):.3f} / {min(ratios):.3f}")
    behind = sum(record["speedup"] < 0.95 for record in records)
    return f"{', '.join(parts)}; {behind} of {len(records)} under 0.95×"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(SWEEP))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(SWEEP):
        parser.error(f"no kind {unknown.pop()!r}: expected some of {', '.join(SWEEP)}")
    device = get_device(options.device)
    results = {kind: timed(kind, options.seed, device) for kind in options.kinds or SWEEP}
    print(f"\n{device.target.name}, seed {options.seed}: geometric mean / worst row")
    for kind, records in results.items():
        print(f"{kind:15} {summary(records)}")


if __name__ == "__main__":
    main()
