"""The emulator's speed on a tiled float32 GEMM of 256³, with its checks on and off.

python benchmarks/emulator.py
"""

import statistics
import time

import numpy as np

import warpwave as ww

VARIANT = "tiled-m64-n64"
REPEATS = 7


def rate(device, checks):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 256, 256)).astype(np.float32)
    began = time.perf_counter()
    with ww.emulation(checks=checks) as counts:
        result = ww.matmul(a, b, device=device, variant=VARIANT)
    seconds = time.perf_counter() - began
    assert (result == a @ b).all()
    return counts.instructions / seconds


if __name__ == "__main__":
    print("million wave-instructions a second:  checks off  checks on")
    for device in ("emu:gfx900", "emu:gfx942", "emu:gfx950", "emu:gfx1100"):
        runs = [[rate(device, checks) for checks in (False, True)] for _ in range(REPEATS + 1)]
        off, on = (statistics.median(column) / 1e6 for column in zip(*runs[1:], strict=True))
        print(f"{device:35}{off:12.1f}{on:11.1f}")
