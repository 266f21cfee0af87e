"""Compiled kernels on disk, and the source text that they are made from."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import warpwave as ww
from warpwave.compile.cache import cached
from warpwave.compile.sources import fingerprint, source_text
from warpwave.core import Kernel
from warpwave.folders import kernels_folder

RECIPE = ("compiler", "1.0", "source")
# Waits for a line on stdin, so that all processes reach the compiler together.
ONE_CALL = """
import sys
import numpy as np
import warpwave as ww
x = np.arange(6, dtype=np.float16).reshape(2, 3)
ww.explain(ww.linear, x, x, device=sys.argv[1])
print("ready", flush=True)
sys.stdin.readline()
print(ww.linear(x, x, device=sys.argv[1], variant="gemv-m1").tolist())
"""
RESULT = "[[5.0, 14.0], [14.0, 50.0]]"


@pytest.fixture(autouse=True)
def empty_cache(home):
    (home / "kernels").unlink()


def start_call(device, **environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", ONE_CALL, str(device)]
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def finish_call(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert output.splitlines()[-1] == RESULT
    return errors


def test_a_recipe_is_built_once():
    assert cached(RECIPE, lambda: b"first") == b"first"
    assert cached(RECIPE, lambda: b"second") == b"first"


@pytest.mark.parametrize("other", [("compiler", "1.1", "source"), ("compiler1", ".0", "source")])
def test_another_recipe_is_another_entry(other):
    cached(RECIPE, lambda: b"first")
    assert cached(other, lambda: b"second") == b"second"


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: entry[:-1] + b"?",
        lambda entry: bytes(len(entry)),
    ],
    ids=["empty", "half", "one byte", "zeros"],
)
def test_a_damaged_entry_is_built_again_and_replaced(damage):
    cached(RECIPE, lambda: b"old" * 100)
    (entry,) = kernels_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(RECIPE, lambda: b"rebuilt") == b"rebuilt"
    assert cached(RECIPE, lambda: b"once more") == b"rebuilt"


def test_a_binary_that_the_runtime_refuses_is_compiled_again(cpu, monkeypatch):
    monkeypatch.setattr("warpwave.compile.opencl.cached", lambda *_: b"for another CPU")
    monkeypatch.setattr(cpu, "_kernels", {})
    assert ww.reduce(np.ones(5, np.float32)) == 5


def test_a_process_killed_while_it_builds_holds_nobody_up():
    dies = "import os; from warpwave.compile.cache import cached; "
    dies += f"cached({RECIPE}, lambda: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", dies], timeout=120).returncode == 9
    assert cached(RECIPE, lambda: b"built") == b"built"


def test_eight_processes_compile_one_kernel_at_once(device):
    processes = [start_call(device) for _ in range(8)]
    try:
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    finally:
        for process in processes:
            print(file=process.stdin, flush=True)
    for process in processes:
        finish_call(process)

    def entries():
        return {(s.st_ino, s.st_mtime_ns) for s in map(os.stat, kernels_folder().iterdir())}

    written = entries()
    assert len(written) == 1 or not device.is_proven  # a first check has kernels of its own
    finish_call(start_call(device))
    assert entries() == written


def test_a_home_that_cannot_be_written_costs_only_a_warning(device, tmp_path):
    # Unlike a folder's permissions, a file in the folder's place also stops root.
    blocked = tmp_path / "file"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(blocked))
    homes["POCL_CACHE_DIR"] = str(tmp_path)  # without one, PoCL offers no device
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("WARPWAVE_HOME")
        patch.delenv("PYOPENCL_NO_CACHE", raising=False)
        errors = finish_call(start_call(device, **homes))
    assert f"compiled kernels cannot be kept in {blocked}" in errors
    assert "Traceback" not in errors


def test_a_failed_compilation_gives_the_log_and_leaves_no_entry(device, tmp_path):
    source = tmp_path / "broken.cl"
    source.write_text(
        '#include "portable/portable.h"\n\nWW_KERNEL(1) void broken(int a) { a = absent; }\n'
    )
    kernel = Kernel.of(source, "broken")
    with pytest.raises(ww.CompileError, match="broken did not compile") as caught:
        device.kernel(kernel)
    assert "absent" in caught.value.log
    # NVIDIA's OpenCL compiler ignores #line, but quotes the line.
    ignores_lines = device.target.arch == "gpu-10de"
    places = ("a = absent;",) if ignores_lines else ("broken.cl:3", "broken.cl(3)")
    assert any(place in caught.value.log for place in places)
    assert list(device.compile_all([kernel])) == [kernel]
    assert not list(kernels_folder().glob("*"))


@pytest.mark.parametrize("value", ["1\n#include <x>", "a b", "1;", "f(x)", "", "1\n"], ids=repr)
def test_text_never_becomes_code_through_a_macro(tmp_path, value):
    with pytest.raises(ValueError, match="a number or a single word"):
        source_text(Kernel.of(tmp_path / "kernel.cl", "kernel", NAME=value))


def test_a_fingerprint_follows_the_code_and_its_headers_but_not_comments(tmp_path):
    def fingerprint_of(name, body, header):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "kernel.cl").write_text(f'#include "step.h"\n{body}\n')
        (folder / "step.h").write_text(header)
        return fingerprint([Kernel.of(folder / "kernel.cl", "kernel")])

    first = fingerprint_of("first", "int a = STEP;", "#define STEP 1")
    assert fingerprint_of("comment", "int a  =  STEP;  // why", "#define STEP 1") == first
    assert fingerprint_of("body", "int a = -STEP;", "#define STEP 1") != first
    assert fingerprint_of("header", "int a = STEP;", "#define STEP 2") != first
    moved = fingerprint_of("moved", "int a = STEP;", "// why\n#define STEP 1")
    assert moved == first


def test_kernels_compile_once_each_and_while_more_are_chosen(cpu, monkeypatch):
    loaded, has_started = [], threading.Event()

    def kernels():
        yield from ("first", "first")
        assert has_started.wait(60)
        yield from ("second", "first")

    monkeypatch.setattr(cpu, "_kernels", {})
    monkeypatch.setattr(cpu, "kernel", lambda kernel: loaded.append(kernel) or has_started.set())
    assert not cpu.compile_all(kernels()) and loaded == ["first", "second"]
