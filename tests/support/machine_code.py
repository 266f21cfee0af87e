"""What the tests of `asm` and `pairs` share."""

import json
from pathlib import Path

import pytest

import warpwave as ww
from tests.support.cli import warpwave
from warpwave.tools.pairs.pairing import tools

PROGRAMS = Path(__file__).with_name("programs")


def _missing_tool():
    try:
        tools()
    except ww.Error as error:
        return str(error)
    return ""


needs_compilers = pytest.mark.skipif(bool(reason := _missing_tool()), reason=reason)


def document_of(*arguments, status=0):
    run = warpwave(*arguments, "--json")
    assert run.exit_code == status, run.stderr + run.stdout
    return json.loads(run.stdout)


def write_files(folder, files):
    for name, contents in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder


def storing(value, name="store"):
    return f"__global__ void {name}(int *out) {{ if (*out) out[*out] = {value}; }}\n"
