"""A kernel from a user's file, as every back end offers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

AMD_SUFFIXES = (".cu", ".hip", ".s", ".co", ".hsaco")


class Parameter(NamedTuple):
    size: int | None  # in bytes, if the back end knows before the launch
    is_pointer: bool | None  # likewise


class Geometry(NamedTuple):
    grid: tuple[int, int, int]  # in blocks
    block: tuple[int, int, int]
    shared_bytes: int


@dataclass(frozen=True)
class UserKernel:
    symbol: str
    parameters: Sequence[Parameter] | None  # None if the file does not list them
    max_threads: int
    static_shared_bytes: int
    # Takes bytes for a number and an address for a pointer, and then the stream. The emulator
    # returns its counts.
    launch: Callable[[Geometry, Sequence[Any], Any], Any]


def require_suffix(path: Path, device: object, *suffixes: str) -> str:
    if (suffix := path.suffix.lower()) not in suffixes:
        taken = f"{device} takes files that end in {', '.join(suffixes)}"
        advice = ". Without a GPU for it, try device='emu:gfx942'" * (suffix in AMD_SUFFIXES)
        raise ValueError(f"path={str(path)!r}: {taken}{advice}")
    return suffix


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
