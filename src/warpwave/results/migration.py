"""The migration of stored results from format 1, which warpwave 0.1.0 wrote, to format 2.

Format 2 has new names for variants and columns, keeps defaults out of a problem's key, and adds
the columns `untuned` and `disturbance`. Lookup keys are the same in both, except that those of
`correlate` and `stencil` no longer tell boundary modes apart.
"""

import dataclasses
import json
import re
import sqlite3
from collections.abc import Iterator

from warpwave.core import Problem
from warpwave.ops import get_op, parse_problem
from warpwave.ops.stencil.window import MODES
from warpwave.ops.stencil.window_op import WindowPolicy
from warpwave.results.result import Attempt, Result
from warpwave.results.rows import Row, problem_key

# The variants that were renamed, each as its family and parameters. Values and their order stay.
_RENAMED = {
    "wgmma_split m n split share ahead lead": (
        "wgmma_splitk m n split_k ctas_per_sm l2_prefetch pdl_trigger"
    ),
    "wgmma_persistent m n down across band share ahead lead": (
        "wgmma_persistent m n cluster_m cluster_n group_m ctas_per_sm l2_prefetch pdl_trigger"
    ),
    "mma_direct m n warps prefetch release": "mma_direct m n warps l2_prefetch pdl_trigger",
    "mma_double m n k split down across stages": "mma_double m n k split_k warps_m warps_n stages",
    "matrix_direct m n split waves": "matrix_direct m n split_k waves",
    "matrix_tiled m n split buffers direct": "matrix_tiled m n split_k stages direct_to_lds",
    "matrix_wide m n split k": "mfma_float m n split_k k",
    "pipelined m n k split rows columns vector buffers": (
        "pipelined m n k split_k thread_m thread_n vector stages"
    ),
    "shared rows": "shared thread_m",
    "dots m": "gemv m",
    "stream m": "gemv_dot m",
    "sweep m": "gemv_axpy m",
    "panels v k": "packed_a vectors k",
    "packed v across k": "packed vectors panels_n k",
    # conv2d
    "wgmma_implicit m n down across share": "wgmma_implicit m n cluster_m cluster_n ctas_per_sm",
    "plain": "naive",
    "core pixels v": "cpu pixels vectors",
    # scan
    "phases threads packets": "three_phase threads vectors",
    "single_pass threads packets ahead": "single_pass threads vectors l2_prefetch",
    "chain kib": "chained kib",
    # correlate and stencil
    "march across down rows levels depth planes": (
        "march threads_x threads_y rows time_steps prefetch planes"
    ),
    "direct across down planes": "direct threads_x threads_y planes",
    "core strip rows": "cpu strip rows",
    # life
    "core rows planes": "cpu rows planes",
}
_SELECT = (
    "SELECT op, kin, problem, device, variant, own_us, fingerprint, error, rival, attempts"
    " FROM results"
)
_SETTING = re.compile(r"([a-z]+)([0-9]+)")


def migrated_variant(name: str) -> str:
    """A name that did not change, or that format 1 never had, is returned as it is."""
    family, *settings = name.split("-")
    parsed = [match for setting in settings if (match := _SETTING.fullmatch(setting))]
    renamed = _RENAMED.get(" ".join([family, *(match[1] for match in parsed)]))
    if renamed is None or not len(settings) == len(parsed) == renamed.count(" "):
        return name
    family, *parameters = renamed.split()
    return "-".join([family, *(p + match[2] for p, match in zip(parameters, parsed, strict=True))])


def migrated_result(result: Result) -> Result:
    """With the new name of every variant in it."""

    def migrated(attempts: tuple[Attempt, ...]) -> tuple[Attempt, ...]:
        return tuple(dataclasses.replace(a, variant=migrated_variant(a.variant)) for a in attempts)

    return dataclasses.replace(
        result,
        variant=migrated_variant(result.variant),
        attempts=migrated(result.attempts),
        untuned=migrated(result.untuned),
    )


def migrated_rows(connection: sqlite3.Connection) -> list[Row]:
    """Every row of a store of format 1."""
    return [_migrated_row(Row(*cells)) for cells in connection.execute(_SELECT)]


def select_migrated(
    connection: sqlite3.Connection, problem: Problem, is_exact: bool
) -> Iterator[Row]:
    """The rows of a store of format 1 with the problem's lookup key, or of the problem alone."""
    # A key of format 1 starts with the sizes, which spares converting the rows of other sizes.
    sizes = {name: getattr(problem, name) for name in problem.size_names()}
    start = json.dumps({"op": problem.op, **sizes}).removesuffix("}") if is_exact else ""
    keys = _keys_of_format_1(problem)
    found = connection.execute(
        f"{_SELECT} WHERE op = ? AND kin IN ({', '.join('?' * len(keys))})"
        " AND instr(problem, ?) = 1",
        (problem.op, *keys, start),
    )
    rows, key = (_migrated_row(Row(*cells)) for cells in found), problem_key(problem)
    return (row for row in rows if not is_exact or row.problem == key)


def _keys_of_format_1(problem: Problem) -> list[str]:
    op = get_op(problem.op)
    key = op.lookup_key(problem)
    if isinstance(op, WindowPolicy):
        return [key.replace(op.key_mode, mode) for mode in MODES]
    return [key]


def _migrated_row(row: Row) -> Row:
    try:
        baseline, attempts = json.loads(row.baseline), json.loads(row.attempts)
        if baseline:
            baseline["strict_us"] = baseline.pop("yardstick_us", None)
        problem = parse_problem({**json.loads(row.problem)})
        return row._replace(
            lookup_key=get_op(problem.op).lookup_key(problem),
            problem=problem_key(problem),
            variant=migrated_variant(row.variant),
            baseline=json.dumps(baseline),
            attempts=json.dumps(
                [a | {"variant": migrated_variant(a["variant"])} for a in attempts]
            ),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return row  # a damaged row is carried over, so that it does not cost the user the others
