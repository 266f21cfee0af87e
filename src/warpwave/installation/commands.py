"""Commands that change this Python's packages.

None names warpwave: it is on no package index, where that name could be anybody's.
"""

import importlib.metadata
import importlib.util
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

_CHECKOUT = Path(__file__).parents[3]


def install(*arguments: str) -> str:
    return _pip("install", *arguments)


def uninstall(*packages: str) -> str:
    return _pip("uninstall", *packages)


def install_extra(extra: str) -> str:
    if (_CHECKOUT / "src" / "warpwave").is_dir() and (_CHECKOUT / "pyproject.toml").is_file():
        return install("-e", f"{_CHECKOUT}[{extra}]")
    # The wheel or repository that we came from may be gone, so name the packages themselves.
    if packages := list(dict.fromkeys(_packages_of(extra))):
        return install(*packages)
    return install(f"PATH/TO/CHECKOUT[{extra}]")  # a bare copy of the package has no metadata


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _packages_of(extra: str) -> Iterator[str]:
    listed = importlib.metadata.requires("warpwave") if installed_version("warpwave") else ()
    for one in map(Requirement, listed or ()):
        # The build back end has already expanded the extras that name other extras.
        if one.marker and one.marker.evaluate({"extra": extra}):
            one.marker = None
            yield str(one)


def _pip(verb: str, *arguments: str) -> str:
    """A plain `pip` may belong to another environment, and those that uv makes have none."""
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", verb, *arguments])
    return shlex.join(["uv", "pip", verb, "--python", sys.executable, *arguments])
