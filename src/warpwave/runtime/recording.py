"""Notes the problems that a program runs, for `warpwave tune`."""

import contextlib
import csv
import os
from collections.abc import Iterator
from pathlib import Path

from warpwave.model import Problem
from warpwave.runtime import dispatch


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes each distinct problem that runs inside the block to a shape file."""
    seen: dict[Problem, None] = {}
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        observe = seen.setdefault
        dispatch.observers.append(observe)
        dispatch.forget()  # a warm call tells nobody
        try:
            yield
        finally:
            dispatch.observers.remove(observe)
            rows = [problem.fields() for problem in seen]
            writer = csv.DictWriter(file, list(dict.fromkeys(n for row in rows for n in row)))
            writer.writeheader()
            writer.writerows(rows)
