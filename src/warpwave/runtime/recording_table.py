"""The CSV file of a recording. Whatever fails, it has one header and only whole rows."""

import contextlib
import csv
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from warpwave.core.problem import Value
from warpwave.ops import LINEAR, all_ops

Row = Mapping[str, Value]
# Names the library of a call's arrays. It also tells a recorded row from one that was typed.
LIBRARY_COLUMN = "recorded_from"


class Table:
    """Several may share a file, if they take turns."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_checked = path, False
        self._aside = path.with_name(f"{path.name}.earlier")

    @property
    def is_special(self) -> bool:
        """A device or a pipe, which no file may take the place of."""
        return self._path.exists() and not (self._path.is_file() or self._path.is_dir())

    def require_writable(self) -> None:
        if not self.is_special:
            self._path.open("ab").close()

    def add(self, row: Row) -> bool:
        """Returns whether it had to set aside a file of another kind, which the row cannot join."""
        if self._is_checked:
            with self._path.open("a+b") as file:
                file.seek(0)
                columns = file.readline().decode(errors="replace").rstrip().split(",")
            if row.keys() <= set(columns):
                with self._path.open("ab", buffering=0) as file:
                    append_whole(file, _csv([_cells(row, columns)]))
                return False
        earlier = self._read()
        with self._replaced_by([*(earlier or ()), row]):
            if earlier is None:
                self._path.replace(self._aside)
        self._is_checked = True
        return earlier is None

    def replace(self, rows: Sequence[Row], with_set_aside: bool = False) -> None:
        with self._replaced_by(rows):
            pass
        if with_set_aside:
            self._aside.unlink(missing_ok=True)

    def drop_repeats(self) -> None:
        if rows := self._read():
            self.replace(rows)

    def _read(self) -> list[Row] | None:
        """None unless it is a recording, or a plain list of problems of `linear`."""
        try:
            with self._path.open(newline="", encoding="utf-8-sig") as file:
                lines = filter(None, csv.reader(file))
                header = next(lines, ["op"])
                ops = all_ops() if "op" in header else [LINEAR]
                fields = {name for op in ops for name in op.typical.fields()}
                if not set(header) <= {*fields, LIBRARY_COLUMN}:
                    return None
                return [{"op": "linear"} | dict(zip(header, one, strict=True)) for one in lines]
        except FileNotFoundError:
            return []
        except (ValueError, csv.Error):
            return None

    @contextlib.contextmanager
    def _replaced_by(self, rows: Sequence[Row]) -> Iterator[None]:
        """The block runs when the new file is safe on disk, just before it takes its place."""
        columns = list(dict.fromkeys(name for row in rows for name in row))
        draft = self._path.with_name(f".{self._path.name}.draft")
        try:
            with draft.open("wb") as file:
                file.write(_csv([columns, *dict.fromkeys(_cells(row, columns) for row in rows)]))
                file.flush()
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):  # it may be gone, or on a disk without modes
                shutil.copymode(self._path, draft)
            yield
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)


def append_whole(file: BinaryIO, data: bytes) -> None:
    """To an unbuffered file: all of it, or none."""
    size = file.seek(0, os.SEEK_END)
    try:
        while data:
            data = data[file.write(data) :]
    except BaseException:
        file.truncate(size)
        raise


def _cells(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple("" if row.get(name) is None else str(row[name]) for name in columns)


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()
