"""A program's files to an executable: by nvcc for NVIDIA, and by clang for AMD and the emulator."""

import io
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from warpwave.backends import Device
from warpwave.backends.user_kernel import read_source
from warpwave.compile import clang, gcc, nvcc
from warpwave.compile.bundles import bundled
from warpwave.compile.clang_users import KEEP_NAMES, UserSource
from warpwave.compile.old_assembly import modernised
from warpwave.compile.programs import Options, read_program
from warpwave.compile.symbols import demangled
from warpwave.errors import CompileError

_GPU, _PLAIN, _ASSEMBLY = (".cu", ".hip"), (".cpp", ".cc", ".cxx", ".c"), (".s",)
_BINARY = (".o", ".a", ".so")
_INCLUDES_HIP = re.compile(rb'^\s*#\s*include\s*[<"]hip/', re.MULTILINE)
_RUNTIME_CALL = re.compile(r"\b(?:cuda|hip|cu)[A-Z]\w*(?=[<(]|$)")
_FATBIN, _HANDLE = "__hip_fatbin_", "__hip_gpubin_handle_"


@dataclass(frozen=True)
class Sources:
    files: Sequence[Path]
    options: Options = field(default_factory=Options)
    library_folders: Sequence[Path] = ()
    libraries: Sequence[str] = ()

    def __post_init__(self) -> None:
        for path in self.files:
            if path.suffix.lower() not in (suffixes := (*_GPU, *_PLAIN, *_ASSEMBLY, *_BINARY)):
                advice = "The program's own arguments come after --"
                raise ValueError(
                    f"{path}: expected a file that ends in {', '.join(suffixes)}. {advice}"
                )
            if not path.is_file():
                raise ValueError(f"{path}: there is no such file")
        for folder in self.library_folders:
            if not folder.is_dir():
                raise ValueError(f"-L {folder}: there is no such folder")
        if not self.ending_in(*_GPU, *_PLAIN):
            raise ValueError("the program needs a source file with its host code")

    def ending_in(self, *suffixes: str) -> list[Path]:
        distinct = {path.resolve(): path for path in self.files}
        return [path for path in distinct.values() if path.suffix.lower() in suffixes]


class Executable(NamedTuple):
    path: Path
    is_cuda: bool  # or else HIP


class _Object(NamedTuple):
    path: Path
    # Its symbols, which only a build for AMD needs.
    defined: frozenset[str] = frozenset()
    undefined: frozenset[str] = frozenset()


def build(sources: Sources, device: Device, folder: Path) -> Executable:
    """Raises CompileError, which names any runtime call that we lack."""
    return _Builder(sources, device, folder).executable()


class _Builder:
    def __init__(self, sources: Sources, device: Device, folder: Path) -> None:
        self._sources, self._device, self._folder = sources, device, folder
        self._arch, self._is_nvidia = device.target.arch, device.target.api == "cuda"
        self._files = sources.ending_in(*_GPU, *_PLAIN)
        texts = list(map(_contents, self._files))
        self._is_hip = bool(sources.ending_in(".hip")) or any(map(_INCLUDES_HIP.search, texts))
        self._embedded: list[str] = []  # assembly for the host

    def executable(self) -> Executable:
        if self._is_nvidia and (found := self._sources.ending_in(*_ASSEMBLY)):
            raise ValueError(f"{found[0]} is AMD assembly, which {self._device} cannot run")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self._object, self._files, range(len(self._files))))
        if self._is_nvidia:
            runtime = nvcc.runtime_libraries()
        else:
            self._require_calls(objects)
            runtime = [self._embedding(), *self._hip_runtime()]
        folders = [str(folder.absolute()) for folder in self._sources.library_folders]
        binaries = [str(path.absolute()) for path in self._sources.ending_in(*_BINARY)]
        inputs = [*(str(one.path) for one in objects), *binaries, *runtime]
        gcc.link(inputs, folders, self._sources.libraries, result := self._folder / "program")
        return Executable(result, not self._is_hip)

    def _object(self, path: Path, number: int) -> _Object:
        """A C or C++ file may need no GPU's compiler, or be CUDA or HIP in all but its name."""
        options, suffix = self._sources.options, path.suffix.lower()
        is_cuda = suffix == ".cu" or (suffix != ".hip" and not self._is_hip)
        result = self._folder / f"{number}.o"
        if suffix in _PLAIN and gcc.compile_if_plain(path, options, result):
            return _Object(result) if self._is_nvidia else _read_object(result)
        if self._is_nvidia:
            result.write_bytes(nvcc.compile_object(path, options, self._arch, is_cuda))
            return _Object(result)
        flags = [*options.as_flags(), KEEP_NAMES, f"-cuid=ww{number}"]
        source = UserSource(path, self._arch, flags, with_host=True, is_cuda=is_cuda)
        result.write_bytes(source.host_object())
        compiled = _read_object(result)
        for symbol in compiled.undefined:
            if symbol.startswith(_FATBIN):
                binary = source.code_object(annotate=self._device.is_emulated)
                self._embed(symbol, bundled(binary, self._arch))
            elif symbol.startswith(_HANDLE):
                self._embedded.append(f".comm {symbol}, 8, 8")
        return compiled

    def _embed(self, symbol: str, contents: bytes) -> None:
        (self._folder / symbol).write_bytes(contents)
        self._embedded.append(
            f'.section .rodata\n.balign 4096\n.globl {symbol}\n{symbol}: .incbin "{symbol}"'
        )

    def _embedding(self) -> str:
        """An object with the code objects, and the table that host/modules.h reads."""
        table = []
        for number, path in enumerate(self._sources.ending_in(*_ASSEMBLY)):
            includes = [f"-I{folder.absolute()}" for folder in self._sources.options.includes]
            binary = clang.assemble(modernised(read_source(path)), path, self._arch, includes)
            self._embed(f"ww_image{number}", binary)
            self._embed(f"ww_stem{number}", os.fsencode(path.stem) + b"\0")
            table.append(f".quad ww_stem{number}, ww_image{number}")
        lines = [
            *self._embedded,
            ".data\n.balign 8\n.globl ww_modules\nww_modules:",
            *table,
            ".quad 0, 0",
        ]
        return str(gcc.assemble("\n".join(lines), self._folder))

    def _hip_runtime(self) -> list[str]:
        if not self._device.is_emulated:
            from warpwave.backends.hip_runtime import loaded_runtime

            # It may need a newer C++ library than gcc's, which the loader finds beside it.
            options = ["-Wl,--allow-shlib-undefined", "-Xlinker"]
            return [str(library := loaded_runtime()), *options, f"-rpath={library.parent}"]
        from warpwave.tools.run.hip.server import stub_source

        (stub := self._folder / "stub.o").write_bytes(gcc.compile_own(stub_source()))
        return [str(stub)]

    def _require_calls(self, objects: Sequence[_Object]) -> None:
        """Those of cuda_compat/host/missing.h are templates without a body."""
        defined = {symbol for one in objects for symbol in one.defined}
        missing = {
            found[0]: source
            for source, one in zip(self._files, objects, strict=True)
            for symbol in one.undefined - defined
            if symbol.startswith("_Z") and (found := _RUNTIME_CALL.search(demangled(symbol)))
        }
        if missing:
            listed = ", ".join(f"{name} ({missing[name]})" for name in sorted(missing))
            raise CompileError(
                f"the program makes runtime calls that warpwave lacks on AMD: {listed}"
            )


def _contents(path: Path) -> bytes:
    try:
        return read_program(path)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _read_object(path: Path) -> _Object:
    from elftools.elf.elffile import ELFFile

    tables = ELFFile(io.BytesIO(path.read_bytes())).iter_sections("SHT_SYMTAB")
    symbols = [one for table in tables for one in table.iter_symbols()]
    defined = frozenset(one.name for one in symbols if one["st_shndx"] != "SHN_UNDEF")
    return _Object(path, defined, frozenset(one.name for one in symbols) - defined)
