"""Quantised GEMMs on AMD's matrix cores: a quick selection, and what only they can get wrong."""

import re

import numpy as np
import pytest

import warpwave as ww
from tests.support.amd_targets import TARGETS, on_matrix_cores
from tests.support.linear import BF16, F16, F32
from tests.support.planning import each, plan_of
from tests.support.quantized import E2M1, FP8, drawn
from warpwave.compile.clang import kernel_assembly
from warpwave.ops import QUANTIZED_LINEAR, parse_problem
from warpwave.ops.quantization.host import packed

pytest.importorskip("rocm.llvm", reason="needs the amd extra")

# By the type of x.
INSTRUCTIONS = {
    "gfx90a": {
        None: "v_mfma_f32_16x16x16bf16_1k",
        "fp8": "v_mfma_f32_16x16x16f16",
        "int8": "v_mfma_i32_16x16x16i8",
    },
    "gfx942": {
        None: "v_mfma_f32_16x16x16_bf16",
        "fp8": "v_mfma_f32_16x16x32_fp8_fp8",
        "int8": "v_mfma_i32_16x16x32_i8",
    },
    "gfx950": {
        None: "v_mfma_f32_16x16x32_bf16",
        "fp8": "v_mfma_f32_16x16x128_f8f6f4",
        "int8": "v_mfma_i32_16x16x64_i8",
    },
    "gfx1100": {
        None: "v_wmma_f32_16x16x16_bf16",
        "fp8": "v_wmma_f32_16x16x16_f16",
        "int8": "v_wmma_i32_16x16x16_iu8",
    },
    "gfx1201": {
        None: "v_wmma_f32_16x16x16_bf16",
        "fp8": "v_wmma_f32_16x16x16_fp8_fp8",
        "int8": "v_wmma_i32_16x16x16_iu8",
    },
}
ONE = np.ones(1, F32)


def direct(m=16, n=16, split_k=1):
    return f"quantized_matrix_direct-m{m}-n{n}-split_k{split_k}-waves4"


def tiled(emulator, m=32, n=64, split_k=1):
    loads = "stages2-direct_to_lds1" if "gfx950" in emulator.name else "stages1-direct_to_lds0"
    return f"quantized_matrix_tiled-m{m}-n{n}-split_k{split_k}-{loads}"


def problem_of(m, fields):
    given = dict(field.split("=") for field in fields.split(","))
    return parse_problem({"op": "quantized_linear", "M": m, "N": 14336, "K": 4096, **given})


def product(emulator, x, weight, variant, **options):
    with ww.emulation() as counts:
        result = ww.linear(x, weight, out_dtype=F32, device=emulator, variant=variant, **options)
    assert counts.by_class["matrix"]
    return result


@pytest.mark.sweep
@each(*TARGETS)
@pytest.mark.parametrize(
    ("m", "fields"),
    [
        (1, "weight_format=int4"),
        (16, "weight_format=int4,weight_block=1x32,zero_points=1"),
        (32, "weight_format=mxfp4"),
        (8, "x_format=fp8"),
        (4096, "x_format=fp8,x_block=1x128,weight_block=128x128"),
        (4096, "x_format=int8,weight_format=int8"),
        (4096, "x_format=int8,weight_format=int8,x_block=1x128,weight_block=1x128"),
    ],
)
def test_the_default_is_on_the_matrix_cores_and_spills_nothing(target, m, fields):
    problem = problem_of(m, fields)
    variant = QUANTIZED_LINEAR.default(problem, target)
    assert variant.family == ("quantized_matrix_direct" if m <= 32 else "quantized_matrix_tiled")
    assembly = kernel_assembly(plan_of(variant, problem, target).kernels[0], target.arch)
    multiplying = set(re.findall(r"v_(?:mfma|wmma)\w+", assembly))
    assert multiplying == {INSTRUCTIONS[target.arch][problem.x_format]}
    assert re.search(r"\.private_segment_fixed_size: 0\n", assembly)


@each(*TARGETS)
@pytest.mark.parametrize(
    ("m", "fields", "family"),
    [
        (4096, "weight_format=int4", "dequantized"),
        (1, "weight_block=1x40", "dequantized"),
        (4096, "x_format=fp8,x_block=1x64", "quantized_tiled"),
    ],
)
def test_what_they_do_not_take_goes_elsewhere(target, m, fields, family):
    assert QUANTIZED_LINEAR.default(problem_of(m, fields), target).family == family


@pytest.mark.sweep
@on_matrix_cores
@pytest.mark.parametrize("kernel", ["direct", "tiled", "weight only"])
def test_every_code_of_fp8_has_its_value(emulator, kernel):
    """gfx942's own fp8 has other codes for -0 and NaN. Each is tried in each byte of a word."""
    codes = np.zeros((256, 16), np.uint8)
    variant = tiled(emulator) if kernel == "tiled" else direct()
    ones = np.ones((1, 16), BF16 if kernel == "weight only" else FP8)
    other = ones if kernel == "weight only" else ww.Quantized(ones, ONE)
    for byte in range(4):
        # Its neighbours are -0, 448 and -448, which a carry from it would change.
        codes[:, :4] = np.roll([0, 0x80, 0x7E, 0xFE], byte)
        codes[:, byte] = np.arange(256)
        exact, operand = codes[:, byte].view(FP8).astype(F32), ww.Quantized(codes.view(FP8), ONE)
        np.testing.assert_array_equal(product(emulator, other, operand, variant)[0], exact)
        if kernel != "weight only":
            np.testing.assert_array_equal(product(emulator, operand, other, variant)[:, 0], exact)


@pytest.mark.sweep
@on_matrix_cores
@pytest.mark.parametrize(
    ("format", "dtype"), [("int8", F16), ("int4", BF16), ("mxfp4", BF16), ("mxfp4", F16)]
)
def test_every_code_of_a_weight_is_decoded_in_every_place(emulator, format, dtype):
    codes = (np.arange(256)[:, None] + 7 * np.arange(64)).astype(np.uint8)
    if format == "int8":
        weight, exact = ww.Quantized(codes.view("i1"), ONE), codes.view("i1")
    else:
        codes, zero_point = codes[:32] % 16, None
        if format == "int4":
            scale, zero_point = np.ones((32, 2), F16), np.arange(64, dtype="u1").reshape(32, 2) * 4
            exact = codes - zero_point.repeat(32, 1).astype("d")
        else:
            scale = np.arange(64, dtype="u1").reshape(32, 2) % 23 + 116
            exact = codes.view(E2M1).astype("d") * 2 ** (scale.repeat(32, 1) - 127.0)
        parts = packed(codes), scale, zero_point
        weight = ww.Quantized.from_packed(format, codes.shape, (1, 32), *parts)
    np.testing.assert_array_equal(
        product(emulator, np.eye(64, dtype=dtype), weight, direct()).T, exact
    )


@on_matrix_cores
def test_a_scale_that_is_any_nan_survives_rounding(emulator):
    weight, _ = drawn((2, 64), "int4", (1, 32))
    weight.scale.view(np.uint32)[1, 1] = 0x7FFFFFFF
    result = product(emulator, np.ones((1, 64), BF16), weight, direct())
    assert np.isnan(result[0]).tolist() == [False, True]


@pytest.mark.parametrize("emulator", ["gfx942"], indirect=True)
@pytest.mark.parametrize("k", [2**17 - 16, 2**17])
def test_int8_does_not_overflow_at_long_k(emulator, k):
    operand = ww.Quantized(np.full((1, k), -128, np.int8), ONE)
    assert product(emulator, operand, operand, tiled(emulator, 16)) == k * 2**14


@pytest.mark.sweep
@on_matrix_cores
@pytest.mark.parametrize(
    ("format", "x_block", "block", "kernel", "tile"),
    [
        ("fp8", (1, 128), (128, 128), tiled, (96, 64, 1)),
        ("int8", (3, 256), (5, 128), tiled, (64, 64, 2)),
        ("int8", None, None, tiled, (128, 128, 1)),
        ("fp8", None, (64, 128), direct, (32, 32, 4)),
        ("int4", None, (1, 128), direct, (16, 64, 2)),
    ],
)
def test_scales_and_the_epilogue_over_several_ragged_tiles(
    emulator, format, x_block, block, kernel, tile
):
    m, n, k, rng = tile[0] + 5, 2 * 84, 400, np.random.default_rng(0)
    weight, exact_weight = drawn((n, k), format, block, zero_points=format == "int4")
    if format == "int4":
        x = exact_x = rng.normal(0, 0.05, (m, k)).astype(BF16)
    else:
        x, exact_x = drawn((m, k), format, x_block, seed=1)
    is_gated = block != (128, 128)  # a gate would keep a wave's rows from sharing a scale
    bias = rng.normal(0, 0.05, n).astype(BF16)
    exact = exact_x.astype("d") @ exact_weight.T + bias.astype("d")
    if is_gated:
        gate, up = np.split(exact, 2, 1)
        exact = np.maximum(gate, 0) * up
    residual = rng.normal(0, 0.01, exact.shape).astype(F32)
    variant = tiled(emulator, *tile) if kernel is tiled else direct(*tile)
    options = {"activation": "relu", "gated": True} if is_gated else {}
    result = product(emulator, x, weight, variant, bias=bias, residual=residual, **options)
    np.testing.assert_allclose(result, exact + residual, 0, 1e-6)


def test_the_portable_kernels_run_on_a_chip_without_matrix_cores():
    x = np.random.default_rng(0).normal(size=(3, 72)).astype(BF16)
    weight, exact = drawn((20, 72), "int4", (1, 32), zero_points=True, reordered=True)
    for variant in ("quantized_tiled-tile16", "dequantized"):
        result = ww.linear(x, weight, out_dtype=F32, device="emu:gfx900", variant=variant)
        np.testing.assert_allclose(result, x.astype("d") @ exact.T, 0, 0.02)
