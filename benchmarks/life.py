"""The time of one call of `ww.life`, packing included, with a rule that dies out and a busy one.

python benchmarks/life.py [SIDE] [STEPS]
"""

import statistics
import sys
import time

import torch

import warpwave as ww

RULES = {
    "default": {"birth": (6,), "survive": (5, 6, 7)},
    "busy": {"birth": (4, 5, 9), "survive": (3, 5, 6, 7)},
}
REPEATS = 7


def milliseconds(world, steps, rule):
    began = time.perf_counter()
    ww.life(world, steps, **rule)[0, 0, 0].item()  # waits for the device
    return 1e3 * (time.perf_counter() - began)


def main(side=1024, steps=1024):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    world = torch.randint(4, (side,) * 3, dtype=torch.uint8, device=device) == 0
    for name, rule in RULES.items():
        alive = ww.life(world, steps, **rule).count_nonzero().item() / world.numel()
        taken = statistics.median(milliseconds(world, steps, rule) for _ in range(REPEATS))
        print(f"{side}³ cells, {steps} steps, {name} rule: {taken:.1f} ms, {alive:.1%} left alive")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
