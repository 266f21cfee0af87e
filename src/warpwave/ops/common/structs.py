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
_PADDING = "x"  # stands for four bytes, which are packed as an int
_STRUCT = re.compile(r"typedef struct \{([^{}]*)\} (\w+);")
_INCLUDE = re.compile(r'#include "([^"]+)"')
_MEMBER = re.compile(r"(\w+)(?:\[(\d+)\])?")

_Members = dict[str, tuple[str, int | None]]


def packed_struct(header: Path, name: str, **members: Any) -> Scalar:
    """A nested struct is given as a mapping, an array as a sequence, and a Divisor as its value."""
    numbers = iter(_numbers(_structs(header), name, members))
    codes = _codes(header, name)
    return Scalar(_format(codes), tuple(0 if c == _PADDING else next(numbers) for c in codes))


def _numbers(structs: dict[str, _Members], type_name: str, value: Any) -> list[int]:
    """In the order of their declarations."""
    if type_name in _CODES:
        number = Divisor(value).value if type_name == "Divisor" else int(value)
        assert isinstance(number, int)
        return [number]
    declared = structs[type_name]
    if value.keys() != declared.keys():
        raise TypeError(f"{type_name} has the members {list(declared)}, not {list(value)}")
    numbers = []
    for name, (member_type, count) in declared.items():
        elements = [value[name]] if count is None else value[name]
        if len(elements) != (count or 1):
            raise TypeError(f"{type_name}.{name} has {count} elements, not {len(elements)}")
        for element in elements:
            numbers += _numbers(structs, member_type, element)
    return numbers


@functools.cache
def _codes(header: Path, type_name: str) -> str:
    """One for each number of that type, and for each word of its padding."""
    if type_name in _CODES:
        return _CODES[type_name]
    codes = ""
    for member_type, count in _structs(header)[type_name].values():
        member = _codes(header, member_type)
        codes += _padding(codes, member) + member * (count or 1)
    return codes + _padding(codes, codes)


def _padding(before: str, aligned_like: str) -> str:
    offset = struct.calcsize(_format(before))
    alignment = max(map(struct.calcsize, aligned_like))
    return _PADDING * (-offset % alignment // 4)


@functools.cache
def _format(codes: str) -> str:
    runs = itertools.groupby(codes.replace(_PADDING, "i"))
    return "".join(f"{len(list(run))}{code}" for code, run in runs)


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
