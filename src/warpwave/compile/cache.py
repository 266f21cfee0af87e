"""Compiled kernels on disk.

There are no locks to wait on or to leave behind. An entry appears by an atomic rename, so
processes that compile the same kernel at once all succeed, and it starts with a checksum, so a
damaged one is compiled again.
"""

import contextlib
import hashlib
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path

from warpwave.folders import kernels_folder

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(recipe: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    """`recipe` is all that determines the binary: compiler, version, flags and source."""
    path = kernels_folder() / hashlib.sha256("\0".join(recipe).encode()).hexdigest()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        checksum, binary = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if hashlib.sha256(binary).digest() == checksum:
            return binary
    binary = build()
    _write(path, hashlib.sha256(binary).digest() + binary)
    return binary


def _write(path: Path, entry: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(entry)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        message = f"compiled kernels cannot be kept in {path.parent}: {error.strerror}"
        warnings.warn(message, stacklevel=1)
