"""A tree of sources: its programs, and the headers that each one needs."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from warpwave.compile.programs import Options, read_program
from warpwave.tools.pairs.confinement import Bounds, TreeProgram, is_within, real

_INCLUDE = re.compile(
    rb"(?:(?:^|\r|\xef\xbb\xbf)[ \t]*#[ \t]*include|(__has_include)[ \t]*\()"
    rb'[ \t]*([<"])([^>"\r\n\0]+)',
    re.MULTILINE,
)
_INCLUDED_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".cu", ".cpp", ".c")


class Tree:
    """Hidden folders and links to folders are not entered."""

    def __init__(self, root: Path, options: Options) -> None:
        if not root.is_dir():
            raise ValueError(f"{root}: there is no such folder")
        self.root, self.sources = root.resolve(), list[str]()
        self.unreadable: dict[str, str] = {}  # folders, with the cause
        self._options = replace(options, includes=tuple(p.resolve() for p in options.includes))
        self._given = (self.root, *self._options.includes)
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

    def program(self, source: str) -> TreeProgram:
        """With the headers that it includes, under any condition. Raises ValueError.

        Only a compiler knows which conditions hold, so a header that must not be used is noted
        here, and fails the file only if a compiler takes it.
        """
        path = self.root / source
        if not is_within(real(path), self._given):
            raise ValueError("it is a link that leads outside the tree and the -I folders")
        text, headers, found = read_program(path), dict[Path, bytes](), list[Path]()
        copied, withheld, probed = list[Path](), list[Path](), list[Path]()
        ambiguous: dict[str, list[Path]] = {}
        nearest_with = functools.cache(functools.partial(self._nearest_with, start=path.parent))
        waiting = [(path, text)]
        for includer, contents in waiting:
            for is_probe, quote, spelling in _INCLUDE.findall(contents):
                name = os.fsdecode(spelling)
                beside = [includer.parent, path.parent] * (quote == b'"')
                absolute = [Path(os.sep)] * name.startswith(os.sep)
                header = _first_file(name, [*beside, *self._options.includes, *absolute])
                if not header and len(nearest := nearest_with(name)) > 1:
                    ambiguous[name] = [folder / name for folder in nearest]
                    continue
                if not header:
                    # In this order, a folder that was found for another header hides no nearer one.
                    folders = dict.fromkeys([*found, *nearest])
                    found = sorted(folders, key=lambda one: _distance(one, path.parent))
                    header = _first_file(name, found)
                if not header:
                    continue
                file, place = real(header), Path(os.path.normpath(header))
                if not is_within(file, self._given):
                    withheld.append(place)
                    probed += [file] * bool(is_probe)
                elif place not in headers:
                    headers[place] = self._read_header(header)
                    copied.append(file)
                    waiting.append((place, headers[place]))
        bounds = Bounds(self._given, copied, withheld, probed, ambiguous)
        shipped = headers | dict.fromkeys(withheld, b"")
        return TreeProgram(path, text, self._options, tuple(found), shipped, bounds=bounds)

    def _nearest_with(self, name: str, start: Path) -> list[Path]:
        """The folder that a build system would have passed with -I, or all that are as near."""
        *leading, last = name.split("/")
        ending = "".join(f"/{part}" for part in leading)
        by_distance = defaultdict[tuple[int, int], list[Path]](list)
        for folder in self._folders_with.get(last, ()):
            if folder.endswith(ending):
                top = Path(folder.removesuffix(ending))
                by_distance[_distance(top, start)].append(top)
        for _, folders in sorted(by_distance.items()):
            # Links to one file are no choice, and neither is a link to nothing.
            if files := {real(one / name): one for one in folders if _first_file(name, [one])}:
                return list(files.values())
        return []

    @staticmethod
    def _read_header(path: Path) -> bytes:
        try:
            return read_program(path)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def _note_unreadable(self, error: OSError) -> None:
        self.unreadable[os.path.relpath(error.filename, self.root)] = str(error.strerror)


def _distance(folder: Path, start: Path) -> tuple[int, int]:
    """The steps up from `start`, and then those down."""
    shared = len(Path(os.path.commonpath([folder, start])).parts)
    return len(start.parts) - shared, len(folder.parts) - shared


def _first_file(name: str, folders: Iterable[Path]) -> Path | None:
    # Unlike Path's, this test does not raise on a name that is too long.
    return next((one / name for one in folders if os.path.isfile(one / name)), None)  # noqa: PTH113
