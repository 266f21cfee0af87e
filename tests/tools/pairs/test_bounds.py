"""`warpwave pairs`: which files may reach a data set, and when an earlier one stays."""

from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.cli import warpwave
from tests.support.machine_code import document_of, needs_compilers, storing, write_files
from warpwave.compile.programs import Options
from warpwave.tools.pairs.pairing import Targets, pair_up
from warpwave.tools.pairs.tree import Tree

parquet = pytest.importorskip("pyarrow.parquet", reason="needs the isa extra")
pytestmark = needs_compilers
OUTSIDE = " is outside the tree, the -I folders and the system's headers"
USE = storing("VALUE")


@pytest.fixture(autouse=True)
def _beside_a_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secrets = {"value.h": "#define VALUE 0x5ec", "k.cu": storing(0x5EC), "text": "#error SECRET"}
    write_files(tmp_path / "secret", secrets)


def link(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(Path(target).absolute())


def reasons(summary):
    return {one["path"]: one["reason"] for one in summary["failed"]}


def test_what_lies_outside_fails_the_file_and_is_not_quoted(tmp_path):
    secret = tmp_path / "secret"
    only_clang = "#ifdef __clang__\n{}\n#endif\n".format
    incbin = rf'asm volatile(".incbin \"{secret}/text\"");'
    files = {
        "up.cu": f'#include "../secret/value.h"\n{USE}',
        "macro.cu": f'#define NAME "{secret}/text"\n#include NAME\n#include "absent.h"',
        "nested.cu": f'#include "nested.h"\n{USE}',
        "nested.h": "#include <folder/value.h>",
        "probe.cu": f'#if __has_include("../secret/value.h")\n#endif\n{storing(1)}',
        "embed.cu": storing(1) + only_clang(f'char text[] = {{\n#embed "{secret}/text"\n}};'),
        "assembly.cu": f"__global__ void k() {{\n{only_clang(incbin)}}}",
        "good #1.cu": f'#ifdef _WIN32\n#include "../secret/text"\n#endif\n#include "a $.h"\n{USE}',
    }
    write_files(Path("tree"), files | {"../given/value.h": "#define VALUE 0x600d"})
    link("tree/link.cu", "secret/k.cu")
    link("tree/a $.h", "given/value.h")
    link("given/folder", "secret")
    assert reasons(document_of("pairs", "tree", "-o", "o", "-I", "given", status=1)) == {
        "link.cu": "it is a link that leads outside the tree and the -I folders",
        "up.cu": f"../secret/value.h{OUTSIDE}",
        "macro.cu": f"{secret}/text{OUTSIDE}",
        "nested.cu": f"{tmp_path}/given/folder/value.h{OUTSIDE}",
        "probe.cu": f"{secret}/value.h{OUTSIDE}",
        "embed.cu": f"{secret}/text{OUTSIDE}",
        "assembly.cu": "its inline assembly reads another file, with .incbin",
    }
    (row,) = parquet.read_table("o").to_pylist()
    assert (row["path"], "0x600d" in row["sass"]) == ("good #1.cu", True)


def test_nothing_from_outside_travels_to_a_cluster(tmp_path):
    write_files(Path("tree"), {"k.cu": f'#include "link.h"\n{USE}'})
    link("tree/link.h", "secret/value.h")
    program = Tree(Path("tree"), Options()).program("k.cu")
    assert not any(program.shipped_headers.values())
    failure = pair_up(program, Targets("sm_80", "gfx1100")).failure
    assert failure == f"{tmp_path}/tree/link.h{OUTSIDE}"


def test_a_resumed_run_sees_that_a_header_named_by_a_macro_now_leads_outside(monkeypatch):
    files = {"k.cu": f'#define NAME "value.h"\n#include NAME\n{USE}', "value.h": "#define VALUE 1"}
    write_files(Path("tree"), files)

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(parquet, "ParquetWriter", interrupt)
        assert warpwave("pairs", "tree", "-o", "o").exit_code == 130
    Path("tree/value.h").unlink()
    link("tree/value.h", "secret/value.h")
    assert reasons(document_of("pairs", "tree", "-o", "o", status=1)) == {
        "k.cu": f"value.h{OUTSIDE}"
    }


def test_equally_near_headers_fail_the_file_that_needs_one():
    files = {
        "src/torn.cu": f'#include "only.h"\n#include "config.h"\n{USE}',
        # The system has time.h, and the folder of only.h must not hide the nearer value.h.
        "src/sure.cu": f'#include <time.h>\n#include "only.h"\n#include "value.h"\n{USE}',
        "src/near/value.h": "#define VALUE 0x600d",
        "a/only.h": "",
        **dict.fromkeys(("a/config.h", "a/value.h", "b/config.h"), "#define VALUE 1"),
        **dict.fromkeys(("a/time.h", "b/time.h"), "#error"),
    }
    summary = document_of("pairs", write_files(Path("tree"), files), "-o", "o", status=1)
    assert reasons(summary) == {
        "src/torn.cu": "config.h is ambiguous: a/config.h and b/config.h are equally near."
        " Choose with -I"
    }
    assert "0x600d" in parquet.read_table("o")["sass"][0].as_py()


@pytest.mark.parametrize(("source", "status"), [("no code", 1), ("int main() {}", 0)])
def test_a_run_without_pairs_leaves_the_earlier_data_set(source, status):
    write_files(Path(), {"tree/k.cu": source, "o": "earlier"})
    run = warpwave("pairs", "tree", "-o", "o")
    assert (run.exit_code, Path("o").read_bytes()) == (status, b"earlier")
    assert run.stdout.endswith("o is left as it was: no file gave a pair.\n")


def test_the_help_and_the_manual_tell_of_nvidias_licence():
    page = (ROOT / "docs" / "machine-code.md").read_text(encoding="utf-8")
    for text in (warpwave("pairs", "--help").stdout, page):
        assert "NVIDIA's licence forbids disassembling" in " ".join(text.split())
