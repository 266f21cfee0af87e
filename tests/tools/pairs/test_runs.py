"""`warpwave pairs`: awkward trees, limits, resuming and a cluster."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.cli import warpwave
from tests.support.machine_code import document_of, needs_compilers, storing, write_files
from tests.support.tuning import is_alive, wait_until
from warpwave.compile import programs
from warpwave.compile.programs import Options
from warpwave.tools.pairs.journal import journal_path
from warpwave.tools.pairs.pairing import Targets, pair_up
from warpwave.tools.pairs.tree import Tree

pytest_plugins = ("tests.support.cluster",)

parquet = pytest.importorskip("pyarrow.parquet", reason="needs the isa extra")
pytestmark = needs_compilers
ODD = """-a "b" 'c', $(touch ran) `touch ran`"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paths_in(out):
    return parquet.read_table(out)["path"].to_pylist()


def test_names_are_just_names_and_a_failure_stops_nothing(tmp_path):
    proof = tmp_path / "ran"
    shell = f'"$(touch {proof})", `touch {proof}`'.replace("/", "")
    kernel_and_main = f'{storing("NEAR + FAR")}int main() {{ fopen("{proof}", "w"); }}\n'
    saved_on_windows = b"\xef\xbb\xbf// caf\xe9\r\n" + storing(1).encode().replace(b"\n", b"\r\n")
    tree = write_files(
        tmp_path / ODD,
        {
            f"{ODD}/{ODD}.cu": f'#include "near.h"\n#include <far.h>\n{kernel_and_main}',
            f"{ODD}/near.h": "#define NEAR sizeof(TEXT)",
            f"../{shell}/far.h": "#define FAR 1000",
            "broken.cu": '#include "error: x.h"\n',
            "error: x.h": "\n\nint misspelt x;",
            os.fsdecode(b"caf\xe9.cu"): saved_on_windows,
            # The same kernel, further down a file and in other company.
            "copy.cu": storing(2, "other") + storing(1) + storing(3, "third"),
            "host.cu": "int main() {}",
            "ptx.cu": '__global__ void k() { asm volatile("membar.gl;"); }',
            "utf16.cu": storing(4).encode("utf-16"),
            ".git/ignored.cu": "no code",
        },
    )
    os.mkfifo(tree / "pipe.cu")
    (tree / "dangling.cu").symlink_to("nowhere")
    define = f'-DTEXT="$(touch {proof}), `touch {proof}`"'
    summary = document_of("pairs", tree, "-o", "o.parquet", "-I", shell, define, status=1)
    assert {one["path"]: one["reason"] for one in summary["failed"]} == {
        "broken.cu": 'nvcc: error: x.h(3): error: expected a ";"',
        "dangling.cu": "No such file or directory",
        "pipe.cu": "it is not a regular file",
        "ptx.cu": "k(): clang: error: invalid instruction: membar.gl",
        "utf16.cu": "it is saved as UTF-16, which the compilers do not read: save it as UTF-8",
    }
    assert (summary["files"], summary["pairs"], summary["duplicates"]) == (9, 4, 1)
    assert summary["without_kernels"] == ["host.cu"]
    assert paths_in("o.parquet") == ["caf\\xe9.cu", "copy.cu", "copy.cu", f"{ODD}/{ODD}.cu"]
    last, stored = parquet.read_table("o.parquet").to_pylist()[-1], 1000 + len(define) - 8
    assert f"{stored:#x}" in last["sass"]
    assert f"{stored:#x}" in last["rdna"]
    assert not list(tmp_path.rglob("ran"))
    assert not journal_path(tmp_path / "o.parquet").exists()


def test_the_limits_of_time_memory_and_size(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "MAX_SOURCE_BYTES", 99)
    tree = write_files(tmp_path / "tree", {"long.cu": " " * 100, "waits.cu": '#include "pipe"'})
    os.mkfifo(tree / "pipe")
    long, waits = document_of("pairs", tree, "-o", "o", "--timeout", 0.7, status=1)["failed"]
    assert "larger than the limit" in long["reason"]
    assert waits["reason"] == "nvcc: error: the time limit of 0.7 s has passed"
    assert paths_in("o") == []
    (tree / "waits.cu").write_text('#include "/dev/zero"')
    _, grows = document_of("pairs", tree, "-o", "o", "--memory", 300, status=1)["failed"]
    assert grows["reason"] == "nvcc: error: the memory limit of 300 MiB was reached"


def test_a_run_resumes_after_a_kill_and_sees_a_changed_header(tmp_path):
    files = {"a.cu": storing(1), "b.cu": f'#include "b.h"\n{storing("B")}', "b.h": "#define B 2"}
    tree = write_files(tmp_path / "tree", files | {"c.cu": f'#include "pipe"\n{storing(3)}'})
    os.mkfifo(tree / "pipe")  # where the compiler waits until we end the run
    command = [sys.executable, "-m", "warpwave", "pairs", tree, "-o", "o", "--jobs", "1"]
    (tmp_path / "o").write_text("an earlier data set")

    def stop_at_the_pipe(how):
        def writer():
            try:
                return [os.open(tree / "pipe", os.O_WRONLY | os.O_NONBLOCK)]
            except OSError:
                return None

        settings = os.environ | {"TMPDIR": str(tmp_path)}
        run = psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=settings)
        (pipe,) = wait_until(writer)
        compilers = run.children(recursive=True)
        assert list(tmp_path.glob("warpwave-*"))
        second = warpwave("pairs", tree, "-o", "o")
        assert (second.exit_code, "another run" in second.stderr) == (2, True)
        run.send_signal(how)
        status = run.wait(30)
        wait_until(lambda: not any(map(is_alive, compilers)))
        assert not list(tmp_path.glob("warpwave-*"))
        os.close(pipe)
        return status, run.stderr.read()

    assert stop_at_the_pipe(signal.SIGKILL)[0] == -signal.SIGKILL
    status, said = stop_at_the_pipe(signal.SIGINT)
    assert (status, said.startswith("Interrupted. The same command")) == (130, True)
    assert (tmp_path / "o").read_text() == "an earlier data set"
    (tree / "pipe").unlink()
    write_files(tree, {"pipe": "", "b.h": "#define B 0x777"})
    summary = document_of("pairs", tree, "-o", "o")
    assert (summary["resumed"], paths_in("o")) == (1, ["a.cu", "b.cu", "c.cu"])
    assert "0x777" in parquet.read_table("o")["sass"][1].as_py()


def test_a_program_travels_with_its_nearest_headers(tmp_path):
    files = {
        "one/src/k.cu": f'#include "../up.h"\n#include <lib/value.h>\n{storing("*out ^ UP")}',
        "one/up.h": "#define UP (0x100 + VALUE)",
        "one/include/lib/value.h": '#include "detail.h"',
        "one/include/lib/detail.h": "#define VALUE 0x23",
        "another/lib/value.h": "#define VALUE 0",
    }
    program = Tree(write_files(tmp_path / "tree", files), Options()).program("one/src/k.cu")
    shutil.rmtree(tmp_path / "tree")
    (pair,) = pair_up(program, Targets("sm_90", "gfx942")).pairs
    assert "0x123" in pair["sass"]
    assert "0x123" in pair["rdna"]


def test_a_cluster_does_the_compiling(cluster, tmp_path, monkeypatch):
    tree = write_files(tmp_path / "tree", {"a.cu": storing(1), "b.cu": "\nno code"})
    monkeypatch.setenv("PATH", "")  # so nothing here could
    summary = document_of("pairs", tree, "-o", "o", "--scheduler", cluster.address, status=1)
    assert paths_in("o") == ["a.cu"]
    assert summary["failed"][0]["reason"].startswith("nvcc: b.cu(2): error")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent", "-o", "o"], "no such folder"),
        (["empty", "-o", "o"], "holds no .cu file"),
        ([".", "-o", "k.cu"], "it is the input"),
        ([".", "-o", "absent/o"], "there is no folder"),
        ([".", "-o", "notes"], "notes.partial: file is not a database"),
        ([".", "-o", "o", "--amd", "sm_80"], "expected one of gfx900"),
        ([".", "-o", "o", "--nvidia", "sm_1"], "expected one of sm_75"),
        ([".", "-o", "o", "-D", "A=1\n#error"], "on one line"),
        ([".", "-o", "o", "-I", "absent"], "-I absent"),
        ([".", "-o", "o", "--std", "c99"], "c++17"),
        ([".", "-o", "o", "--timeout", "nan"], "--timeout"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(tmp_path, arguments, words):
    files = {"k.cu": storing(1), "notes.partial": "Somebody's own notes, of some length." * 9}
    write_files(tmp_path, files | {"empty/a.txt": ""})
    run = warpwave("pairs", *arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    assert words in run.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.parametrize("arguments", ["pairs . -o o", "asm k.cu", "asm reduce"])
def test_the_command_line_starts_without_the_extras_and_names_them(tmp_path, arguments):
    write_files(tmp_path, {"k.cu": storing(1)})
    absent = "pyarrow nvidia ziglang distributed elftools cxxfilt rapidfuzz cuda rocm"
    start = f"import sys; sys.modules.update(dict.fromkeys({json.dumps(absent.split())}))"
    script = f"{start}; from warpwave.cli import main; main()"
    command = [sys.executable, "-c", script, *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": ""})
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert 'needs the "isa" extra' in run.stderr
