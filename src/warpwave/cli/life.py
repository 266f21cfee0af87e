"""`warpwave life`."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from warpwave import api
from warpwave.backends import default_device, get_device
from warpwave.cli.common import JsonFlag, exit_on_error, print_json, progress, say
from warpwave.cli.outputs import replacing, require_writable
from warpwave.ops.common.stepping import MAX_STEPS
from warpwave.ops.life.problem import parse_counts
from warpwave.ops.life.world_file import MAX_TIME, read_world, write_world
from warpwave.tools.report.world import picture_format, save_picture

# Cells times steps between two looks at the progress and at Ctrl-C: about a second on a CPU.
_ROUND_UPDATES = 2**35


def life(
    source: Annotated[Path, typer.Argument(metavar="IN", help="The world to start from.")],
    result: Annotated[Path, typer.Argument(metavar="OUT", help="Replaced when done. May be IN.")],
    steps: Annotated[int, typer.Argument(metavar="STEPS", min=0, help="How many generations.")],
    device: Annotated[
        str | None, typer.Option(metavar="D", help="Where to run. Else the first GPU, else cpu.")
    ] = None,
    birth: Annotated[
        str, typer.Option(metavar="COUNTS", help="The neighbours with which a cell is born.")
    ] = "6",
    survive: Annotated[
        str, typer.Option(metavar="COUNTS", help="The neighbours with which a cell lives on.")
    ] = "5,6,7",
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the result, as in a.png or a.svg.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run 3-D Life on a world file."""
    with exit_on_error(f"Interrupted. {result} is as it was."):
        born, surviving = _counts("--birth", birth), _counts("--survive", survive)
        require_writable({"--picture": picture}, [source])
        require_writable({"OUT": result, "--picture": picture})
        image_format = picture_format(picture) if picture else ""
        where = default_device() if device is None else get_device(device)
        world, start = read_world(source)
        if start + steps > MAX_TIME:
            raise ValueError(f"{source} is at time {start}, and the format ends at {MAX_TIME}")
        # Each round takes the world to a GPU and back, so there they are long.
        affordable = _ROUND_UPDATES // max(world.size, 1) if where.target.is_cpu else MAX_STEPS
        per_round, began = min(max(affordable, 8), MAX_STEPS), time.perf_counter()
        with progress("Life", steps) as advance:
            for done in range(0, steps, per_round):
                count = min(per_round, steps - done)
                world = api.life(world, count, birth=born, survive=surviving, device=where)
                advance(count)
        seconds = time.perf_counter() - began
        with replacing(result) as file:
            write_world(file, world, start + steps)
    with exit_on_error():
        side, alive, now = len(world), int(np.count_nonzero(world)), start + steps
        summary = f"{alive:,} of {side}³ cells are alive at time {now:,}"
        if picture:
            with replacing(picture) as file:
                save_picture(file, image_format, world, summary)
        if as_json:
            facts = {"side": side, "time": now, "alive": alive}
            print_json(facts | {"steps": steps, "device": where.name, "seconds": seconds})
        else:
            say(f"{summary}. That took {seconds:.2f} s on {where}, compiling included.")


def _counts(option: str, text: str) -> list[int]:
    try:
        return parse_counts(text)
    except ValueError as error:
        raise ValueError(f"{option} {text!r}: {error}") from None
