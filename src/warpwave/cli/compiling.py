"""The options that `asm` and `pairs` pass on to the compilers."""

from pathlib import Path
from typing import Annotated

import typer

IncludeOption = Annotated[
    list[Path] | None, typer.Option("-I", metavar="FOLDER", help="Look for headers here too.")
]
DefineOption = Annotated[
    list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")
]
StandardOption = Annotated[str, typer.Option("--std", metavar="c++NN", help="The language.")]
