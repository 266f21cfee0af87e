"""warpwave beside the user's own forks and PyOpenCL code, each in a new interpreter."""

import os
import subprocess
import sys

import pytest

import warpwave as ww


def printed_by(script, **environment):
    command = [sys.executable, "-W", "ignore", "-c", script]
    inherited = {k: v for k, v in os.environ.items() if k != "PYOPENCL_NO_CACHE"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=inherited | environment, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


FORKING = """
import os, signal, threading
import numpy as np
import warpwave as ww
from warpwave.backends import get_device

def in_child():
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            print(ww.reduce(x), flush=True)
        except ww.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child hung"

x, cpu = np.ones(1 << 20, np.float32), get_device("cpu")
ww.reduce(x)
in_child()

inside, may_leave, wait_for = threading.Event(), threading.Event(), cpu.wait_for
cpu.wait_for = lambda stream: (inside.set(), may_leave.wait(), wait_for(stream))
(thread := threading.Thread(target=ww.reduce, args=(x,))).start()
inside.wait()
cpu.wait_for = wait_for
in_child()
may_leave.set()
thread.join()
in_child()
print(ww.reduce(x))
"""


def test_a_forked_child_works_or_says_why_not(cpu):
    before, during, after, parent = printed_by(FORKING)
    assert "forked while another thread was in a call" in during and '"spawn"' in during
    expected = parent if cpu.survives_fork else "cpu was opened before this process was forked"
    assert before.startswith(expected) and after.startswith(expected)
    assert float(parent) == 1 << 20


OWN_PYOPENCL = """
import contextlib, os
import numpy as np
import pyopencl as cl
import pyopencl.array

if {is_first}:
    with contextlib.suppress(cl.Error):  # there may be no runtime but the one in the extra
        cl.create_some_context(interactive=False)
environment = dict(os.environ)
import warpwave as ww
print(ww.reduce(np.ones(5, np.int32)), [str(device) for device in ww.devices()])
print(environment == os.environ, cl._PYOPENCL_NO_CACHE)
handle = ww.backends.get_device("cpu").handle
print({is_first} or handle.platform in cl.get_platforms())
context = cl.Context([handle])
x = pyopencl.array.to_device(cl.CommandQueue(context), np.ones(3, np.int32))
print(ww.scan(x + x))
"""


@pytest.mark.parametrize("is_first", [True, False])
def test_the_users_own_pyopencl_code_may_come_first_or_last(cpu, tmp_path, is_first):
    names = [str(device) for device in ww.devices()]
    lines = printed_by(OWN_PYOPENCL.format(is_first=is_first), XDG_CACHE_HOME=str(tmp_path))
    assert lines == [f"5 {names}", "True False", "True", "[2 4 6]"]
