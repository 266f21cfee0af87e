"""`ww.record` and its file: shared by processes, kept when a block fails, and on a full disk."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import warpwave as ww
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import GEMM
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.runtime import dispatch

PATH = Path("shapes.csv")
# It obeys each line of its input, and answers when it has. It opens no device.
RANK = """
import contextlib, os, sys
import warpwave as ww
from warpwave.ops import GEMM
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.runtime.dispatch import observers

def run(*sizes):
    for size in sizes:
        observers[0](LinearProblem(size, 8, 8), "numpy")

def run_gemm():
    observers[0](GEMM.typical, "numpy")

def begin():
    blocks.enter_context(ww.record("shapes.csv"))

blocks = contextlib.ExitStack()
end = blocks.close
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Rank(subprocess.Popen):
    def tell(self, line):
        print(line, file=self.stdin, flush=True)

    def wait_for_it(self):
        assert self.stdout.readline() == "\n"

    def do(self, line):
        self.tell(line)
        self.wait_for_it()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    command, pipes = [sys.executable, "-c", RANK], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Rank(command, stdin=pipes, stdout=pipes, text=True))


def run(*sizes):
    for size in sizes:
        for observe in dispatch.observers:
            observe(LinearProblem(size, 8, 8), "numpy")


def record(*sizes):
    with ww.record(PATH):
        run(*sizes)


def sizes():
    return [row.problem.M for row in read_shapes(PATH) if row.problem.op == "linear"]


def files():
    return sorted(path.name for path in Path().iterdir())


@contextlib.contextmanager
def room_for(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # as Python starts; OpenCL's LLVM would crash
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_ranks_that_write_at_once_leave_each_row_once_and_replace_an_earlier_run(start):
    record(9999, 1)
    ranks = [start() for _ in range(3)]
    for rank in ranks:
        rank.do("begin()")
    for at, rank in enumerate(ranks):
        widening = "run_gemm()" if at == 1 else "pass"
        rank.tell(f"run(*range(1, 200)); {widening}; run(*range(200 + {at}, 500, 3)); end()")
    for rank in ranks:
        rank.wait_for_it()
    assert sorted(sizes()) == list(range(1, 500))
    assert GEMM.typical in [row.problem for row in read_shapes(PATH)]
    assert (len(PATH.read_text().splitlines()), files()) == (501, [PATH.name])
    record(7)
    assert sizes() == [7]


def test_a_rank_may_end_before_another_begins_and_a_later_run_replaces_both(start):
    record(99)
    quick, slow = start(), start()
    quick.communicate("begin(); run(1, 2); end()")
    slow.do("begin(); run(2, 3); end()")
    assert sizes() == [1, 2, 3]
    slow.do("begin(); run(4); end()")
    assert sizes() == [1, 2, 3, 4]
    start().do("begin(); run(5); end()")
    assert (sizes(), files()) == ([5], [PATH.name])


def test_a_killed_process_loses_neither_its_rows_nor_the_earlier_ones(start):
    record(1, 2)
    server = start()
    server.do("begin(); run(3, 2)")
    with ww.record(PATH):
        run(4)
        server.kill()
        server.wait()
    assert sizes() == [1, 2, 3, 4]
    (server := start()).do("begin(); run(5)")
    server.kill()
    server.wait()
    assert sizes() == [1, 2, 3, 4, 5]
    record(6)
    assert (sizes(), files()) == ([6], [PATH.name])


def test_forked_children_add_their_rows_even_after_the_parent_has_ended(start):
    record(99)
    parent = start()
    parent.do("begin(); run(1); gate, opener = os.pipe()")
    parent.do("os.fork() or (run(2), end(), os._exit(0)); os.wait()")
    parent.do("os.fork() or (os.read(gate, 1), run_gemm(), run(4), os._exit(0))")
    parent.do("run(3); end(); os.write(opener, b'.'); os.wait()")
    assert (sizes(), files()) == ([1, 2, 3, 4], [PATH.name])


def test_nested_blocks_and_threads_share_a_file_under_any_of_its_names():
    record(99)
    Path("link.csv").symlink_to(PATH)
    with ww.record(PATH):
        run(1)
        with ww.record("link.csv"):
            run(2)
        (thread := threading.Thread(target=record, args=[3])).start()
        thread.join()
        run(4)
    assert (sizes(), Path("link.csv").is_symlink()) == ([1, 2, 3, 4], True)
    assert not dispatch.observers


def test_a_block_without_a_call_leaves_the_file_as_it_is():
    PATH.write_text(earlier := "M;N;K\n1;8;8")
    with pytest.raises(KeyError), ww.record(PATH):
        raise KeyError
    record()
    assert (PATH.read_text(), files()) == (earlier, [PATH.name])


def test_a_block_that_raises_adds_its_rows_to_the_earlier_ones():
    PATH.write_text("M,N,K\n1,8,8")
    PATH.chmod(0o640)
    with pytest.raises(KeyError), ww.record(PATH):
        run(2)
        raise KeyError
    assert (sizes(), files(), PATH.stat().st_mode & 0o777) == ([1, 2], [PATH.name], 0o640)


def test_a_file_of_another_kind_is_set_aside_until_the_block_has_ended_well():
    PATH.write_text(earlier := "M;N;K\n1;8;8")
    with ww.record(PATH):
        run(2)
        assert (sizes(), Path("shapes.csv.earlier").read_text()) == ([2], earlier)
    assert (sizes(), files()) == ([2], [PATH.name])


def test_on_a_full_disk_the_model_runs_on(cpu):
    x = np.ones((2, 8), np.float32)
    ww.linear(x, x)  # compiling needs room of its own
    record(1, 2, 3)
    earlier = PATH.read_bytes()
    with pytest.warns(UserWarning, match="cannot record") as said, room_for(20), ww.record(PATH):
        assert ww.linear(x, x).tolist() == [[8, 8], [8, 8]]
        run(4)
    assert (len(said), PATH.read_bytes(), files()) == (1, earlier, [PATH.name])


@pytest.mark.parametrize("room", range(400, 440, 13))
def test_a_disk_that_fills_up_cuts_no_row(room):
    with pytest.warns(UserWarning, match="cannot record") as said, room_for(room):
        record(*range(1000, 1020))
    assert (len(said), files()) == (1, [PATH.name])
    assert 1 < len(found := read_shapes(PATH)) < 20
    assert [row.problem for row in found] == [LinearProblem(m, 8, 8) for m in sizes()]
    assert PATH.read_text().endswith("rows,rows,False,False,False,False,numpy\n")


def test_rows_that_found_no_room_are_written_when_there_is():
    with pytest.warns(UserWarning, match="cannot record"), ww.record(PATH):
        with room_for(0):
            run(1, 2)
        run(3)
    assert sorted(sizes()) == [1, 2, 3]


def test_a_pipe_is_not_replaced_and_the_null_device_takes_anything():
    os.mkfifo(PATH)
    with pytest.warns(UserWarning, match="not a regular file"):
        record(1)
    assert (PATH.is_fifo(), files()) == (True, [PATH.name])
    with warnings.catch_warnings(action="error"), ww.record(os.devnull):
        run(1)


@pytest.mark.parametrize(("path", "error"), [("a/b", FileNotFoundError), (".", IsADirectoryError)])
def test_a_wrong_path_raises_before_the_block(path, error):
    with pytest.raises(error):
        ww.record(path).__enter__()
    assert (dispatch.observers, files()) == ([], [])
