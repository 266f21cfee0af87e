"""The random problems of the sweep, which no table holds. A seed gives the same ones everywhere."""

import math
import random
from collections.abc import Callable
from functools import partial

from warpwave.core import Problem, round_up
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.correlate.problem import IMAGE_MODES, CorrelateProblem
from warpwave.ops.gemm.grouped.problems import MoeProblem
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.gemm.matmul.problem import GemmProblem
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.ops.stencil.problem import BOUNDARIES, StencilProblem

GEMM_DRAWS, CONV_DRAWS, GRID_DRAWS = 40, 24, 20
SCHEMES = {
    "fp8-rows": {"x_format": "fp8"},
    "fp8-blocks": {"x_format": "fp8", "x_block": "1x128", "weight_block": "128x128"},
    "int8": {"x_format": "int8", "weight_format": "int8"},
    "int4-weights": {"weight_format": "int4"},
    "fp8-weights": {},
}


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    return min(int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))), high)


def gemm_sizes(rng: random.Random) -> tuple[int, int, int]:
    step = 8 if rng.random() < 0.8 else 1
    n, k = (round_up(log_uniform(rng, 64, 16384), step) for _ in "nk")
    return log_uniform(rng, 1, 8192), n, k


def linear(rng: random.Random) -> Problem:
    return LinearProblem(*gemm_sizes(rng))


def model_linear(rng: random.Random) -> Problem:
    """As language models have them: large weights with round sizes."""
    n, k = (round_up(log_uniform(rng, 768, 28672), 256) for _ in "nk")
    return LinearProblem(2 ** rng.randrange(12), n, k)


def quantized(name: str, rng: random.Random) -> Problem:
    """PyTorch's routine for blocks would have to pad another K."""
    n, k = (round_up(log_uniform(rng, 512, 28672), step) for step in (128, 512))
    return QuantizedLinearProblem(log_uniform(rng, 1, 4096), n, k, **SCHEMES[name])


def mixture(formats: tuple[str | None, ...], rng: random.Random) -> Problem:
    """With up to 3 GB of weights."""
    experts, format = log_uniform(rng, 4, 384), rng.choice(formats)
    hidden = round_up(log_uniform(rng, 768, 6144), 128)
    intermediate = round_up(
        log_uniform(rng, 256, max(min(2**29 // hidden // experts, 12288), 256)), 128
    )
    top_k = min(rng.choice((2, 4, 6, 8)), experts // 2)
    tokens = 1 if rng.random() < 0.2 else log_uniform(rng, 2, 4096)
    sizes = tokens, hidden, intermediate, experts, top_k
    return MoeProblem(*sizes, weight_format=format, zero_points=format == "int4")


def gemm(dtype: str, layouts: tuple[str, ...], rng: random.Random) -> Problem:
    return GemmProblem(*gemm_sizes(rng), dtype, *rng.choice(layouts))


def large_gemm(dtype: str, rng: random.Random) -> Problem:
    """Of a few waves of tiles, which the sweep seldom draws."""
    m, n, k = (round_up(log_uniform(rng, 400, 6000), 8) for _ in "mnk")
    return GemmProblem(m, n, k, dtype, *rng.choice(_EVERY_LAYOUT))


def batched_gemm(rng: random.Random) -> Problem:
    m, n, k = (round_up(log_uniform(rng, 16, 1024), 8) for _ in "mnk")
    return GemmProblem(m, n, k, "bfloat16", *rng.choice(_EVERY_LAYOUT), log_uniform(rng, 2, 512))


def conv2d(dtype: str, rng: random.Random) -> Problem:
    channels, filters = (round_up(log_uniform(rng, 32, 512), 8) for _ in "cf")
    side, window = log_uniform(rng, 7, 56), rng.choice((1, 3, 5))
    if rng.random() < 0.5:  # the sizes of real networks, at which cuDNN is far better
        channels, filters = (2 ** rng.randint(5, 9) for _ in "cf")
        side = rng.choice((7, 14, 28, 56))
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


def grid_sides(rng: random.Random, rank: int, low: int, high: int) -> list[int]:
    step = 8 if rng.random() < 0.6 else 1
    return [round_up(log_uniform(rng, low, high), step) for _ in range(rank)]


def grid_dtype(rng: random.Random) -> str:
    return "float32" if rng.random() < 0.7 else "float64"


def image_filter(rng: random.Random) -> Problem:
    rows, columns = (log_uniform(rng, 1, 31) for _ in "yx")
    if rng.random() < 0.75:
        rows = columns = rng.choice((3, 3, 5, 5, 7, 9, 11, 15, 21, 31))
    sides = grid_sides(rng, 2, 300, 8192)
    return CorrelateProblem(*sides, f"{rows}x{columns}", grid_dtype(rng), rng.choice(IMAGE_MODES))


def stencil(rng: random.Random) -> Problem:
    rank = rng.choice((2, 3, 3))
    sides = [*grid_sides(rng, 2, 300, 8192), 1] if rank == 2 else grid_sides(rng, 3, 48, 512)
    return StencilProblem(
        *sides,
        window="x".join(rng.choice("3359" if rank == 2 else "3335") * rank),
        points=rng.choice(("star", "star", "box")),
        steps=rng.choice((1, 1, 4, 12)),
        boundary=rng.choice(list(BOUNDARIES)),
        dtype=grid_dtype(rng),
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
# The cost models are fitted on these.
KINDS = SWEEP | {
    "models": (model_linear, GEMM_DRAWS),
    "batched": (batched_gemm, GEMM_DRAWS),
    "large-float32": (partial(large_gemm, "float32"), GEMM_DRAWS),
    "complex64": (partial(gemm, "complex64", _EVERY_LAYOUT), GEMM_DRAWS),
    "large-float64": (partial(large_gemm, "float64"), GEMM_DRAWS),
    "moe": (partial(mixture, (None,)), GEMM_DRAWS),
    "quantized-moe": (partial(mixture, ("fp8", "int4", "mxfp4")), GEMM_DRAWS),
    "filters": (image_filter, GRID_DRAWS),
    "stencils": (stencil, GRID_DRAWS),
    **{name: (partial(quantized, name), GEMM_DRAWS) for name in SCHEMES},
}


def draw(kind: str, seed: int, count: int | None = None) -> list[Problem]:
    make, draws = KINDS[kind]
    rng = random.Random(f"{kind} {seed}")
    return [make(rng) for _ in range(count or draws)]
