"""The files that a command writes: refused before the work starts, and replaced in one step."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from warpwave.results.store import store_path


def require_writable(outputs: Mapping[str, Path | None], inputs: Iterable[Path] = ()) -> None:
    """Raises ValueError unless each option's file can be written without losing another."""
    taken = {_real(path): "the input" for path in inputs}
    taken[_real(store_path())] = "the result store"
    for option, given in outputs.items():
        if given is None:
            continue
        path = _real(given)
        if obstacle := (f"it is {taken[path]}" if path in taken else _obstacle(path)):
            raise ValueError(f"cannot write {option} {given}: {obstacle}")
        taken[path] = f"also the file of {option}"


def why_kept(given: Path, flaw: str | None) -> str | None:
    """What to tell the user, if an earlier file must stay because the new one has a flaw."""
    if flaw and given.is_file() and given.stat().st_size:
        return f"{given} is left as it was: {flaw}."
    return None


def write_report(given: Path, page: str, flaw: str | None, label: str = "Report") -> str:
    """Returns what to tell the user. A page with a flaw is written only where it replaces none."""
    if remark := why_kept(given, flaw):
        return remark
    write_output(given, page)
    return f"{label}: {given}"


def write_output(given: Path, text: str) -> None:
    with replacing(given) as file:
        file.write(text.encode(errors="replace"))


@contextlib.contextmanager
def replacing(given: Path) -> Iterator[BinaryIO]:
    """If it fails, an older file of that name is as it was."""
    path = _real(given)
    try:
        with tempfile.TemporaryDirectory(prefix=".warpwave-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        raise ValueError(f"cannot write {given}: {error.strerror}") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it does not raise on a loop of links


def _obstacle(path: Path) -> str | None:
    try:
        if path.is_dir():
            return "it is a folder"
        if path.exists() and not path.is_file():
            return "it is not a regular file"
        if path.exists() and not os.access(path, os.W_OK):
            return "it is read-only"
        if not path.parent.is_dir():
            return f"there is no folder {path.parent}"
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        return error.strerror
    return None
