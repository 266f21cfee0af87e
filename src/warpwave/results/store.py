"""The user's results, in SQLite. Each is committed as it arrives."""

import contextlib
import dataclasses
import itertools
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from warpwave.core import Problem, Target
from warpwave.errors import StoreError
from warpwave.folders import results_folder
from warpwave.ops import get_op, parse_problem
from warpwave.results.migration import variant_in_format_2
from warpwave.results.result import Attempt, BaselineTiming, Result

_BUSY_SECONDS = 30
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# Each takes a store from the format of its index to the next.
_MIGRATIONS = (
    [
        """CREATE TABLE results (
        op TEXT NOT NULL, kin TEXT NOT NULL, problem TEXT NOT NULL, device TEXT NOT NULL,
        variant TEXT NOT NULL, own_us REAL NOT NULL, fingerprint TEXT NOT NULL, error REAL,
        rival TEXT NOT NULL, attempts TEXT NOT NULL,
        PRIMARY KEY (op, kin, problem, device))"""
    ],
    [
        "ALTER TABLE results ADD COLUMN untuned TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE results ADD COLUMN disturbance TEXT",
    ],
)
FORMAT_VERSION = len(_MIGRATIONS)


def store_path() -> Path:
    return results_folder() / "results.sqlite"


def save(*results: Result) -> None:
    """All or none. A later result replaces that of the same problem and device."""
    with _opened(write=True) as connection:
        connection.executemany(
            "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            map(_row, results),
        )


def require_writable() -> None:
    """Raises StoreError now for what would stop `save` later."""
    with _opened(write=True) as connection:
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if verdict != "ok":
            raise _damaged(" ".join(verdict.split()))
        # Only a real write finds a full disk or a read-only folder.
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def stored_by_key(problem: Problem, target: Target) -> list[Result]:
    """The results for problems of this kin, on any device of the target's kind."""
    return _select_by_key(problem, "instr(device, ?) = 1", target.kind + "/")


def stored_result(problem: Problem, target: Target) -> Result | None:
    """That of this very problem and device. It takes no longer for a kin of thousands."""
    found = _select_by_key(
        problem, "problem = ? AND device = ?", _problem_text(problem), target.key
    )
    return found[0] if found else None


def _select_by_key(problem: Problem, condition: str, *values: str) -> list[Result]:
    if not _exists():
        return []
    with _opened(write=False) as connection:
        if not _version(connection):
            return []
        # All the columns that its format has, since only a writer migrates a store.
        rows = connection.execute(
            f"SELECT * FROM results WHERE op = ? AND kin = ? AND {condition}",
            (problem.op, get_op(problem.op).lookup_key(problem), *values),
        )
        try:
            return [_result(*row) for _op, _kin, *row in rows]
        except (ValueError, TypeError) as error:
            raise _damaged(error) from None


def _exists() -> bool:
    try:
        return store_path().exists()
    except OSError as error:
        raise StoreError(f"cannot use the result store {store_path()}: {error}") from None


@contextlib.contextmanager
def _opened(write: bool) -> Iterator[sqlite3.Connection]:
    path = store_path()
    try:
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
        with contextlib.closing(connection), connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if write:
                _migrate(connection)
            yield connection
    except (sqlite3.Error, OSError, ValueError, TypeError) as error:
        is_damage = getattr(error, "sqlite_errorcode", None) in _DAMAGE_CODES
        reason = _damaged(error) if is_damage else error
        raise StoreError(f"cannot use the result store {path}: {reason}") from None


def _migrate(connection: sqlite3.Connection) -> None:
    if pending := _MIGRATIONS[_version(connection) :]:
        for statement in itertools.chain(*pending, [f"PRAGMA user_version = {FORMAT_VERSION}"]):
            connection.execute(statement)


def _damaged(finding: object) -> ValueError:
    return ValueError(f"it is damaged ({finding}); move it away to start a new one")


def _version(connection: sqlite3.Connection) -> int:
    """0 for a file that holds nothing yet."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise ValueError(f"a newer warpwave wrote it (format {version}); upgrade to read it")
    if not version and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise ValueError("it is another program's database")
    return version


def _problem_text(problem: Problem) -> str:
    return json.dumps(problem.fields())


def _row(result: Result) -> tuple[object, ...]:
    problem = result.problem
    return (
        *(
            problem.op,
            get_op(problem.op).lookup_key(problem),
            _problem_text(problem),
            result.device,
        ),
        *(result.variant, result.own_us, result.fingerprint, result.error),
        json.dumps(result.baseline, default=dataclasses.asdict),
        json.dumps(result.attempts, default=dataclasses.asdict),
        json.dumps(result.untuned, default=dataclasses.asdict),
        result.disturbance,
    )


def _result(
    problem: str,
    device: str,
    variant: str,
    own_us: float,
    fingerprint: str,
    error: float | None,
    baseline: str,
    attempts: str,
    untuned: str = "[]",
    disturbance: str | None = None,
) -> Result:
    """SQLite keeps a value of any type in any column, so each is converted."""
    baseline_fields = json.loads(baseline)
    return Result(
        *(str(device), parse_problem(dict(json.loads(problem)))),
        *(variant_in_format_2(str(variant)), float(own_us)),
        *(str(fingerprint), None if error is None else float(error)),
        BaselineTiming(**baseline_fields) if baseline_fields else None,
        tuple(Attempt(**fields) for fields in json.loads(attempts)),
        tuple(Attempt(**fields) for fields in json.loads(untuned)),
        None if disturbance is None else str(disturbance),
    )
