"""`warpwave source`."""

from typing import Annotated

import typer

from warpwave.backends import get_device
from warpwave.cli.choice import OpArgument, ProblemOption, VariantOption, choose_variant
from warpwave.cli.common import exit_on_error, op_with_problem, parse_problem_option
from warpwave.compile.export import exported_source
from warpwave.core import Target
from warpwave.core.target import TYPICAL_TARGETS


def source(
    op: OpArgument,
    language: Annotated[str, typer.Option(metavar="cuda|hip|opencl", help="What to write.")],
    problem: ProblemOption = None,
    variant: VariantOption = None,
    target: Annotated[
        str | None, typer.Option(metavar="ARCH", help="Such as sm_80, gfx942, gpu or cpu-8.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="For this device, with its tuned results.")
    ] = None,
) -> None:
    """Print one self-contained source file for a problem, headed by how to launch it."""
    with exit_on_error():
        operation = op_with_problem(op, problem)
        posed, hardware = (
            parse_problem_option(operation, problem),
            _target(language, target, device),
        )
        chosen = choose_variant(operation, posed, hardware, variant)
        tensors = operation.operands(posed)
        plan = operation.plan(chosen, posed, tensors, hardware)
        title = f"warpwave {posed.op} {posed}: {chosen.name}, in {language} for {hardware.arch}"
        numbers = operation.sample_numbers(posed)
        print(exported_source(title, plan, tensors, numbers, hardware), end="")


def _target(language: str, arch: str | None, device: str | None) -> Target:
    known = {one.arch: one for one in TYPICAL_TARGETS if one.api == language}
    if not known:
        raise ValueError(f"--language {language!r}: expected cuda, hip or opencl")
    if device is not None:
        if arch is not None:
            raise ValueError("--target and --device both name the hardware: give one of them")
        if (own := get_device(device).target).api != language:
            raise ValueError(f"--device {device} runs {own.api}, not {language}")
        return own
    if arch is not None and arch not in known:
        raise ValueError(f"--target {arch!r}: expected one of {', '.join(known)} for {language}")
    return known[arch or next(iter(known))]
