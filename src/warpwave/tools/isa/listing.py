"""One kernel's machine code, whichever vendor's it is."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from warpwave.compile.symbols import demangled


class Place(NamedTuple):
    path: Path
    line: int


# From a compiler's name for a source file to that file, or to None if it is not worth showing.
Locator = Callable[[str], Path | None]


class Line(NamedTuple):
    """An instruction or a label."""

    text: str
    places: tuple[Place, ...] = ()  # its own source line, then the calls that it was inlined by

    @property
    def is_label(self) -> bool:
        return self.text.endswith(":")


@dataclass(frozen=True)
class Resources:
    """Of a thread, but for the block's static shared memory."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int  # that its code stores to the stack for want of registers
    max_threads: int | None = None  # if the source bounds them
    wave_size: int = 32
    scalar_registers: int | None = None  # AMD's, of a wave
    spilled_scalars: int | None = None


@dataclass(frozen=True)
class KernelCode:
    """With the device functions that it calls."""

    symbol: str
    arch: str
    resources: Resources
    lines: tuple[Line, ...]
    text: str = ""  # with its directives and data, where a compiler gave those
    undefined: tuple[str, ...] = ()  # symbols that it needs from elsewhere

    @property
    def signature(self) -> str:
        return demangled(self.symbol)


def nowhere(name: str) -> None:
    """The locator for code without source lines."""


def located(frames: Iterable[tuple[str, str]], locate: Locator) -> tuple[Place, ...]:
    """From files' names and line numbers. Line 0 stands for code that belongs to no one line."""
    found = ((locate(name), int(line)) for name, line in frames)
    return tuple(dict.fromkeys(Place(path, line) for path, line in found if path and line))


def reachable(start: str, uses: Mapping[str, Iterable[str]]) -> list[str]:
    """`start` first. What `uses` does not list leads nowhere and is left out."""
    found = [start]
    for name in found:
        found += [used for used in dict.fromkeys(uses[name]) if used in uses and used not in found]
    return found


def renumbered(
    text: str, lines: Sequence[Line], patterns: Sequence[str]
) -> tuple[str, tuple[Line, ...]]:
    """Counts from 0 what a compiler counts through a whole file: each pattern's second group.

    Thus a kernel reads the same whatever stands beside it.
    """
    both = "\n".join([*(line.text for line in lines), text])
    for pattern in patterns:
        both = re.sub(pattern, _counter(), both)
    *texts, text = both.split("\n", len(lines))
    return text, tuple(Line(new, line.places) for new, line in zip(texts, lines, strict=True))


def _counter() -> Callable[[re.Match[str]], str]:
    seen: dict[str, int] = {}
    return lambda match: f"{match[1]}{seen.setdefault(match[2], len(seen))}"
