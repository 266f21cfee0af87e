"""`OP`, `--problem` and `--variant`, for the commands that look at one variant."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from warpwave.cli.common import parse_problem_option
from warpwave.core import Problem, Target, Variant
from warpwave.ops import AnyOp
from warpwave.results.lookup import Lookup

OpArgument = Annotated[str, typer.Argument(metavar="OP", help="The operation, such as gemm.")]
ProblemOption = Annotated[
    str | None, typer.Option(metavar="FIELDS", help="The problem, such as M=64,N=64,K=64.")
]
VariantOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="This kernel, not a call's own choice.")
]


def problem_with_launches(op: AnyOp, fields: str | None) -> Problem:
    problem = parse_problem_option(op, fields)
    if problem.is_empty:
        raise ValueError(f"{problem}: an empty problem launches nothing")
    return problem


def choose_variant(op: AnyOp, problem: Problem, target: Target, name: str | None) -> Variant[Any]:
    if name is None or name == "own":
        return Lookup(problem, target).choose(problem).variant
    if variant := op.variant(name, problem, target):
        return variant
    raise ValueError(f"variant={name!r} cannot run {problem} on {target.arch}")


def common_variant(op: AnyOp, problem: Problem, targets: Sequence[Target]) -> str:
    """One that every target runs, their own choices first. "own" if there is none."""
    own = [choose_variant(op, problem, target, None) for target in targets]
    names = (variant.name for variant in [*own, *op.candidates(problem, targets[0])])
    return next((n for n in names if all(op.variant(n, problem, t) for t in targets)), "own")
