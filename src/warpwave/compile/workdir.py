"""A temporary folder for compilers. Even `kill -9` of this process leaves neither behind."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# Each line names the process group at work, or none. The pipe ends only if we have died.
_GUARD = """
while read -r line; do group=$line; done
[ -n "$group" ] && kill -s KILL -- "-$group"
command -p rm -rf -- "$1"
"""
# A compiler reports itself, so that we cannot die between its start and the guard's knowing of it.
_REPORTING = 'echo $$ >&0; exec "$@" </dev/null'


@dataclass(frozen=True)
class WorkDir:
    folder: Path
    _to_guard: IO[bytes]

    @contextlib.contextmanager
    def started(self, command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """One at a time. It leads a process group, so that its children can be ended with it."""
        reporting = ["/bin/sh", "-c", _REPORTING, "sh", *command]
        try:
            with subprocess.Popen(
                reporting, cwd=self.folder, stdin=self._to_guard, start_new_session=True, **options
            ) as process:
                yield process
        finally:
            self._to_guard.write(b"\n")  # its number may go to a stranger now


@contextlib.contextmanager
def temporary_workdir() -> Iterator[WorkDir]:
    with (
        tempfile.TemporaryDirectory(prefix="warpwave-", ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of Ctrl-C, and of a kill of our group
        ) as guard,
    ):
        assert guard.stdin
        try:
            yield WorkDir(Path(folder), guard.stdin)
        finally:
            guard.kill()
