"""The Parquet file: a journal's pairs in the order of their paths, without duplicates."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from warpwave.errors import missing_extra
from warpwave.tools.pairs.journal import Journal
from warpwave.tools.pairs.tree import Tree

TEXT_COLUMNS = (
    *("sass", "rdna", "function_hash", "file_hash"),  # those of the public data set
    *("path", "signature", "source", "nvidia_target", "amd_target"),
    *("nvidia_compiler", "amd_compiler", "nvidia_flags", "amd_flags"),
)
NUMBER_COLUMNS = (
    *("nvidia_registers", "nvidia_shared_bytes", "nvidia_stack_bytes", "nvidia_spilled_bytes"),
    *("amd_registers", "amd_shared_bytes", "amd_stack_bytes", "amd_spilled_bytes"),
    "amd_scalar_registers",
)
_LONG_COLUMNS = ("sass", "rdna", "source")
# Only one group of rows is ever in memory.
_GROUP_BYTES = 4 * 2**20


@dataclass
class Summary:
    """Its fields are the keys of `pairs --json`."""

    files: int
    pairs: int = 0
    failed: list[dict[str, str]] = field(default_factory=list)
    duplicates: int = 0
    unpaired: list[dict[str, str]] = field(default_factory=list)  # kernels of files that gave pairs
    without_kernels: list[str] = field(default_factory=list)
    resumed: int = 0  # files that an earlier run had finished


def require_arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("writing Parquet", "isa") from None
    return pyarrow


def write_table(file: BinaryIO, tree: Tree, journal: Journal) -> Summary:
    arrow, summary = require_arrow(), Summary(len(tree.sources))
    schema = arrow.schema(
        [(name, arrow.string()) for name in TEXT_COLUMNS]
        + [(name, arrow.int32()) for name in NUMBER_COLUMNS]
    )
    summary.failed += [{"path": _text(p), "reason": why} for p, why in tree.unreadable.items()]
    short = [name for name in schema.names if name not in _LONG_COLUMNS]
    with arrow.parquet.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=short, write_statistics=False
    ) as writer:
        group, size = [], 0
        for source in tree.sources:
            for row in _new_rows(source, tree, journal, summary):
                group.append(row)
                size += sum(len(row[name]) for name in _LONG_COLUMNS)
                if size >= _GROUP_BYTES:
                    writer.write_table(arrow.Table.from_pylist(group, schema))
                    group, size = [], 0
        if group:
            writer.write_table(arrow.Table.from_pylist(group, schema))
    return summary


def _new_rows(source: str, tree: Tree, journal: Journal, summary: Summary) -> list[dict[str, Any]]:
    outcome, path = journal.outcome(source), _text(source)
    if outcome.failure:
        reason = _text(outcome.failure.replace(f"{tree.root}{os.sep}", ""))
        summary.failed.append({"path": path, "reason": reason})
    elif not outcome.pairs:
        summary.without_kernels.append(path)
    for signature, reason in outcome.unpaired.items():
        summary.unpaired.append({"path": path, "signature": signature, "reason": _text(reason)})
    rows = [pair for pair in outcome.pairs if journal.is_first(_digest(pair))]
    summary.pairs += len(rows)
    summary.duplicates += len(outcome.pairs) - len(rows)
    return [{**outcome.of_file, **pair, "path": path} for pair in rows]


def _digest(pair: dict[str, Any]) -> bytes:
    """Without the metadata, which lists a buffer for printf if any kernel of the file prints."""
    code = pair["sass"] + pair["rdna"].partition("\n.amdgpu_metadata\n")[0]
    return hashlib.sha256(code.encode()).digest()


def _text(name: str) -> str:
    """A file's name need not be UTF-8, and Parquet and JSON must be."""
    return os.fsencode(name).decode(errors="backslashreplace")
