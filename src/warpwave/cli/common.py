"""What the commands share: printing, progress, `--problem`, and how errors end a command."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from warpwave.core import Problem
from warpwave.errors import Error
from warpwave.formats.shapes.quantized import as_called
from warpwave.formats.shapes.quantized_names import in_cell
from warpwave.ops import LINEAR, QUANTIZED_LINEAR, AnyOp, get_op

SOME_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
MAX_PRINTED_ROWS = 1000

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
HtmlOption = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write a report that works offline.")
]


def console(stderr: bool = False, width: int | None = None) -> Console:
    """One that finds no markup in what it prints."""
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """With control characters spelled out, so that a file's text cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "", style: str | None = None) -> None:
    """To stdout. Never call it under `--json`."""
    console().print(printable(text), style=style, soft_wrap=True)


def note(text: str, style: str | None = None) -> None:
    """To stderr."""
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


def print_json(document: object) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    print(json.dumps(_finite(document), allow_nan=False))


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def progress(description: str, total: int) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal. Yields the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda count=1: None
        return
    with Progress(
        *(TextColumn(description, markup=False), BarColumn(), MofNCompleteColumn()),
        *(TimeElapsedColumn(), TimeRemainingColumn()),
        console=console(stderr=True),
        transient=True,
        refresh_per_second=2,  # drawing takes the CPU from a timing on `cpu`
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda count=1: bar.advance(task, count)


def op_with_problem(name: str, text: str | None) -> AnyOp:
    """A command's operation. `linear` takes quantised problems too, as `ww.linear` does."""
    op, pairs = get_op(name), [pair.partition("=") for pair in (text or "").lower().split(",")]
    given = {word.strip() for field, _, value in pairs for word in (field, value)}
    signs = {QUANTIZED_LINEAR.name, *QUANTIZED_LINEAR.typical.fields()} - {*LINEAR.typical.fields()}
    return QUANTIZED_LINEAR if op is LINEAR and given & signs else op


def parse_problem_option(op: AnyOp, text: str | None) -> Problem:
    """`--problem M=16,N=4096,K=4096`. Without the option, the operation's typical problem."""
    typical: Problem = op.typical
    if text is None:
        return typical
    names = {name.casefold(): name for name in typical.fields()}
    fields: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        given, equals, value = (part.strip() for part in pair.partition("="))
        name = names.get(given.casefold(), given)
        if not equals:
            raise ValueError(f"--problem: {pair!r} is not NAME=VALUE, as in {typical}")
        if name in fields:
            raise ValueError(f"--problem: {name} is given twice")
        fields[name] = value
    if fields.get("op", op.name).casefold() not in (op.name, typical.op):
        raise ValueError(f"--problem: op={fields['op']!r}, but the command names {op.name}")
    try:
        problem = as_called(typical.parse(fields))
        op.require_supported(problem)
    except ValueError as error:
        is_quantized = op is LINEAR and in_cell(fields.get("dtype", ""))
        hint = ". Give quantised operands as weight_format and x_format" if is_quantized else ""
        raise ValueError(f"--problem: {error}{hint}") from None
    return problem


@contextlib.contextmanager
def exit_on_error(on_interrupt: str = "Interrupted.") -> Iterator[None]:
    """Ends the command with one message: status 2 for bad input, 130 for Ctrl-C."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has left, as `head` does, and Typer ends quietly
    except (Error, ValueError, OSError) as error:
        note(f"error: {error}", style="red")
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        note(on_interrupt)
        raise typer.Exit(INTERRUPTED) from None
