"""AMD's machine code as clang prints it, cut into one file for each kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from warpwave.tools.isa.listing import (
    KernelCode,
    Line,
    Locator,
    Place,
    Resources,
    located,
    nowhere,
    reachable,
    renumbered,
)

_DEFAULT_MAX_THREADS = 1024
# A function's first line, or a variable's. Either may be a directive about linkage.
_START = re.compile(
    r"; -- Begin function (\S+)|^\t\.\w+\s+([^\s,]+)[^;\"]*; @|^\t\.type\s+(\S+),@object"
)
_CODE = re.compile(r'(?:[^;"]|"(?:\\.|[^"\\])*")*')
_SECTION = re.compile(r"\.(text|data|bss|section)\b")
_FRAME = re.compile(r"(?:; |@\[ )((?:(?!@\[ ).)+?):(\d+)(?::\d+)?(?= @\[| \]|$)")
_RELOCATED = re.compile(r"([\w.$]+)@(?:rel|gotpcrel|abs)")
_WORD = re.compile(r"[A-Za-z_.][\w.$]*")
_POINTERS = (".quad", ".long")
_NOT_CODE = (".loc ", ".file ", ".cfi_", ".Ltmp", ".Lfunc_begin")
_OF_THE_FILE = (".ident", ".p2alignl", ".section .debug", ".section .AMDGPU.gpr_maximums")
_COUNTED = (r"(\.LBB|\.Lfunc_end|\.LJTI)(\d+)", r"(\.Lpost_getpc)(\d+)", r"(\.L\.str\.)(\d+)")
_FIGURE = re.compile(r"^(?:  - |    )(\.\w+): +(.+)$", re.MULTILINE)
_PRINTED_HASH = re.compile(r"0:0:([0-9a-f]{1,16}),")


@dataclass
class _Definition:
    """Of a function or a variable."""

    section: str  # that it starts in
    text: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # symbols whose addresses its code takes
    mentions: list[str] = field(default_factory=list)  # words of its data, which may be symbols


def resources_of(metadata: Mapping[str, Any]) -> Resources:
    def figure(name: str) -> int:
        return int(metadata.get(name, 0))

    bound = figure(".max_flat_workgroup_size")
    return Resources(
        registers=figure(".vgpr_count"),
        shared_bytes=figure(".group_segment_fixed_size"),
        stack_bytes=figure(".private_segment_fixed_size"),
        spilled_bytes=4 * figure(".vgpr_spill_count"),
        max_threads=bound if 0 < bound < _DEFAULT_MAX_THREADS else None,
        wave_size=figure(".wavefront_size"),
        scalar_registers=figure(".sgpr_count"),
        spilled_scalars=figure(".sgpr_spill_count"),
    )


def kernels_in(assembly: str, arch: str, locate: Locator = nowhere) -> list[KernelCode]:
    code, _, metadata = assembly.partition("\t.amdgpu_metadata\n")
    heading = re.findall(r"^\t(\.amdgcn_target .*|\.amdhsa_code_object_version .*)", code, re.M)
    maximums = re.findall(r"^\t(\.set amdgpu\.max_.*)", code, re.M)
    definitions, tables = _definitions(code, locate), _tables(metadata)
    uses = {name: one.needs + one.mentions for name, one in definitions.items()}
    kernels = []
    for entry in _items(tables.get("amdhsa.kernels", "")):
        figures = dict(_FIGURE.findall(entry))
        symbol = figures[".symbol"].strip("'\"").removesuffix(".kd")
        if symbol not in definitions:
            raise ValueError(f"the kernel {symbol} has a name that the assembler must quote")
        used = reachable(symbol, uses)
        rows = [".text", *heading]
        for one in (definitions[name] for name in definitions if name in used):
            rows += [one.section] * (one.section != ".text" or len(rows) > len(heading) + 1)
            rows += one.text
        body = "\n".join(rows + maximums * any("amdgpu.max_" in row for row in rows))
        text, lines = renumbered(
            f"{body}\n{_metadata(tables, entry, body)}",
            [line for name in used for line in definitions[name].lines],
            _COUNTED,
        )
        needed = {need for name in used for need in definitions[name].needs}
        undefined = (
            name for name in needed if name not in definitions and f"\n{name}:" not in body
        )
        resources = resources_of(figures)
        kernels.append(KernelCode(symbol, arch, resources, lines, text, tuple(sorted(undefined))))
    return kernels


def _definitions(code: str, locate: Locator) -> dict[str, _Definition]:
    found: dict[str, _Definition] = {}
    current, section = _Definition(""), ".text"
    places: tuple[Place, ...] = ()
    for row in code.split("\n"):
        if start := ("." in row[:2] and _START.search(row)):
            name = start[1] or start[2] or start[3]
            current, places = found.setdefault(name, _Definition(section)), ()
        text = _stripped(row)
        if text.startswith(".loc "):
            places = located(_FRAME.findall(row), locate)
        if _SECTION.match(text):
            section = text
        if text.startswith(_OF_THE_FILE):
            current = _Definition("")  # which nobody keeps
        if not text or text.startswith(_NOT_CODE) or ".AMDGPU.csdata" in text:
            continue
        current.text.append(text)
        if text.startswith(_POINTERS):
            current.mentions += _WORD.findall(text)
        elif text.endswith(":"):
            current.lines += [Line(text)] * _is_code_label(text, section)
        elif not text.startswith("."):
            current.lines.append(Line(text, places))
            current.needs += _RELOCATED.findall(text) if "@" in text else ()
    for one in found.values():  # a last change of section is meant for the next one
        while one.text and _SECTION.match(one.text[-1]):
            one.text.pop()
    return found


def _is_code_label(text: str, section: str) -> bool:
    return ".text" in section and not text.startswith(".Lfunc_end")


def _stripped(row: str) -> str:
    if '"' not in row:
        return " ".join(row.partition(";")[0].split())
    code = _CODE.match(row)
    return " ".join((code[0] if code else row).strip().split(None, 1))


def _tables(metadata: str) -> dict[str, str]:
    """The YAML's text under each of its keys."""
    return dict(re.findall(r"^([\w.]+):(.*\n(?:(?: .*)?\n)*)", metadata, re.MULTILINE))


def _items(table: str) -> list[str]:
    return re.split(r"^(?=  - )", table, flags=re.MULTILINE)[1:]


def _metadata(tables: Mapping[str, str], entry: str, code: str) -> str:
    """Of one kernel, and of the formats that it prints."""
    formats = "".join(one for one in _items(tables.get("amdhsa.printf", "")) if _prints(code, one))
    own = {**tables, "amdhsa.kernels": f"\n{entry}", "amdhsa.printf": formats and f"\n{formats}"}
    yaml = "".join(f"{key}:{table}" for key, table in own.items() if table)
    return f".amdgpu_metadata\n---\n{yaml}...\n.end_amdgpu_metadata\n"


def _prints(code: str, entry: str) -> bool:
    """Code names a format by its hash, in two halves."""
    halves = (half for one in _PRINTED_HASH.findall(entry) for half in divmod(int(one, 16), 2**32))
    return any(f"{half:#x}" in code for half in halves)
