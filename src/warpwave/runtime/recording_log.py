"""What the processes that record to one file tell each other, in a hidden file beside it.

It lists their blocks and rows, one JSON line each. Its first byte is locked by whoever writes, and
its second by every process with an open block. The last one to leave deletes it.
"""

import contextlib
import errno
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from warpwave.runtime.recording_table import append_whole

_WRITING, _PRESENT = 0, 1
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Log:
    """Locks of `lockf` reach across NFS, and a forked child does not inherit them."""

    def __init__(self, table: Path) -> None:
        self.blocks: set[str] = set()  # those that this process has open
        self._path = table.with_name(f".{table.name}.recording")
        self._file: BinaryIO | None = None
        self._lines: dict[bytes, None] = {}
        self._bytes_read = 0

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The other methods need it."""
        try:
            self._acquire()
            try:
                self._catch_up()
                yield
            finally:
                if self.is_deserted():
                    self._path.unlink(missing_ok=True)
        finally:
            if self._file:
                self._lock(fcntl.LOCK_UN, _WRITING)

    def begin(self, block: str) -> bool:
        """Returns whether it is the first."""
        is_first = not self._lines
        self._lock(fcntl.LOCK_SH, _PRESENT)
        self.blocks.add(block)
        self.add("begin", block)
        return is_first

    def add(self, kind: str, value: object = None) -> None:
        assert self._file
        append_whole(self._file, _line(kind, value))
        self._catch_up()

    def has(self, kind: str, value: object = None) -> bool:
        return _line(kind, value) in self._lines

    def values(self, kind: str) -> list[Any]:
        start = f"{kind}:".encode()
        return [json.loads(line[len(start) :]) for line in self._lines if line.startswith(start)]

    def is_deserted(self) -> bool:
        """Whether no process has an open block."""
        if self.blocks:
            return False
        try:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, _PRESENT)
        except (BlockingIOError, PermissionError):
            return False
        finally:
            self._lock(fcntl.LOCK_UN, _PRESENT)
        return True

    def close(self) -> None:
        file, self._file, self._lines, self._bytes_read = self._file, None, {}, 0
        if file:
            with contextlib.suppress(OSError):  # on NFS it repeats the failure of a write
                file.close()

    def _acquire(self) -> None:
        while True:
            self._file = self._file or self._path.open("a+b", buffering=0)
            self._lock(fcntl.LOCK_EX, _WRITING)
            with contextlib.suppress(FileNotFoundError):  # deleted while we waited
                if os.path.samestat(ours := os.fstat(self._file.fileno()), self._path.stat()):
                    if self.blocks:
                        self._lock(fcntl.LOCK_SH, _PRESENT)
                    if not (ours.st_size and self.is_deserted()):
                        return
                    self._path.unlink()  # that of a run which was killed
            self.close()

    def _catch_up(self) -> None:
        assert self._file
        self._file.seek(self._bytes_read)
        lines = self._file.read().splitlines(keepends=True)
        self._lines |= dict.fromkeys(lines)
        self._bytes_read += sum(map(len, lines))

    def _lock(self, how: int, byte: int) -> None:
        assert self._file
        try:
            fcntl.lockf(self._file, how, 1, byte)
        except OSError as error:
            if error.errno not in _NO_LOCKS:  # one process alone can do without
                raise


def _line(kind: str, value: object) -> bytes:
    return f"{kind}:{json.dumps(value, separators=(',', ':'))}\n".encode()
