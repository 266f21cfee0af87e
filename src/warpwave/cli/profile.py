"""`warpwave profile`."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from warpwave.backends import get_device
from warpwave.cli.choice import (
    OpArgument,
    ProblemOption,
    VariantOption,
    choose_variant,
    problem_with_launches,
)
from warpwave.cli.common import JsonFlag, exit_on_error, op_with_problem, print_json, say
from warpwave.cli.outputs import replacing, require_writable
from warpwave.tools.bench import nsight
from warpwave.tools.bench.counters import STALL_MEANINGS, LaunchFigures, figures_of
from warpwave.tools.report.rows import format_us


def profile(
    op: OpArgument,
    problem: ProblemOption = None,
    variant: VariantOption = None,
    device: Annotated[str, typer.Option(metavar="D", help="An NVIDIA GPU.")] = "cuda:0",
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="The full report. Else OP.ncu-rep."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run one variant under Nsight Compute, with the clocks left alone, and say what limits it."""
    with exit_on_error():
        operation = op_with_problem(op, problem)
        posed = problem_with_launches(operation, problem)
        if not device.startswith("cuda"):
            raise ValueError(f"--device {device}: Nsight Compute profiles only cuda:N")
        kept = out or Path(f"{operation.name}.ncu-rep")
        require_writable({"--out": kept})
        ncu, gpu = nsight.find_ncu(), get_device(device)
        chosen = choose_variant(operation, posed, gpu.target, variant)
        plan = operation.plan(chosen, posed, operation.operands(posed), gpu.target)
        with tempfile.TemporaryDirectory() as folder:
            report = nsight.collect(ncu, posed, chosen.name, gpu.name, Path(folder))
            launches = [figures_of(row) for row in nsight.read_report(ncu, report)]
            with report.open("rb") as made, replacing(kept) as file:
                shutil.copyfileobj(made, file)
        if as_json:
            print_json(
                {"device": gpu.name, "hardware": gpu.target.key, "problem": posed.fields()}
                | {"variant": chosen.name, "report": str(kept), "planned": len(plan.launches)}
                | {"launches": list(map(dataclasses.asdict, launches))}
            )
            return
        say(f"{operation.name} {posed}: {chosen.name}, on {gpu} ({gpu.target.name})")
        for number, launch in enumerate(launches, 1):
            say(f"\nLaunch {number} of {len(plan.launches)}: {launch.kernel}", style="bold")
            for label, text in _lines(launch):
                say(f"  {label:<16}{text}")
        say("\nEach launch ran alone and with empty caches, so `bench` may time it shorter.")
        say(f"Full report: {kept}")


def _lines(one: LaunchFigures) -> Iterator[tuple[str, str]]:
    yield "time", f"{format_us(one.us) or '?'} µs"
    shape = f"{_count(one.blocks)} blocks of {_count(one.threads)} threads"
    yield (
        "launch",
        f"{shape}, {_count(one.registers)} registers, {_count(one.shared_bytes)} B shared",
    )
    parts = ", ".join(f"{name} {_percent(share)}" for name, share in one.memory_parts.items())
    rate = f"{_count(one.dram_gb_per_s)} GB/s to and from DRAM"
    yield "memory", f"{_percent(one.memory_percent)} of the peak ({parts}), {rate}"
    tensor = f"tensor cores {_percent(one.tensor_percent)}"
    yield "compute", f"{_percent(one.compute_percent)} of the peak ({tensor})"
    allowed = f"{_percent(one.allowed_occupancy_percent)} allowed by {one.occupancy_limit or '?'}"
    yield "occupancy", f"{_percent(one.occupancy_percent)} reached, {allowed}"
    wavefronts = f"{_count(one.shared_wavefronts)} shared-memory wavefronts"
    yield "bank conflicts", f"{_count(one.bank_conflicts)} in {wavefronts}"
    for at, (reason, share) in enumerate(one.stalls.items()):
        meaning = f": {STALL_MEANINGS[reason]}" if reason in STALL_MEANINGS else ""
        yield "stalls" * (at == 0), f"{_percent(share)} {reason}{meaning}"
    yield "bound by", f"{one.bound or '?'}: {one.bound_detail}"


def _count(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}"


def _percent(value: float | None) -> str:
    return _count(value) + "%"
