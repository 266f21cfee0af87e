"""Packs a kernel's parameter struct by its members' names, from its declaration in a header."""

import functools
import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warpwave.core import Divisor, Scalar

# In the codes of the struct module. Each is aligned to its own size.
_CODES = {"int": "i", "ww_i64": "q", "Divisor": "Q"}
_STRUCT = re.compile(r"typedef struct \{([^{}]*)\} (\w+);")
_INCLUDE = re.compile(r'#include "([^"]+)"')
_MEMBER = re.compile(r"(\w+)(?:\[(\d+)\])?")

_Members = dict[str, tuple[str, int | None]]
_Flat = list[tuple[str, int]]


def packed_struct(header: Path, name: str, **members: Any) -> Scalar:
    """A nested struct is given as a mapping, an array as a sequence, and a Divisor as its value."""
    flat = _flattened(header, name, members)
    runs = itertools.groupby(code for code, _ in flat)
    layout = "".join(f"{len(list(run))}{code}" for code, run in runs)
    return Scalar(layout, tuple(value for _, value in flat))


def _flattened(header: Path, type_name: str, value: Any) -> _Flat:
    if type_name in _CODES:
        number = Divisor(value).value if type_name == "Divisor" else int(value)
        assert isinstance(number, int)
        return [(_CODES[type_name], number)]
    declared = _structs(header)[type_name]
    if value.keys() != declared.keys():
        raise TypeError(f"{type_name} has the members {list(declared)}, not {list(value)}")
    flat: _Flat = []
    for name, (member_type, count) in declared.items():
        elements = [value[name]] if count is None else value[name]
        if len(elements) != (count or 1):
            raise TypeError(f"{type_name}.{name} has {count} elements, not {len(elements)}")
        for element in elements:
            part = _flattened(header, member_type, element)
            flat += _padding(flat, part) + part
    return flat + _padding(flat, flat)


def _padding(before: _Flat, aligned_like: _Flat) -> _Flat:
    offset = sum(struct.calcsize(code) for code, _ in before)
    alignment = max(struct.calcsize(code) for code, _ in aligned_like)
    return [("i", 0)] * (-offset % alignment // 4)


@functools.cache
def _structs(header: Path) -> dict[str, _Members]:
    """Each member's type and, for an array, its length. With those of the headers beside it."""
    text = re.sub(r"//.*", "", header.read_text(encoding="utf-8"))
    found: dict[str, _Members] = {}
    for included in filter(Path.exists, map(header.parent.joinpath, _INCLUDE.findall(text))):
        found.update(_structs(included))
    return found | {name: dict(_members(body)) for body, name in _STRUCT.findall(text)}


def _members(body: str) -> Iterator[tuple[str, tuple[str, int | None]]]:
    for declaration in filter(str.strip, body.split(";")):
        type_name, names = declaration.split(maxsplit=1)
        for name, count in _MEMBER.findall(names):
            yield name, (type_name, int(count) if count else None)
