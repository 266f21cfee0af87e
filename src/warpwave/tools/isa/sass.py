"""NVIDIA's machine code: the kernels of a cubin, from its ELF sections and nvdisasm's text."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from warpwave.errors import missing_extra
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

_BANNER = "\n//-----"  # before each section
_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^\s,]+)", re.MULTILINE)
_COMMENT = re.compile(r'/\*.*?\*/|//.*|\(\*".*?"\*\)')
_FRAME = re.compile(r'"([^"]+)", line (\d+)')
_SPILL = re.compile(r'\bSTL(?:\.[A-Z]+)*(?:\.(\d+))?.*"SpillRefill"')
_REFERENCE = re.compile(r"[`@](?:lo|hi)?\(+([\w$]+)")
_INDIRECT_CALL = re.compile(r"\bCALL\S* U?R\d")
# These namespaces carry a hash of the file's path, after their length.
_FILES_OWN = re.compile(r"(\d\d)(?=(?:_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_)")
_COUNTED = (r"(\.L_x_)(\d+)", r"(\$__internal_)(\d+)")
# The attributes in .nv.info that we read, and the format of those that carry a size.
_MAX_THREADS, _REQUIRED_THREADS, _STACK_BYTES, _REGISTERS = 0x05, 0x10, 0x12, 0x2F
_SIZED = 4
# From sm_90 on, a kernel's shared section includes what the system reserves.
_RESERVED_SHARED = 1024


@dataclass
class _Function:
    text: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    spilled_bytes: int = 0


def kernels_in(cubin: bytes, disassembly: str, locate: Locator = nowhere) -> list[KernelCode]:
    """Raises ValueError if it is no cubin."""
    target = re.search(r"\.target\s+(sm_\w+)|EF_CUDA_SM(\d+)", disassembly)
    if not target:
        raise ValueError("it is no cubin")
    arch, pieces = target[1] or f"sm_{target[2]}", disassembly.split(_BANNER)
    sections = {name[1]: _BANNER + piece for piece in pieces if (name := _SECTION.search(piece))}
    functions = {
        symbol: _function(_without_path(text), locate) for symbol, text in sections.items()
    }
    helpers = [symbol for symbol, text in sections.items() if "STO_CUDA_ENTRY" not in text]
    uses = {
        symbol: _REFERENCE.findall(text) + helpers * bool(_INDIRECT_CALL.search(text))
        for symbol, text in sections.items()
    }
    figures, kernels = _Figures(cubin, arch), []
    for symbol in (symbol for symbol in sections if symbol not in helpers):
        parts = [functions[name] for name in reachable(symbol, uses)]
        text = "".join(f"{row}\n" for part in parts for row in part.text)
        text, lines = renumbered(text, [line for part in parts for line in part.lines], _COUNTED)
        resources = figures.of(symbol, sum(part.spilled_bytes for part in parts))
        kernels.append(KernelCode(_without_path(symbol), arch, resources, lines, text))
    return kernels


def _function(section: str, locate: Locator) -> _Function:
    function, frames = _Function(), []
    places: tuple[Place, ...] = ()
    for row in section.split("\n"):
        if "//## File" in row:
            frames += _FRAME.findall(row)
        elif text := " ".join(_COMMENT.sub("", row).split()):
            function.text.append(text)
            if text.endswith(";"):
                if frames:
                    places, frames = located(frames, locate), []
                function.lines.append(Line(text.removesuffix(";").rstrip(), places))
                if spill := _SPILL.search(row):
                    function.spilled_bytes += int(spill[1] or 32) // 8
            elif text.endswith(":") and not text.startswith(".text."):
                function.lines.append(Line(text))
    while function.lines and (function.lines[-1].is_label or function.lines[-1].text == "NOP"):
        function.lines.pop()  # padding
    return function


def _without_path(text: str) -> str:
    hashed = {text[m.start() : m.end() + int(m[1])] for m in _FILES_OWN.finditer(text)}
    for name in hashed:
        text = text.replace(name, "12_GLOBAL__N_1" if "_GLOBAL__N_" in name else "9_INTERNAL")
    return text


class _Figures:
    def __init__(self, cubin: bytes, arch: str) -> None:
        try:
            from elftools.elf.elffile import ELFFile
        except ImportError:
            raise missing_extra("reading a cubin", "isa") from None
        self._sections: dict[str, Any] = {
            section.name: section for section in ELFFile(io.BytesIO(cubin)).iter_sections()
        }
        self._reserved = _RESERVED_SHARED * (int(re.sub(r"\D", "", arch)) >= 90)
        self._by_symbol = {
            (self._sections[".symtab"].get_symbol(words[0]).name, attribute): words[1]
            for attribute, words in self._attributes(".nv.info")
            if attribute in (_REGISTERS, _STACK_BYTES)
        }

    def of(self, symbol: str, spilled_bytes: int) -> Resources:
        shared = self._sections.get(f".nv.shared.{symbol}")
        own = dict(self._attributes(f".nv.info.{symbol}"))
        bound = own.get(_MAX_THREADS) or own.get(_REQUIRED_THREADS)
        return Resources(
            registers=self._by_symbol.get((symbol, _REGISTERS), 0),
            shared_bytes=max(shared["sh_size"] - self._reserved, 0) if shared else 0,
            stack_bytes=max(self._by_symbol.get((symbol, _STACK_BYTES), 0), 0),  # -1 if unknown
            spilled_bytes=spilled_bytes,
            max_threads=bound[0] * bound[1] * bound[2] if bound else None,
        )

    def _attributes(self, section: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        data, at = self._sections[section].data() if section in self._sections else b"", 0
        while at + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, at)
            at += 4
            if form == _SIZED:
                yield attribute, struct.unpack_from(f"<{size // 4}i", data, at)
                at += size
