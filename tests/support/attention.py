"""Operands of decode attention, and a reference that shares no code with the library's."""

import numpy as np

from tests.support.linear import BF16
from warpwave.core.dtypes import unit_roundoff


def operands(lengths, heads, kv_heads, positions, size, dtype=BF16, starts=None, fused=False):
    """By name. Outside their ranges the caches hold NaN, as does the new token's place if fused."""
    normal, batch = np.random.default_rng(positions).standard_normal, len(lengths)
    at, lengths = np.arange(positions), np.array(lengths, np.int32)
    first = np.zeros(batch, np.int32) if starts is None else np.array(starts, np.int32)
    inside = (first[:, None] <= at) & (at < lengths[:, None] - fused)
    keys, values = (
        np.where(inside[:, None, :, None], normal((batch, kv_heads, positions, size)), np.nan)
        for _ in "kv"
    )
    arrays = {
        "qkv" if fused else "query": 2 * normal((batch, heads + 2 * kv_heads * fused, size)),
        "keys": keys,
        "values": values,
    }
    arrays = {name: array.astype(dtype) for name, array in arrays.items()} | {"lengths": lengths}
    if fused:
        angles = 100 * normal((batch, size // 2))
        arrays["rotary"] = np.concatenate([np.cos(angles), np.sin(angles)], 1, dtype=np.float32)
    return arrays if starts is None else arrays | {"starts": first}


def attention(query, keys, values, lengths, starts=None, scale=None):
    (batch, heads, size), result = query.shape, np.zeros(query.shape)
    for b, h in np.ndindex(batch, heads):
        used = slice(0 if starts is None else max(starts[b], 0), max(lengths[b], 0))
        key, value = (
            one[b, h * len(keys[0]) // heads, used].astype(float) for one in (keys, values)
        )
        if len(key):
            scores = key @ query[b, h].astype(float) * (size**-0.5 if scale is None else scale)
            weights = np.exp(scores - scores.max())
            result[b, h] = weights @ value / weights.sum()
    return result


def turned(heads, rotary, norm=None, eps=1e-6):
    """RoPE as a complex product, after an RMSNorm."""
    heads, half = heads.astype(float), heads.shape[-1] // 2
    if norm is not None:
        heads = heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + eps) * norm.astype(float)
    turn = (rotary[:, :half] + 1j * rotary[:, half:])[:, None]
    product = (heads[..., :half] + 1j * heads[..., half:]) * turn
    return np.concatenate([product.real, product.imag], -1)


def assert_close(result, expected, roundings=2):
    """The values are near 1."""
    error = roundings * unit_roundoff(result.dtype.name) + 2e-5
    np.testing.assert_allclose(result.astype(float), expected, rtol=error, atol=error)
