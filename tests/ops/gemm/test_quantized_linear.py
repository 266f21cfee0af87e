"""`linear` on quantised operands: every family, against the float64 product of the exact values."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, F16, F32
from tests.support.quantized import FP8, check, drawn, placed
from warpwave.arrays import library_of
from warpwave.ops import QUANTIZED_LINEAR, parse_problem
from warpwave.verify import routines
from warpwave.verify.harness import Harness

# The arguments of `drawn` for the weight, and the block of x if that is quantised too.
WEIGHT_ONLY = {
    "fp8": {"format": "fp8"},
    "fp8 128x128": {"format": "fp8", "block": (128, 128), "scale_dtype": BF16},
    "int8": {"format": "int8"},
    "int8 groups": {"format": "int8", "block": (1, 64), "scale_dtype": F16},
    "int4": {"format": "int4", "scale_dtype": BF16},
    "int4 32": {"format": "int4", "block": (1, 32), "scale_dtype": F16, "zero_points": True},
    "int4 reordered": {"format": "int4", "block": (1, 64), "zero_points": True, "reordered": True},
    "int4 rows": {"format": "int4", "block": (1, 2**20)},
    "mxfp4": {"format": "mxfp4"},
}
BOTH = {
    f"{format} {name}": (format, *blocks)
    for format in ("fp8", "int8")
    for name, blocks in {
        "rows": (None, None),
        "tensors": ((2**20, 2**20), (2**20, 2**20)),
        "blocks": ((1, 128), (128, 128)),
        "groups": (None, (1, 256)),
    }.items()
}
# No tile divides these, and the last block of scales is partial.
SIZES = [(1, 200, 720), (13, 72, 400), pytest.param((150, 392, 656), marks=pytest.mark.large)]


def normal(shape, dtype=BF16):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


def pair(name, m, n, k, dtype=BF16):
    """x and the weight. `m` may be a tuple of sizes."""
    shape = (*m, k) if isinstance(m, tuple) else (m, k)
    if name in WEIGHT_ONLY:
        return normal(shape, dtype), drawn((n, k), **WEIGHT_ONLY[name])
    format, x_block, block = BOTH[name]
    x, exact = drawn(shape, format, x_block, seed=1)
    x.scale *= 16
    return (x, exact * 16), drawn((n, k), format, block)


@pytest.mark.sweep
@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("name", WEIGHT_ONLY | BOTH)
def test_every_format(device, name, sizes):
    check(device, *pair(name, *sizes))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["fp8 128x128", "int8", "int4 32", "int4", "mxfp4"])
@pytest.mark.parametrize("m", [2, 40])
def test_float16(device, name, m):
    check(device, normal((m, 384), F16), drawn((72, 384), **WEIGHT_ONLY[name]))


@pytest.mark.sweep
@pytest.mark.parametrize("m", [3, pytest.param(140, marks=pytest.mark.large)])
@pytest.mark.parametrize("name", ["int4", "int4 reordered", "fp8 rows", "fp8 blocks", "int8 rows"])
def test_every_fused_argument(device, name, m):
    x, weight = pair(name, m, 256, 384)
    options = {"bias": normal(256), "activation": "silu", "gated": True}
    check(device, x, weight, **options)
    wide = {"residual": normal((m, 256), F32), "out_dtype": F32}
    check(device, x, weight, seeded=0, **wide)
    options |= {"rms_weight": normal(384), "rms_eps": 0.5, "residual": normal((m, 128))}
    check(device, x, weight, seeded=0, **options)


def test_a_float32_residual_stream_is_normalised(device):
    options = {"rms_weight": normal(256), "out_dtype": BF16}
    check(device, normal((2, 256), F32), drawn((40, 256), "int4"), **options)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "sizes", [(5, 33, 1), (5, 33, 77), (0, 8, 32), (3, 0, 32), (3, 8, 0)], ids=str
)
@pytest.mark.parametrize("name", ["int4 32", "fp8", "int8 blocks", "fp8 rows"])
def test_odd_and_empty_sizes(device, name, sizes):
    check(device, *pair(name, *sizes), seeded=0)


@pytest.mark.sweep
@pytest.mark.parametrize("m", [(), (2, 3), (3, 1, 5)], ids=str)
@pytest.mark.parametrize("block", [None, (2, 128), (3, 40)], ids=str)
def test_leading_axes_and_any_blocks(device, m, block):
    x, weight = drawn((*m, 256), "int8", block), drawn((24, 256), "int8", block, seed=1)
    check(device, x, weight, seeded=0, out_dtype=F32)


@pytest.mark.large
@pytest.mark.parametrize("m", [1, 130])
def test_a_long_k_loses_nothing(device, m):
    """With positive terms, an accumulator of 14 bits would stop growing."""
    k = 32768
    x, weight = (np.abs(normal(shape, F32) * 40).astype(FP8) for shape in ((m, k), (16, k)))
    exact, one = x.astype("d") @ weight.astype("d").T, np.ones(1, F32)
    operands = [placed(ww.Quantized(values, one), device) for values in (x, weight)]
    names = {
        name.partition("-")[0]: name for name in ww.variants(ww.linear, *operands, device=device)
    }
    for name in names.values():
        result = ww.linear(*operands, out_dtype=F32, variant=name, device=device)
        assert np.allclose(library_of(type(result)).to_host(result), exact, 1e-3, 0), name


@pytest.mark.large
def test_a_long_sum_of_int8_does_not_overflow(device):
    def least(rows):
        values, scale = np.full((rows, 2**17 + 128), -128, np.int8), np.full(1, 2**-10, F32)
        return ww.Quantized(values, scale), values * 2.0**-10

    check(device, least(2), least(32), out_dtype=F32)


@pytest.mark.parametrize("m", [1, 24])
@pytest.mark.parametrize(
    "name", ["fp8", "fp8 128x128", "fp8 blocks", "mxfp4", "int4", "int8 rows", "fp8 groups"]
)
def test_nan_reaches_its_own_results_and_no_others(device, name, m):
    x, (weight, exact) = pair(name, m, 40, 384)
    if name in ("fp8", "fp8 128x128", "fp8 blocks"):
        weight.values[7, 300] = np.nan
    else:
        weight.scale[7].view(np.uint8)[-weight.scale.itemsize :] = 0xFF  # a NaN of every type
    exact[7, 300] = np.nan
    check(device, x, (weight, exact))


def test_a_bias_beside_two_quantised_operands_has_16_bits(cpu):
    (x, _), (weight, _) = pair("fp8 rows", 2, 8, 32)
    with pytest.raises(TypeError, match="bias has dtype float32: expected bfloat16"):
        ww.linear(x, weight, normal(8, F32))


def test_views_need_no_copy_by_the_caller(cpu):
    (x, exact_x), (weight, exact) = drawn((4, 6, 96), "int8"), drawn((96, 50), "int8", (96, 1))
    x = ww.Quantized(x.values[::2, :3], x.scale[::2, :3])
    result = ww.linear(x, ww.Quantized(weight.values.T, weight.scale[0]), out_dtype=F32)
    assert np.allclose(result, exact_x[::2, :3] @ exact, 1e-4, 1e-7)


@pytest.mark.parametrize(
    "fields",
    [
        "weight_format=int4,zero_points=1,reordered=1,gated=1,activation=silu,bias=1",
        "weight_format=mxfp4,dtype=float16,residual=1",
        "x_format=fp8,x_block=1x128,weight_block=128x128",
        "x_format=int8,weight_format=int8,weight_block=tensor,rms_norm=1",
    ],
)
def test_the_autotuners_check_passes_what_is_right_and_nothing_else(device, fields):
    given = dict(
        one.split("=") for one in f"op=quantized_linear,M=5,N=130,K=300,{fields}".split(",")
    )
    problem = parse_problem(given)
    assert (
        parse_problem({"op": problem.op} | dict(f.split("=") for f in str(problem).split(",")))
        == problem
    )
    harness = Harness(problem, device, rotation=0)
    routine = routines.own(harness, QUANTIZED_LINEAR.default(problem, device.target))
    assert routine.check().failure is None
    scales = harness.download("weight_scale")
    device.upload(
        harness.address("weight_scale"), np.roll(scales, 1) if scales.size > 1 else scales * 1.1
    )
    assert "wrong result" in routine.check().failure
