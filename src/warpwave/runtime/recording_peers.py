"""Tells a rank that finished before this one began its block from an earlier run.

A peer is a process that recorded to the file after this process had started, and that is neither
this one nor a program that it ran. Who recorded when is kept among warpwave's cached files.
"""

import contextlib
import hashlib
import json
import os
import platform
import time
from pathlib import Path
from typing import Any

from warpwave.folders import kernels_folder

_IMPORTED = time.time()
_PARENT, _START_TICKS = 1, 19  # among the fields that follow the name in /proc/PID/stat


def has_peer(table: Path) -> bool:
    return bool(_peers(table))


def sign(table: Path) -> None:
    """Without a cache to write to, only blocks that overlap share their file."""
    signatures = [*_peers(table), {"lineage": _lineage(), "time": time.time()}]
    with contextlib.suppress(OSError):
        _signatures(table).parent.mkdir(parents=True, exist_ok=True)
        _signatures(table).write_text(json.dumps(signatures), encoding="utf-8")


def _peers(table: Path) -> list[dict[str, Any]]:
    try:
        signatures = json.loads(_signatures(table).read_bytes())
    except (OSError, ValueError):
        return []
    own, start = _lineage()[0], _start_time()
    return [one for one in signatures if one["time"] > start and own not in one["lineage"]]


def _signatures(table: Path) -> Path:
    return kernels_folder().with_name("recordings") / hashlib.sha256(bytes(table)).hexdigest()


def _lineage() -> list[str]:
    """This process, and then its ancestors."""
    pids = [os.getpid()]
    while parent := _status(pids[-1], _PARENT):
        pids.append(parent)
    return [f"{platform.node()} {pid} {_status(pid, _START_TICKS)}" for pid in pids]


def _start_time() -> float:
    """Rounded up, so that a run which starts as another ends is the later one."""
    if not (ticks := _status(os.getpid(), _START_TICKS)):
        return _IMPORTED
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def _status(pid: int, field: int) -> int:
    """0 where the system does not tell."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[field])
    except OSError:
        return 0
