"""The outcomes of a run so far, beside its output. Each is safe on disk once it is saved."""

import contextlib
import dataclasses
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from warpwave.errors import StoreError
from warpwave.tools.pairs.pairing import Outcome

_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS outcomes (path BLOB PRIMARY KEY, input_hash TEXT, outcome BLOB);
    CREATE TABLE IF NOT EXISTS written (digest BLOB PRIMARY KEY) WITHOUT ROWID;
    DELETE FROM written;
"""
_QUICKEST = 1  # of zlib's levels


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def has(self, source: str, input_hash: str) -> bool:
        query = "SELECT 1 FROM outcomes WHERE path = ? AND input_hash = ?"
        return bool(self._database.execute(query, (os.fsencode(source), input_hash)).fetchone())

    def save(self, source: str, input_hash: str, outcome: Outcome) -> None:
        packed = zlib.compress(json.dumps(dataclasses.asdict(outcome)).encode(), _QUICKEST)
        with self._database:
            row = os.fsencode(source), input_hash, packed
            self._database.execute("REPLACE INTO outcomes VALUES (?, ?, ?)", row)

    def outcome(self, source: str) -> Outcome:
        query = "SELECT outcome FROM outcomes WHERE path = ?"
        (packed,) = self._database.execute(query, (os.fsencode(source),)).fetchone()
        return Outcome(**json.loads(zlib.decompress(packed)))

    def is_first(self, digest: bytes) -> bool:
        """Here and not in a set, so that memory does not grow with the data set."""
        query = "INSERT OR IGNORE INTO written VALUES (?)"
        return self._database.execute(query, (digest,)).rowcount == 1


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


@contextlib.contextmanager
def opened_journal(path: Path) -> Iterator[Journal]:
    """It is deleted if the block ends well, and otherwise stays for the next run."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(_SCHEMA)
            yield Journal(database)
    except (sqlite3.Error, zlib.error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise StoreError(f"another run is writing {path}") from None
        raise StoreError(f"cannot keep the progress in {path}: {error}") from None
    path.unlink(missing_ok=True)
