"""Decode attention in NumPy, in the type of its arguments."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.ops.rms_norm.op import normalized


def scale_or_default(scale: float, head_size: int) -> float:
    return max(head_size, 1) ** -0.5 if math.isnan(scale) else scale


def attended(
    query: NDArray[Any], keys: Any, values: Any, lengths: Any, starts: Any, scale: float
) -> NDArray[Any]:
    """The caches are converted one sequence at a time."""
    result, (_, kv_heads, positions, size) = np.zeros_like(query), keys.shape
    for at, length in enumerate(lengths.tolist()):
        start = 0 if starts is None else max(int(starts[at]), 0)
        if start < (end := min(length, positions)):
            key, value = (one[at, :, start:end].astype(query.dtype) for one in (keys, values))
            scores = query[at].reshape(kv_heads, -1, size) @ key.swapaxes(1, 2)
            scores *= scale_or_default(scale, size)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            result[at] = (weights @ value / weights.sum(-1, keepdims=True)).reshape(-1, size)
    return result


def rotated(heads: NDArray[Any], rotary: Any, norm: Any, eps: float) -> NDArray[Any]:
    """`heads` is (B, H, D). Element i turns with element i + D/2, as in transformers."""
    if norm is not None:
        heads = normalized(heads, norm.astype(heads.dtype), eps)
    (low, high), (cos, sin) = np.split(heads, 2, -1), np.split(rotary[:, None], 2, -1)
    return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def append(cache: NDArray[Any], heads: NDArray[Any], lengths: Any) -> None:
    for at, length in enumerate(lengths.tolist()):
        if 0 < length <= cache.shape[2]:
            cache[at, :, length - 1] = heads[at]


def appended_and_attended(arrays: Any, dtype: Any) -> NDArray[Any]:
    """For the arrays and numbers of `fused_decode_attention` by name. It writes to the caches."""
    keys, values, lengths = arrays["keys"], arrays["values"], arrays["lengths"]
    kv_heads, rotary = keys.shape[1], arrays["rotary"]
    query, key, value = np.split(arrays["qkv"].astype(dtype), [-2 * kv_heads, -kv_heads], 1)
    append(keys, rotated(key, rotary, arrays.get("key_norm"), arrays["eps"]), lengths)
    append(values, value, lengths)
    query = rotated(query, rotary, arrays.get("query_norm"), arrays["eps"])
    return attended(query, keys, values, lengths, arrays.get("starts"), arrays["scale"])
