"""Small cases of `quantize` and `dequantize` with ragged edges, cheap enough for compute-sanitizer
and Oclgrind. Every buffer has its exact size, so those tools see any overrun.
"""

import numpy as np
import pytest

import warpwave as ww
from tests.support.linear import BF16, F16, F32, mismatch
from tests.support.oclgrind import assert_ragged_edges_clean
from tests.support.quantized import drawn
from tests.support.quantizing import (
    assert_follows_the_rules,
    assert_within_half_a_step,
    normal,
    some_variants,
)
from warpwave.ops.quantization import variants

# A shape, a type, a format, a block and whether there are zero points.
PLAIN = [
    ((3, 1040), BF16, "fp8", None, False),
    ((5, 328), F16, "fp8", (1, 128), False),
    ((2, 301), F32, "int8", None, False),
    ((2, 11, 80), BF16, "int8", (8, 48), False),
    ((3, 416), F16, "int4", None, True),
    ((3, 75), BF16, "int4", (2, 64), False),
    ((150,), F32, "mxfp4", None, False),
]
NORMALIZED = [
    ((3, 1040), F32, "fp8", None, False),
    ((3, 336), BF16, "fp8", (1, 128), False),
    ((3, 301), BF16, "int4", None, True),
    ((5, 100), F32, "int8", (2, 48), False),
]
STORED = [
    ((3, 272), BF16, "fp8", {"block": (2, 128)}),
    ((2, 3, 96), F16, "int4", {"block": (1, 32), "zero_points": True}),
    ((3, 75), F32, "mxfp4", {}),
    ((3, 160), BF16, "int4", {"reordered": True}),
]
each = pytest.mark.parametrize


@pytest.mark.slow
def test_the_kernels_are_clean_under_oclgrind():
    assert_ragged_edges_clean(__file__, len(PLAIN) + len(NORMALIZED) + len(STORED) + 2)


@each(("shape", "dtype", "format", "block", "zero_point"), PLAIN)
def test_ragged_edges_of_quantize(device, shape, dtype, format, block, zero_point):
    a, options = normal(shape, dtype), {"zero_point": zero_point, "device": device}
    for name in some_variants(ww.quantize, a, format, block, **options):
        assert_follows_the_rules(ww.quantize(a, format, block, **options, variant=name), a)


@each(
    ("format", "shape", "block"), [("fp8", (2, 9, 250), (9, 250)), ("int4", (3, 2600), (1, 2048))]
)
def test_ragged_edges_of_blocks_in_pieces(device, monkeypatch, format, shape, block):
    monkeypatch.setattr(variants, "_LARGEST_TILE", 1024)
    monkeypatch.setattr(variants, "_LEAST_PIECE", 600)
    a = normal(shape)
    for name in some_variants(ww.quantize, a, format, block, device=device):
        assert_follows_the_rules(ww.quantize(a, format, block, device=device, variant=name), a)


@each(("shape", "dtype", "format", "block", "zero_point"), NORMALIZED)
def test_ragged_edges_of_the_norm(device, shape, dtype, format, block, zero_point):
    a, weight = normal(shape, dtype), normal(shape[-1:], BF16, 1)
    exact = a.astype("d") / np.sqrt((a.astype("d") ** 2).mean(-1, keepdims=True) + 0.3)
    options = {"zero_point": zero_point, "rms_weight": weight, "rms_eps": 0.3, "device": device}
    for name in some_variants(ww.quantize, a, format, block, **options):
        q = ww.quantize(a, format, block, **options, variant=name)
        assert_within_half_a_step(q, exact * weight.astype("d"), device)


@each(("shape", "dtype", "format", "options"), STORED)
def test_ragged_edges_of_dequantize(device, shape, dtype, format, options):
    q, exact = drawn(shape, format, **options)
    for name in some_variants(ww.dequantize, q, dtype, device=device):
        result = ww.dequantize(q, dtype, device=device, variant=name)
        assert result.dtype == dtype
        assert not mismatch(result, exact, 2**-24 * abs(exact))
