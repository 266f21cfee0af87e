"""Notes the problems that a program runs, for `warpwave tune`."""

import contextlib
import csv
import os
import threading
from collections.abc import Iterator
from typing import TextIO

from warpwave.model import Problem
from warpwave.model.arguments import as_path
from warpwave.runtime import dispatch


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes each distinct problem that runs inside the block, on any thread, to a shape file."""
    with as_path(path).open("w", newline="", encoding="utf-8") as file:
        recording = _Recording(file)
        dispatch.observers.append(recording.note)
        dispatch.forget()  # a warm call tells nobody
        try:
            yield
        finally:
            dispatch.observers.remove(recording.note)


class _Recording:
    """Writes each row as it comes, since a server usually ends by being killed."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._problems: dict[Problem, None] = {}
        self._columns: list[str] = []
        self._lock = threading.Lock()

    def note(self, problem: Problem) -> None:
        with self._lock:
            if problem in self._problems or self._file.closed:
                return
            self._problems[problem] = None
            writer, unwritten = csv.DictWriter(self._file, self._columns), [problem]
            if new_columns := [name for name in problem.fields() if name not in self._columns]:
                # The wider table covers every byte of the one before.
                self._columns += new_columns
                self._file.seek(0)
                writer.writeheader()
                unwritten = list(self._problems)
            writer.writerows(one.fields() for one in unwritten)
            self._file.flush()
