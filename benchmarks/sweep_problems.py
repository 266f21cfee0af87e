"""The random problems of the sweep, which no table holds. A seed gives the same ones everywhere."""

import math
import random
from collections.abc import Callable
from functools import partial

from warpwave.core import Problem, round_up
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem

GEMM_DRAWS, CONV_DRAWS = 40, 24


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    return min(int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))), high)


def gemm_sizes(rng: random.Random) -> tuple[int, int, int]:
    step = 8 if rng.random() < 0.8 else 1
    n, k = (round_up(log_uniform(rng, 64, 16384), step) for _ in "nk")
    return log_uniform(rng, 1, 8192), n, k


def linear(rng: random.Random) -> Problem:
    return LinearProblem(*gemm_sizes(rng))


def gemm(dtype: str, layouts: tuple[str, ...], rng: random.Random) -> Problem:
    return GemmProblem(*gemm_sizes(rng), dtype, *rng.choice(layouts))


def conv2d(dtype: str, rng: random.Random) -> Problem:
    channels, filters = (round_up(log_uniform(rng, 32, 512), 8) for _ in "cf")
    side, window = log_uniform(rng, 7, 56), rng.choice((1, 3, 5))
    groups = rng.choice((1, 1, 8, channels))
    return Conv2dProblem(
        *(rng.choice((1, 8, 32)), channels, side, side),
        filters=channels if groups == channels else filters,
        window=f"{window}x{window}",
        stride=rng.choice(("1x1", "2x2")),
        padding=f"{window // 2}x{window // 2}",
        groups=groups,
        dtype=dtype,
        layout=rng.choice(("nchw", "nhwc", "nhwc")),
    )


_EVERY_LAYOUT = ("NN", "NT", "TN", "TT")
SWEEP: dict[str, tuple[Callable[[random.Random], Problem], int]] = {
    "bf16-nt": (linear, GEMM_DRAWS),
    "bf16-other": (partial(gemm, "bfloat16", ("NN", "TN", "TT")), GEMM_DRAWS),
    "float32": (partial(gemm, "float32", _EVERY_LAYOUT), GEMM_DRAWS),
    "float64": (partial(gemm, "float64", _EVERY_LAYOUT), GEMM_DRAWS),
    "conv2d-bf16": (partial(conv2d, "bfloat16"), CONV_DRAWS),
    "conv2d-float32": (partial(conv2d, "float32"), CONV_DRAWS),
}


def draw(kind: str, seed: int) -> list[Problem]:
    make, draws = SWEEP[kind]
    rng = random.Random(f"{kind} {seed}")
    return [make(rng) for _ in range(draws)]
