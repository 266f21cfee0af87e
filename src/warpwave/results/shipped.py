"""The tuned tables that come with the package: the CSV files in `data`."""

import csv
import functools
import os
from collections import defaultdict
from pathlib import Path

from warpwave.core import Problem, Target
from warpwave.ops import get_op, parse_problem
from warpwave.results.result import Winner

# After the problem's fields. A row only names a kernel, whose source is that of the package.
COLUMNS = ("hardware", "variant")
_FOLDER = Path(__file__).with_name("data")


def shipped_by_key(problem: Problem, target: Target) -> list[Winner]:
    """The winners with this problem's lookup key, on any device of the target's kind."""
    if os.environ.get("WARPWAVE_SHIPPED") == "0":
        return []
    return _tables(target.kind).get((problem.op, get_op(problem.op).lookup_key(problem)), [])


@functools.cache
def _tables(kind: str) -> dict[tuple[str, str], list[Winner]]:
    by_key = defaultdict(list)
    for path in sorted(_FOLDER.glob("*.csv")):
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            hardware, variant = (row[name] for name in COLUMNS)
            if hardware.startswith(kind + "/"):
                op = get_op(row["op"])
                names = ["op", *op.typical.field_names()]
                problem = parse_problem({name: row.get(name) for name in names})
                by_key[op.name, op.lookup_key(problem)].append(Winner(hardware, problem, variant))
    return by_key
