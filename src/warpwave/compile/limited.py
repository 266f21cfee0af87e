"""Runs compilers on other people's files, within limits of time and memory."""

import contextlib
import math
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from warpwave.compile.workdir import WorkDir
from warpwave.errors import CompileError

# Of any one file that a compiler writes. The preprocessed text of a large program has 20 MiB.
MAX_OUTPUT_BYTES = 256 * 2**20
_MAX_LOG_BYTES = 64 * 2**10
# The limit on CPU time still applies while this process is suspended.
_UNDER_LIMITS = 'ulimit -c 0; ulimit -v "$1"; ulimit -t "$2"; ulimit -f "$3"; shift 3; exec "$@"'
_BLOCK_BYTES = 512  # the unit of `ulimit -f`
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|memory exhausted|cannot allocate memory|memory allocation fail"
    r"|allocation failed|failed to map segment|OutOfMemory",
    re.IGNORECASE,
)
_running: set[subprocess.Popen[bytes]] = set()


class LimitError(CompileError):
    """Its log starts with the limit that was hit."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 120  # for all the steps of one file together
    mebibytes: int = 4096  # of each process's address space


class LimitedRunner:
    """Runs commands in a working folder. The time limit starts when this object is made."""

    def __init__(self, limits: Limits, workdir: WorkDir) -> None:
        self._limits, self._workdir, self.folder = limits, workdir, workdir.folder
        self._deadline = time.monotonic() + limits.seconds

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def run(self, command: Sequence[str], failure: str) -> str:
        """Returns the command's standard output. Raises CompileError."""
        limits, seconds = self._limits, max(self._deadline - time.monotonic(), 0)
        caps = (1024 * limits.mebibytes, math.ceil(seconds) + 1, MAX_OUTPUT_BYTES // _BLOCK_BYTES)
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
            with self._workdir.started(
                ["/bin/sh", "-c", _UNDER_LIMITS, "sh", *map(str, caps), *command],
                env=os.environ | {"LC_ALL": "C", "TMPDIR": "."},
                stdout=printed,
                stderr=errors,
            ) as process:
                status = _wait(process, seconds)
            printed.seek(0)
            if not status:
                return printed.read().decode(errors="replace")
            errors.seek(0)
            log = errors.read(_MAX_LOG_BYTES).decode(errors="replace")
        if self.is_out_of_time:
            raise LimitError(failure, f"error: the time limit of {limits.seconds:g} s has passed")
        if any(_OUT_OF_MEMORY.search(line) for line in log.splitlines() if line[:1] != " "):
            log = f"error: the memory limit of {limits.mebibytes:,} MiB was reached\n{log}"
            raise LimitError(failure, log)
        if status < 0:
            log += f"error: the compiler ended with {signal.strsignal(-status)}"
        raise CompileError(failure, log)


def stop_all() -> None:
    """Ends the compilers of every thread."""
    for process in _running.copy():
        _kill(process)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int:
    timer = threading.Timer(seconds, _kill, [process])  # a wait with a timeout would poll
    _running.add(process)
    try:
        timer.start()
        return process.wait()
    finally:
        timer.cancel()
        _running.discard(process)
        _kill(process)
        process.wait()


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
