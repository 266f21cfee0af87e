"""Notes the problems that a program runs, for `warpwave tune`.

Each row joins the file at once, since a server usually ends by being killed. The rows of an earlier
run stay in front of them, and go only when every block that shares the file has ended well.
"""

import contextlib
import errno
import os
import threading
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

from warpwave.core import Problem
from warpwave.core.arguments import as_path
from warpwave.runtime import dispatch, recording_peers
from warpwave.runtime.recording_log import Log
from warpwave.runtime.recording_table import LIBRARY_COLUMN, Row, Table

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_lock = threading.RLock()
_recordings: dict[Path, "_Recording"] = {}


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes each distinct problem that runs inside the block, on any thread, to a shape file.

    Processes that run at the same time may share the file. It replaces that of an earlier run,
    unless a block raises, is killed or records nothing: then the earlier rows stay.
    """
    real = Path(os.path.realpath(as_path(path)))
    if real == Path(os.devnull):
        yield
        return
    with _observing(real) as recording, recording.block():
        yield


@contextlib.contextmanager
def _observing(path: Path) -> Iterator["_Recording"]:
    """One for each file, because a process has only one set of locks on it."""
    with _lock:
        if not _recordings:
            dispatch.observers.append(_note)
        recording = _recordings.setdefault(path, _Recording(path))
        recording.users += 1
    try:
        yield recording
    finally:
        with _lock:
            recording.users -= 1
            if not recording.users:
                _recordings.pop(path).log.close()
            if not _recordings:
                dispatch.observers.remove(_note)


def _note(problem: Problem, library: str) -> None:
    with _lock:
        for recording in list(_recordings.values()):
            recording.note(problem, library)


def _after_fork() -> None:
    """A child adds its rows, but the blocks that it inherits are the parent's to end."""
    global _lock
    _lock = threading.RLock()
    for recording in _recordings.values():
        recording.log.blocks.clear()


os.register_at_fork(after_in_child=_after_fork)


class _Recording:
    def __init__(self, path: Path) -> None:
        self.log, self.users = Log(path), 0
        self._path, self._table = path, Table(path)
        self._seen: set[tuple[Problem, str]] = set()
        self._unwritten: list[Row] = []
        self._has_warned = False

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        name, ended_well = uuid.uuid4().hex, False
        try:
            with _lock:
                self._begin(name)
            dispatch.forget_programs()  # a warm call tells nobody
            yield
            ended_well = True
        finally:
            with _lock, self._warning_on_failure():
                if name in self.log.blocks:
                    self._end(name, ended_well)

    def note(self, problem: Problem, library: str) -> None:
        if (problem, library) in self._seen:
            return
        is_first = not self._seen
        self._seen.add((problem, library))
        self._unwritten.append({**problem.fields(), LIBRARY_COLUMN: library})
        with self._warning_on_failure(), self._locked():
            self._add(self._unwritten[-1])
            self._unwritten.pop()
            if is_first:
                recording_peers.sign(self._path)

    def _begin(self, name: str) -> None:
        if not self.log.blocks:
            self._seen.clear()  # what a forked child saw may belong to a run that is over
        try:
            self._table.require_writable()
            with self._locked():
                if self.log.begin(name) and recording_peers.has_peer(self._path):
                    self.log.add("keep")
        except OSError as error:
            # A wrong path is the caller's mistake, but a full disk must not stop the model.
            if error.errno not in _NO_ROOM and not self._table.is_special:
                raise
            self._warn(error)

    def _add(self, row: Row) -> None:
        if not self.log.has("row", row):
            if self._table.add(row):
                self.log.add("set aside")
            self.log.add("row", row)

    def _end(self, name: str, ended_well: bool) -> None:
        with self.log.locked():
            self.log.blocks.remove(name)
            if self._seen:
                recording_peers.sign(self._path)
            while self._unwritten:  # there may be room again
                self._add(self._unwritten[-1])
                self._unwritten.pop()
            if ended_well:
                self.log.add("end", name)
            if self.log.is_deserted() and (rows := self.log.values("row")):
                is_whole = set(self.log.values("begin")) == set(self.log.values("end"))
                if is_whole and not self.log.has("keep"):
                    self._table.replace(rows, with_set_aside=self.log.has("set aside"))
                else:
                    self._table.drop_repeats()

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        if self._table.is_special:
            raise OSError(errno.EINVAL, "it is not a regular file")
        return self.log.locked()

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"cannot record to {self._path}: {error.strerror}. It may lack some problems."
            warnings.warn(message, stacklevel=1)
