"""`warpwave pairs`."""

import dataclasses
import io
from pathlib import Path
from typing import Annotated

import typer

from warpwave.cli.common import (
    MAX_PRINTED_ROWS,
    SOME_FAILED,
    JsonFlag,
    exit_on_error,
    note,
    print_json,
    progress,
    say,
)
from warpwave.cli.compiling import DefineOption, IncludeOption, StandardOption
from warpwave.cli.outputs import replacing, require_writable, why_kept
from warpwave.compile.limited import Limits
from warpwave.compile.programs import Options
from warpwave.tools.isa.chips import require_known
from warpwave.tools.pairs.journal import journal_path, opened_journal
from warpwave.tools.pairs.pairing import Targets
from warpwave.tools.pairs.run import compile_tree, describe_run, open_pool
from warpwave.tools.pairs.table import Summary, require_arrow, write_table
from warpwave.tools.pairs.tree import Tree
from warpwave.tools.report.rows import counted

_RESUME = "Interrupted. The same command goes on from the files that are finished."
_MAX_JOBS = 4096
_MAX_SECONDS = 24 * 3600
_MIN_MEBIBYTES, _MAX_MEBIBYTES = 256, 2**30


def pairs(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A tree of .cu files.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The Parquet file.")],
    nvidia: Annotated[str, typer.Option(metavar="ARCH", help="NVIDIA's target.")] = "sm_80",
    amd: Annotated[str, typer.Option(metavar="ARCH", help="AMD's target.")] = "gfx1100",
    includes: IncludeOption = None,
    defines: DefineOption = None,
    standard: StandardOption = Options.standard,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=_MAX_JOBS, help="Files at once. Else one a core."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The most time for one file.")
    ] = Limits.seconds,
    memory: Annotated[
        int,
        typer.Option(
            metavar="MIB", min=_MIN_MEBIBYTES, max=_MAX_MEBIBYTES, help="The most for one compiler."
        ),
    ] = Limits.mebibytes,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compile on this Dask cluster.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile a tree of CUDA programs for both vendors, and write each kernel's SASS and RDNA.

    NVIDIA's licence forbids disassembling the output of its tools in order to
    translate it for another vendor's platform. The sass column is such a
    disassembly, so check_output your own use of the data by section 1.2, item 8, of
    the licence that comes with nvdisasm.
    """
    with exit_on_error(_RESUME):
        require_known("--nvidia", nvidia, "sm_")
        require_known("--amd", amd, "gfx")
        if not 0 < timeout <= _MAX_SECONDS:
            raise ValueError(f"--timeout {timeout:g}: expected seconds above 0, up to a day")
        options = Options(
            (*(includes or ()),), (*(defines or ()),), standard, Limits(timeout, memory)
        )
        tree, targets = Tree(folder, options), Targets(nvidia, amd)
        require_writable({"--out": out}, (tree.root / source for source in tree.sources))
        require_arrow()
        with open_pool(jobs, scheduler) as pool:
            run, resumed = describe_run(targets, pool), 0
            with opened_journal(journal_path(out)) as journal:
                with progress("Compiling", len(tree.sources)) as advance:
                    for was_finished in compile_tree(tree, targets, run, pool, journal):
                        resumed += was_finished
                        advance()
                has_pairs = any(journal.outcome(source).pairs for source in tree.sources)
                kept = why_kept(out, None if has_pairs else "no file gave a pair")
                with io.BytesIO() if kept else replacing(out) as file:
                    summary = dataclasses.replace(write_table(file, tree, journal), resumed=resumed)
        if as_json:
            print_json(dataclasses.asdict(summary))
            if kept:
                note(kept)
        else:
            _print_summary(summary)
            say(kept or _what_was_written(summary, out))
    if summary.failed:
        raise typer.Exit(SOME_FAILED)


def _print_summary(summary: Summary) -> None:
    for one in summary.failed[:MAX_PRINTED_ROWS]:
        say(f"{one['path']} failed: {one['reason']}", style="red")
    for one in summary.unpaired[:MAX_PRINTED_ROWS]:
        say(f"{one['path']}: no pair for {one['signature']}: {one['reason']}", style="yellow")
    if max(len(summary.failed), len(summary.unpaired)) > MAX_PRINTED_ROWS:
        say("... and more, which --json lists")
    remarks = {
        "failed": len(summary.failed),
        "without kernels": len(summary.without_kernels),
        "finished by an earlier run": summary.resumed,
    }
    files = ", ".join(f"{count:,} {remark}" for remark, count in remarks.items() if count)
    say(f"{counted(summary.files, 'file')}{f': {files}' if files else ''}.")


def _what_was_written(summary: Summary, out: Path) -> str:
    dropped = f" Dropped {counted(summary.duplicates, 'duplicate')}." * bool(summary.duplicates)
    return f"Wrote {counted(summary.pairs, 'pair')} to {out}.{dropped}"
