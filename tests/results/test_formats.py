"""The stores and tables of every released format open whole, and their winners serve.

Do not regenerate the fixtures in tests/formats: they prove that old files still open.
"""

import contextlib
import csv
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import warpwave as ww
from tests.support import ROOT
from warpwave.core.target import TYPICAL_TARGETS
from warpwave.formats.tables.importing import import_table
from warpwave.formats.tables.native import read_table, table_text
from warpwave.ops import get_op
from warpwave.results import store
from warpwave.results.lookup import Lookup
from warpwave.results.migration import migrated_variant
from warpwave.results.result import Attempt

FORMATS = ROOT / "tests" / "formats"
OPS = "linear gemm reduce scan histogram transpose conv2d correlate stencil life"
# Dies with the migration half written: the old table is gone, and the file has changed.
KILLED_WRITER = """
import os
from warpwave.results import store

def die(connection, rows):
    connection.execute("PRAGMA cache_size = 1")
    insert(connection, (row._replace(device=str(copy)) for row in rows for copy in range(50)))
    os._exit(9)

insert, store._insert = store._insert, die
store.require_writable()
"""


def exported(version):
    return [result for _, result in read_table(FORMATS / str(version) / "table.csv")]


def install_store(version):
    """Returns its bytes."""
    shutil.copyfile(FORMATS / str(version) / "results.sqlite", store.store_path())
    return store.store_path().read_bytes()


def query(statement):
    with contextlib.closing(sqlite3.connect(store.store_path())) as connection, connection:
        return connection.execute(statement).fetchall()


def target_of(result):
    api, arch, name, count = result.device.split("/")
    typical = next(target for target in TYPICAL_TARGETS if target.kind == f"{api}/{arch}")
    return replace(typical, name=name, compute_units=int(count))


def stored(results):
    return [store.stored_result(result.problem, target_of(result)) for result in results]


def assert_winners_serve(results):
    for result in results:
        choice = Lookup(result.problem, target_of(result)).choose(result.problem)
        assert choice.variant.name == result.variant
        assert choice.source in ("tuned", "nearest")
        assert bool(choice.faster_baseline) == result.vendor_wins


@pytest.mark.parametrize("version", [1, 2])
def test_a_table_is_read_whole_and_written_as_format_2(version):
    results = exported(version)
    assert {result.problem.op for result in results} == set(OPS.split())
    text = (FORMATS / str(version) / "table.csv").read_text(encoding="utf-8")
    rows = (csv.DictReader(table.splitlines()) for table in (text, table_text(results)))
    for old, new in zip(*rows, strict=True):
        if version == 1:
            old |= {"variant": migrated_variant(old["variant"]), "format": "2"}
        assert new.items() >= old.items()


@pytest.mark.parametrize("version", [1, 2])
def test_an_imported_tables_winners_serve(version):
    results = exported(version)
    rows = import_table(FORMATS / str(version) / "table.csv", list(map(target_of, results)))
    assert {row.status for row in rows} <= {"imported", "near"}
    assert_winners_serve(results)


def test_only_the_rows_of_format_1_are_renamed(tmp_path):
    first = exported(1)[0]
    row = replace(first, variant="dots-m4", untuned=(Attempt("sweep-m2", 3.0),))
    header, line = table_text([row]).splitlines()
    (path := tmp_path / "table.csv").write_text(f"{header}\n{line}\n{line.replace(',2,', ',1,')}\n")
    assert [result for _, result in read_table(path)] == [
        row,
        replace(first, variant="gemv-m4", untuned=(Attempt("gemv_axpy-m2", 3.0),)),
    ]
    store.save(row)
    assert stored([row]) == [row]


@pytest.mark.parametrize("version", [1, 2])
def test_a_read_only_store_is_read_whole_and_left_unchanged(version):
    before, results = install_store(version), exported(version)
    store.store_path().chmod(0o444)
    assert query("SELECT count(*) FROM results") == [(len(results),)]
    found = stored(results)
    assert table_text(found) == table_text(results)
    assert_winners_serve(results)
    attempts = [(result, a.variant) for result in found for a in result.attempts + result.untuned]
    assert len(attempts) > len(results)
    for result, name in attempts:
        assert get_op(result.problem.op).variant(name, result.problem, target_of(result)), name
    assert store.store_path().read_bytes() == before


def test_the_fixtures_of_format_2_use_every_optional_column():
    results = exported(2)
    assert any(result.untuned for result in results)
    assert any(result.disturbance for result in results)
    assert any(result.baseline.threads for result in results)
    assert any(result.baseline.strict_us for result in results)


def test_a_write_migrates_the_store_and_keeps_every_result():
    install_store(2)
    schema = query("SELECT sql FROM sqlite_master")
    install_store(1)
    results = stored(exported(1))
    new = replace(results[0], device="hip/gfx942/another/1", disturbance="busy")
    store.save(new)
    assert query("PRAGMA user_version") == [(2,)]
    assert query("SELECT sql FROM sqlite_master") == schema
    assert stored([*results, new]) == [*results, new]
    # The keys were rewritten, so tuning a problem again replaces its row.
    store.save(*results)
    assert query("SELECT count(*) FROM results") == [(len(results) + 1,)]


def test_a_problem_of_the_same_sizes_is_not_found_in_a_store_of_format_1():
    install_store(1)
    first = exported(1)[0]
    assert stored([replace(first, problem=replace(first.problem, bias=False))]) == [None]


def test_a_damaged_row_does_not_stop_the_migration_of_the_others():
    install_store(1)
    damaged, *others = stored(exported(1))
    query("UPDATE results SET attempts = '[7]' WHERE kin = '20x40 rows rows'")
    store.require_writable()
    assert stored(others) == others
    with pytest.raises(ww.StoreError, match="it is damaged"):
        store.stored_by_key(damaged.problem, target_of(damaged))


def test_an_interrupted_migration_loses_nothing():
    before = install_store(1)
    results = stored(exported(1))
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER], check=False).returncode == 9
    assert store.store_path().read_bytes() != before
    assert stored(results) == results
    store.require_writable()
    assert stored(results) == results


def test_writers_and_readers_may_meet_at_the_migration():
    """Each has a connection of its own, which SQLite locks as it would another process's."""
    install_store(1)
    results = stored(exported(1))
    new = [replace(results[0], device=f"hip/gfx942/another/{count}") for count in range(1, 5)]
    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(stored, results) for _ in range(4)]
        list(pool.map(store.save, new))
    assert [reader.result() for reader in readers] == [results] * 4
    assert stored([*results, *new]) == [*results, *new]
