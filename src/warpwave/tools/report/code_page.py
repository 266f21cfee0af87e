"""One HTML page of machine code, in which a source line highlights its instructions."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from warpwave.compile.programs import read_program, source_as_text
from warpwave.tools.isa.builds import Build
from warpwave.tools.isa.comparison import Group, diff
from warpwave.tools.isa.listing import Line
from warpwave.tools.report.code_figures import diff_summary, figure_rows, headings
from warpwave.tools.report.templating import TEMPLATES, environment


class _Cell(NamedTuple):
    text: str
    classes: str = ""
    places: str = ""  # the ids of its source lines


@dataclass(frozen=True)
class _Kernel:
    title: str
    figures: list[list[str]]
    columns: list[list[_Cell]]
    remark: str


def render_code_page(
    title: str, builds: Sequence[Build], groups: Sequence[Group], is_diff: bool
) -> str:
    lines = [line for g in groups for one in g.columns if one for line in one.code.lines]
    # The files that hold the kernels come before those that were inlined into them.
    roots = Counter(line.places[-1].path for line in lines if line.places)
    paths = [path for path, _ in roots.most_common()]
    paths += sorted({place.path for line in lines for place in line.places} - set(paths))
    texts = {path: text for path in paths if (text := _lines_of(path))}
    numbers = {path: number for number, path in enumerate(texts)}
    kernels = [_kernel(group, numbers, is_diff) for group in groups]
    cells = (cell for kernel in kernels for column in kernel.columns for cell in column)
    script = (TEMPLATES / "code.js").read_text(encoding="utf-8")
    return (
        environment()
        .get_template("code.html")
        .render(
            title=title,
            builds=builds,
            headings=headings(builds),
            files=[(path.name, text) for path, text in texts.items()],
            with_code={place for cell in cells for place in cell.places.split()},
            kernels=kernels,
            is_diff=is_diff,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _lines_of(path: Path) -> list[str]:
    try:
        return source_as_text(read_program(path)).removesuffix("\n").split("\n")
    except ValueError:  # a `#line` can name any file
        return []


def _kernel(group: Group, numbers: dict[Path, int], is_diff: bool) -> _Kernel:
    def cell(line: Line | None, change: str = "") -> _Cell:
        if line is None:
            return _Cell("", "gap")
        places = (f"f{numbers[path]}-{at}" for path, at in line.places if path in numbers)
        return _Cell(line.text, f"{'label' * line.is_label} {change}".strip(), " ".join(places))

    if is_diff:
        rows = diff(group)
        columns = [
            [cell(row.old, "removed" * row.differs) for row in rows],
            [cell(row.new, "added" * row.differs) for row in rows],
        ]
    else:
        columns = [list(map(cell, one.code.lines)) if one else [] for one in group.columns]
    remark = diff_summary(rows) if is_diff else ""
    return _Kernel(" and ".join(group.signatures), figure_rows(group), columns, remark)
