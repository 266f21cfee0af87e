"""Kernels, templates and tables are files, which a wheel can leave out unnoticed."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT


def test_the_wheel_holds_every_file_of_the_package_and_the_command(tmp_path):
    pytest.importorskip("hatchling", reason="needs hatchling to build the wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (path,) = tmp_path.glob("*.whl")
    sources = {
        file.relative_to(ROOT / "src").as_posix()
        for file in (ROOT / "src" / "warpwave").rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {Path(name).suffix for name in sources} >= {".cl", ".cu", ".h", ".html", ".css"}
    with zipfile.ZipFile(path) as wheel:
        assert sources - set(wheel.namelist()) == set()
        (entry_points,) = (name for name in wheel.namelist() if name.endswith("entry_points.txt"))
        assert b"warpwave = warpwave.cli:main" in wheel.read(entry_points)
        (metadata,) = (name for name in wheel.namelist() if name.endswith("METADATA"))
        # Our messages list an extra's packages, and must not send anyone to an index for ours.
        assert b"Requires-Dist: warpwave" not in wheel.read(metadata)
        for extra in (b"cuda", b"cuda12", b"cuda13", b"isa", b"all"):
            assert b"Provides-Extra: %s\n" % extra in wheel.read(metadata)
