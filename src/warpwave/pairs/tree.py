"""A tree of sources: its programs, and the headers that each one needs."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from warpwave.toolchains.programs import Options, Program, read_program

_INCLUDE = re.compile(rb'(?:^|\r|\xef\xbb\xbf)[ \t]*#[ \t]*include[ \t]*([<"])([^>"\r\n\0]+)', re.M)
_INCLUDED_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".cu", ".cpp", ".c")


class Tree:
    """Hidden folders and links to folders are not entered."""

    def __init__(self, root: Path, options: Options) -> None:
        if not root.is_dir():
            raise ValueError(f"{root}: there is no such folder")
        self.root, self.sources = root.resolve(), list[str]()
        self.unreadable: dict[str, str] = {}  # folders, with the cause
        self._options = replace(options, includes=tuple(p.resolve() for p in options.includes))
        self._folders_with = defaultdict[str, list[str]](list)
        for folder, folders, names in os.walk(self.root, onerror=self._note_unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(".cu"):
                    self.sources.append(os.path.relpath(Path(folder, name), self.root))
                if name.lower().endswith(_INCLUDED_SUFFIXES):
                    self._folders_with[name].append(folder)
        if not self.sources:
            raise ValueError(f"{root} holds no .cu file that can be read")

    def program(self, source: str) -> Program:
        """With the headers that it includes, under any condition. Raises ValueError."""
        path = self.root / source
        text, headers, found = read_program(path), dict[Path, bytes](), list[Path]()
        waiting = [(path, text)]
        for includer, contents in waiting:
            for quote, spelling in _INCLUDE.findall(contents):
                name = os.fsdecode(spelling)
                beside = [includer.parent, path.parent] * (quote == b'"')
                header = _first_file(name, [*beside, *self._options.includes, *found])
                if not header and (folder := self._nearest_with(name, path.parent)):
                    found.append(folder)
                    header = _first_file(name, [folder])
                if header and header not in headers:
                    headers[header] = self._read_header(header)
                    waiting.append((header, headers[header]))
        return Program(path, text, self._options, tuple(found), headers)

    def _nearest_with(self, name: str, start: Path) -> Path | None:
        """The folder that a build system would have passed with -I."""
        *leading, last = name.split("/")
        ending = "".join(f"/{part}" for part in leading)
        folders = [
            Path(folder.removesuffix(ending))
            for folder in self._folders_with.get(last, ())
            if folder.endswith(ending)
        ]

        def nearness(folder: Path) -> tuple[int, int]:
            return len(os.path.commonpath([folder, start])), -len(folder.parts)

        return max(folders, key=nearness, default=None)

    @staticmethod
    def _read_header(path: Path) -> bytes:
        try:
            return read_program(path)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def _note_unreadable(self, error: OSError) -> None:
        self.unreadable[os.path.relpath(error.filename, self.root)] = str(error.strerror)


def _first_file(name: str, folders: list[Path]) -> Path | None:
    # Unlike Path's, this test does not raise on a name that is too long.
    found = (folder / name for folder in folders if os.path.isfile(folder / name))  # noqa: PTH113
    return next((Path(os.path.normpath(path)) for path in found), None)
