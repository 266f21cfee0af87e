"""A result as a row of the store, in the current format."""

import contextlib
import dataclasses
import json
from typing import Any, NamedTuple

from warpwave.core import Problem
from warpwave.ops import get_op, parse_problem
from warpwave.results.result import Attempt, BaselineTiming, Result

SCHEMA = """CREATE TABLE results (
    op TEXT NOT NULL, lookup_key TEXT NOT NULL, problem TEXT NOT NULL, device TEXT NOT NULL,
    variant TEXT NOT NULL, own_us REAL NOT NULL, fingerprint TEXT NOT NULL, error REAL,
    baseline TEXT NOT NULL, attempts TEXT NOT NULL, untuned TEXT NOT NULL, disturbance TEXT,
    PRIMARY KEY (op, lookup_key, problem, device))"""


class Row(NamedTuple):
    """The columns of `SCHEMA`. SQLite keeps a value of any type in any column."""

    op: Any
    lookup_key: Any
    problem: Any
    device: Any
    variant: Any
    own_us: Any
    fingerprint: Any
    error: Any
    baseline: Any
    attempts: Any
    untuned: Any = "[]"
    disturbance: Any = None


def problem_key(problem: Problem) -> str:
    """Only the fields that differ from their defaults, so that a new field changes no key."""
    defaults = {field.name: field.default for field in dataclasses.fields(problem)}
    kept = {n: value for n in defaults if (value := getattr(problem, n)) != defaults[n]}
    # A blank default follows from the other fields, as that of `out_dtype` does from `dtype`.
    for derived in [name for name in kept if defaults[name] == ""]:
        others = {name: value for name, value in kept.items() if name != derived}
        with contextlib.suppress(ValueError):  # the other fields rule its default out
            kept = others if type(problem)(**others) == problem else kept
    return json.dumps(kept, sort_keys=True)


def row_of(result: Result) -> Row:
    problem = result.problem
    return Row(
        op=problem.op,
        lookup_key=get_op(problem.op).lookup_key(problem),
        problem=problem_key(problem),
        device=result.device,
        variant=result.variant,
        own_us=result.own_us,
        fingerprint=result.fingerprint,
        error=result.error,
        baseline=json.dumps(result.baseline, default=dataclasses.asdict),
        attempts=json.dumps(result.attempts, default=dataclasses.asdict),
        untuned=json.dumps(result.untuned, default=dataclasses.asdict),
        disturbance=result.disturbance,
    )


def result_of(row: Row) -> Result:
    """Raises ValueError or TypeError for a damaged row."""
    baseline = json.loads(row.baseline)
    return Result(
        device=str(row.device),
        problem=parse_problem({**json.loads(row.problem), "op": row.op}),
        variant=str(row.variant),
        own_us=float(row.own_us),
        fingerprint=str(row.fingerprint),
        error=None if row.error is None else float(row.error),
        baseline=BaselineTiming(**baseline) if baseline else None,
        attempts=tuple(Attempt(**fields) for fields in json.loads(row.attempts)),
        untuned=tuple(Attempt(**fields) for fields in json.loads(row.untuned)),
        disturbance=None if row.disturbance is None else str(row.disturbance),
    )
