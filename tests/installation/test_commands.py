"""The commands that add an extra never ask a package index for warpwave."""

import shlex
import sys

from tests.support import ROOT
from warpwave.installation import commands


def test_a_checkout_is_installed_again_from_its_folder():
    words = shlex.split(commands.install_extra("amd"))
    assert sys.executable in words and words[-2:] == ["-e", f"{ROOT}[amd]"]


def test_any_other_installation_names_the_extras_own_packages(tmp_path, monkeypatch):
    (folder := tmp_path / "warpwave-0.1.0.dist-info").mkdir()
    (folder / "METADATA").write_text(
        "Name: warpwave\nVersion: 0.1.0\nRequires-Dist: numpy>=2\n"
        "Requires-Dist: dask[distributed]>=2025.1; extra == 'cluster'\n"
        "Requires-Dist: pyopencl; extra == 'opencl'\n"
        "Requires-Dist: other; sys_platform == 'plan9' and extra == 'cluster'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(commands, "_CHECKOUT", tmp_path)
    words = shlex.split(commands.install_extra("cluster"))
    assert words[-1] == "dask[distributed]>=2025.1" and words[-2] in ("install", sys.executable)
