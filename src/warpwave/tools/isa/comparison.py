"""Builds side by side: which kernels belong together, and where two listings differ."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warpwave.compile.symbols import is_called, plain
from warpwave.errors import missing_extra
from warpwave.tools.isa.builds import Build, Launched
from warpwave.tools.isa.listing import Line

# Any change renames registers and labels all through a listing, which says nothing by itself.
_NAMED_BY_COMPILER = re.compile(
    r"\b(U?[RP]|B|[vsa])(?:\d+|\[\d+:\d+\])|(\.L)\w+|\.reuse|^(?=\S+:$).+"
)


class Row(NamedTuple):
    """Of a diff. A side is None where only the other has a line."""

    old: Line | None
    new: Line | None
    differs: bool


@dataclass(frozen=True)
class Group:
    """One kernel in every build that has it."""

    columns: tuple[Launched | None, ...]

    @property
    def signatures(self) -> list[str]:
        return list(dict.fromkeys(plain(one.code.signature) for one in self.columns if one))


def side_by_side(builds: Sequence[Build], name: str | None = None) -> list[Group]:
    """By signature. Kernels of different variants or files that are left over go by their order."""
    waiting, names_differ = [list(b.kernels) for b in builds], len({b.name for b in builds}) > 1
    groups: list[list[Launched | None]] = []
    for kernels in waiting:
        while kernels:
            signature = kernels[0].code.signature
            columns = [_take(others, signature) for others in waiting]
            with_room = (g for g in groups if not any(map(all, zip(g, columns, strict=True))))
            if names_differ and (group := next(with_room, None)):
                group[:] = [one or other for one, other in zip(group, columns, strict=True)]
            else:
                groups.append(columns)
    found = [Group(tuple(group)) for group in groups]
    chosen = [group for group in found if name is None or _has(group, name)]
    if not chosen:
        present = "; ".join(signature for group in found for signature in group.signatures)
        raise ValueError(f"--kernel {name!r} is not among: {present}")
    return chosen


def _take(kernels: list[Launched], signature: str) -> Launched | None:
    at = next((at for at, one in enumerate(kernels) if one.code.signature == signature), None)
    return None if at is None else kernels.pop(at)


def _has(group: Group, name: str) -> bool:
    symbols = [one.code.symbol for one in group.columns if one]
    return name in symbols or any(is_called(one, plain(name)) for one in group.signatures)


def diff(group: Group) -> list[Row]:
    """Of a group of two. Lines are the same if only the names of registers and labels differ."""
    try:
        from rapidfuzz.distance import Indel  # difflib is quadratic on so many equal lines
    except ImportError:
        raise missing_extra("comparing listings", "isa") from None
    old, new = (one.code.lines if one else () for one in group.columns)
    keys = ([_NAMED_BY_COMPILER.sub(r"\1\2", line.text) for line in side] for side in (old, new))
    rows: list[Row] = []
    at_old = at_new = 0
    for in_old, in_new, count in Indel.editops(*keys).as_matching_blocks():
        changed = itertools.zip_longest(old[at_old:in_old], new[at_new:in_new])
        rows += [Row(*pair, True) for pair in changed]
        rows += [Row(old[in_old + at], new[in_new + at], False) for at in range(count)]
        at_old, at_new = in_old + count, in_new + count
    return rows
