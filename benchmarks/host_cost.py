"""What `ww.linear` costs the host beside `F.linear`, and how many kernels a sweep of M compiles.

python benchmarks/host_cost.py
"""

import functools
import gc
import statistics
import sys
import time

import torch
import torch.nn.functional as F

import warpwave as ww
from warpwave.backends import get_device
from warpwave.runtime import dispatch
from warpwave.torch import swap_linears

# Far fewer launches than fill the GPU's queue, which is emptied between samples.
CALLS = 128
ROUNDS = 60
# As in a model, each call has other addresses than the one before.
COPIES = 4
N = K = 4096
MAX_M = 4096
PLACE = {"device": "cuda:0", "dtype": torch.bfloat16}


def host_microseconds(calls):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for function, arguments in calls:
        function(*arguments)
    return 1e6 * (time.perf_counter() - began) / len(calls)


def compare(label, theirs, ours):
    workloads = [calls * (CALLS // len(calls)) for calls in (theirs, ours)]
    timings = [[host_microseconds(calls) for calls in workloads] for _ in range(ROUNDS + 1)]
    their_us, our_us = map(statistics.median, zip(*timings[1:], strict=True))
    print(f"{label:28} {their_us:10.2f} {our_us:12.2f} {our_us / their_us:7.2f}×")


def report_host_cost():
    print(f"{f'N = K = {N}':28} PyTorch µs  warpwave µs    ratio")
    for m, bias in [(1, False), (16, False), (16, True), (128, False), (2048, False)]:
        operands = [
            (torch.randn(m, K, **PLACE), torch.randn(N, K, **PLACE))
            + ((torch.randn(N, **PLACE),) if bias else ())
            for _ in range(COPIES)
        ]
        workloads = ([(linear, one) for one in operands] for linear in (F.linear, ww.linear))
        compare(f"linear, M={m}{', bias' * bias}", *workloads)
    make_layer = functools.partial(torch.nn.Linear, K, N, False)
    plain = [make_layer(**PLACE) for _ in range(COPIES)]
    swapped = [swap_linears(make_layer(**PLACE)) for _ in range(COPIES)]
    # We take the first of these calls, and leave the others to PyTorch.
    for m, with_grad in [(16, False), (17, False), (16, True)]:
        x = torch.randn(m, K, **PLACE)
        workloads = ([(layer, (x,)) for layer in layers] for layers in (plain, swapped))
        with torch.set_grad_enabled(with_grad):
            compare(f"nn.Linear, M={m}{', with grad' * with_grad}", *workloads)


def report_sweep(prepared):
    loaded = get_device(PLACE["device"])._kernels
    loaded.clear()
    dispatch.forget()
    x, weight = torch.randn(MAX_M, K, **PLACE), torch.randn(N, K, **PLACE)
    if prepared:
        ww.prepare(ww.linear, x[:1], weight, max_m=MAX_M)
    gc.disable()  # as in timeit: a full collection lands on whichever call is running
    beforehand = len(loaded)
    first_calls = [host_microseconds([(ww.linear, (x[:m], weight))]) for m in range(1, MAX_M + 1)]
    label = f"after ww.prepare, which compiled {beforehand}" if prepared else "unprepared"
    print(
        f"M from 1 to {MAX_M}, {label}: {len(loaded) - beforehand} kernels compiled;"
        f" a new M takes {statistics.median(first_calls) / 1e3:.2f} ms (median),"
        f" at most {max(first_calls) / 1e3:.0f} ms"
    )


def main():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU and a PyTorch built for it")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    report_host_cost()
    report_sweep(prepared=False)
    report_sweep(prepared=True)


if __name__ == "__main__":
    main()
