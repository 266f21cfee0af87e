"""On the CPU, a call on tensors keeps to PyTorch's number of threads."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import warpwave as ww
from tests.support.calls import CALLS, converted, first_result
from tests.support.pytorch import operands
from warpwave.ops.common.thread_pools import with_threads

# Prints how many threads used over a quarter of the busiest one's CPU time.
BUSY_THREADS = """
import sys
import psutil, torch
import warpwave as ww
from warpwave.torch import always_serve, swap_linears

def cpu_seconds():
    return {one.id: one.user_time + one.system_time for one in psutil.Process().threads()}

def busy_threads(call):
    call()
    before, used = cpu_seconds(), []
    while sum(used) < 1:
        call()
        used = [seconds - before.get(one, 0) for one, seconds in cpu_seconds().items()]
    return sum(seconds > max(used) / 4 for seconds in used)

layer = swap_linears(torch.nn.Linear(2048, 2048, dtype=torch.bfloat16)).requires_grad_(False)
x, array = torch.ones(1024, 2048, dtype=torch.bfloat16), torch.ones(1024, 1024).numpy()
with always_serve():
    print(busy_threads(lambda: layer(x)))
    torch.set_num_threads(2)
    print(busy_threads(lambda: layer(x)))
    torch.set_num_threads(1)
    print(busy_threads(lambda: ww.linear(x, layer.weight)))
print(busy_threads(lambda: ww.linear(array, array)))
"""


@pytest.fixture
def limited(cpu):
    if not cpu._can_limit_threads or cpu.target.compute_units < 2:
        pytest.skip("needs Intel's OpenCL runtime and several CPUs")
    return cpu


def test_no_more_threads_are_busy_than_pytorch_has(limited):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment.pop("MKL_NUM_THREADS", None)
    command = [sys.executable, "-W", "ignore", "-c", BUSY_THREADS]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert not done.returncode, done.stderr
    by_variable, by_function, direct, on_arrays = map(int, done.stdout.split())
    assert (by_variable, by_function, direct) == (1, 2, 1) and on_arrays > 1


@pytest.mark.parametrize("name", CALLS)
def test_one_thread_gives_the_same_bits(limited, name):
    function, *arguments = converted(name, torch.tensor)
    with with_threads("torch", limited.target.compute_units):
        expected = first_result(function(*arguments))
    with with_threads("torch", 1):
        assert torch.equal(first_result(function(*arguments)), expected)


def test_callers_of_one_thread_each_keep_their_own_arguments(limited):
    inputs = [operands("cpu", (64,), 256, 256) for _ in range(3)]
    expected = [ww.linear(*one) for one in inputs]
    start = threading.Barrier(len(inputs))

    def repeat(one):
        start.wait()
        return [ww.linear(*one) for _ in range(50)]

    with with_threads("torch", 1), ThreadPoolExecutor(len(inputs)) as threads:
        for results, right in zip(threads.map(repeat, inputs), expected, strict=True):
            assert all(torch.equal(result, right) for result in results)


def test_the_limits_of_callers_add_up_and_end_with_a_call_that_has_none(limited):
    from warpwave.backends.opencl_threads import pool

    array = np.ones((4, 4), np.float32)
    ww.linear(array, array)
    tbb = ctypes.CDLL("libtbb.so.12", os.RTLD_NOLOAD)
    allowed = tbb["_ZN3tbb6detail2r127global_control_active_valueEi"]
    before = allowed(0)
    with pool.limited_to(1):
        assert allowed(0) == 1
        with pool.limited_to(1):
            assert allowed(0) == 2
        assert allowed(0) == 1
    ww.linear(array, array)
    assert allowed(0) == before > 1
