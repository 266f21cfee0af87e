"""Small cases of attention and RMSNorm with ragged edges, cheap enough for compute-sanitizer and
Oclgrind. Every buffer has its exact size, so those tools see any overrun.
"""

import numpy as np
import pytest

import warpwave as ww
from tests.support import attention, linear
from tests.support.attention import assert_close
from tests.support.linear import BF16, F16, mismatch
from tests.support.oclgrind import assert_ragged_edges_clean

# Heads, KV heads, head size and type. The last has more query heads than one MMA.
HEADS = [(8, 2, 64, BF16), (7, 1, 128, F16), (2, 2, 80, BF16), (3, 1, 6, np.float32)]
HEADS += [(10, 1, 256, BF16)]
# A full cache, one that starts late, a single position, and two empty ranges.
LENGTHS, STARTS, POSITIONS = [150, 141, 1, 0, 9], [0, 70, 0, 0, 9], 150


def test_the_smallest_cases_are_clean_under_oclgrind():
    assert_ragged_edges_clean(__file__, 3, "test_ragged_edges and float32")


@pytest.mark.slow
def test_the_kernels_are_clean_under_oclgrind():
    assert_ragged_edges_clean(__file__, 2 * len(HEADS) + 3)


def split_variants(function, arrays, device):
    """Of each family: unsplit, and split within a cluster and beyond one."""
    names = {
        name.rpartition("splits")[0] for name in ww.variants(function, **arrays, device=device)
    }
    return [f"{name}splits{splits}" for name in sorted(names) for splits in (1, 3, 12)]


@pytest.mark.parametrize(("heads", "kv_heads", "size", "dtype"), HEADS)
def test_ragged_edges_of_attention(device, heads, kv_heads, size, dtype):
    arrays = attention.operands(LENGTHS, heads, kv_heads, POSITIONS, size, dtype, STARTS)
    expected = attention.attention(**arrays)
    for name in split_variants(ww.decode_attention, arrays, device):
        assert_close(ww.decode_attention(**arrays, device=device, variant=name), expected)


@pytest.mark.parametrize(("heads", "kv_heads", "size", "dtype"), HEADS)
def test_ragged_edges_of_fused_attention(device, heads, kv_heads, size, dtype):
    arrays = attention.operands(LENGTHS, heads, kv_heads, POSITIONS, size, dtype, STARTS, True)
    query, key, value = np.split(arrays["qkv"], [heads, heads + kv_heads], 1)
    norms = np.linspace([0.5, 1.5], [2, -1], size).T.astype(dtype) if kv_heads == 1 else (None,) * 2
    arrays |= {"query_norm": norms[0], "key_norm": norms[1], "eps": 0.5}
    query, key = (
        attention.turned(one, arrays["rotary"], norm, 0.5)
        for one, norm in zip((query, key), norms, strict=True)
    )
    keys, values = (arrays[name].astype(float) for name in ("keys", "values"))
    for b in np.flatnonzero(LENGTHS):
        keys[b, :, LENGTHS[b] - 1], values[b, :, LENGTHS[b] - 1] = key[b], value[b]
    # The query and the key are rounded after RoPE, as in a model.
    expected = attention.attention(query.astype(dtype), keys.astype(dtype), values, LENGTHS, STARTS)
    for name in split_variants(ww.fused_decode_attention, arrays, device):
        caches = {"keys": arrays["keys"].copy(), "values": arrays["values"].copy()}
        result = ww.fused_decode_attention(**arrays | caches, device=device, variant=name)
        assert_close(result, expected, 3)
        assert_close(caches["keys"], keys, 1)
        np.testing.assert_array_equal(caches["values"].astype(float), values)


def normalized(x, weight, eps):
    x = x.astype(float)
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + eps) * weight.astype(float)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((37, 128), BF16), ((3, 2600), F16), ((2, 3, 301), np.float32)]
)
def test_ragged_edges_of_rms_norm(device, shape, dtype):
    x, (weight,), _ = linear.operands(shape[:-1], 1, shape[-1], dtype)
    expected = normalized(x, weight, 0.3)
    for name in ww.variants(ww.rms_norm, x, weight, device=device):
        result = ww.rms_norm(x, weight, 0.3, device=device, variant=name)
        assert not mismatch(result, expected, 1e-6 * abs(expected))


@pytest.mark.parametrize(("m", "n", "k"), [(1, 40, 2072), (7, 24, 136)])
@pytest.mark.parametrize(("gated", "dtype"), [(False, BF16), (True, np.float32)])
def test_ragged_edges_of_the_fused_norm(cuda, m, n, k, gated, dtype):
    x, weight, bias = linear.operands(m, n, k)
    x, norm = (x * np.arange(1.0, m + 1)[:, None]).astype(dtype), linear.operands(k, 1, 1)[0][:, 0]
    exact, _ = linear.reference(normalized(x, norm, 0.3), weight, bias, gated=gated)
    options = {"gated": gated, "rms_weight": norm, "rms_eps": 0.3, "device": cuda}
    for columns, warps in ((8, 4), (16, 12)):
        name = f"mma_direct-m8-n{columns}-warps{warps}-l2_prefetch0-pdl_trigger1"
        assert not mismatch(ww.linear(x, weight, bias, **options, variant=name), exact, 0.06)
