"""`decode_attention` as the registry sees it, and what its fused form shares with it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Arrays,
    Input,
    Option,
    Options,
    Signature,
    Tensor,
    Tensors,
    Tolerance,
    UnsupportedError,
    Values,
    kinds,
)
from warpwave.core.dtypes import itemsize, unit_roundoff
from warpwave.core.meaning import Bound
from warpwave.core.problem import MAX_SIZE
from warpwave.core.signature import dense_like
from warpwave.ops.attention import reference
from warpwave.ops.attention.problem import MAX_HEAD_SIZE, TYPES, AttentionProblem, common_fields
from warpwave.ops.attention.variants import Mma, Tiled
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.common.streaming_op import StreamingOp

P = TypeVar("P", bound=AttentionProblem)
_LONG_CACHE = 2**20


class AttentionOp(StreamingOp[P]):
    dtypes = TYPES
    families = (Mma, Tiled)
    cold = ("keys", "values")
    minor_fields = ("length_dtype", "start_dtype")

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        """A `scale` of NaN stands for the default."""
        scale = math.nan if options.scale is None else options.scale
        return arrays, options, options._asdict() | {"scale": scale}

    def sizes(self, problem: P) -> tuple[int, ...]:
        return problem.cache_shape

    def types(self, problem: P) -> dict[str, str]:
        return {"dtype": problem.dtype}

    def require_supported(self, problem: P) -> None:
        super().require_supported(problem)
        if problem.head_size > MAX_HEAD_SIZE:
            raise UnsupportedError(f"head_size={problem.head_size}: at most {MAX_HEAD_SIZE}")
        if max(problem.positions, 3 * problem.sequences * problem.heads) > MAX_SIZE:
            raise UnsupportedError(f"too large for 32-bit indices: at most {MAX_SIZE:,}")

    def lookup_key(self, problem: P) -> str:
        return f"{problem.heads}/{problem.kv_heads}x{problem.head_size} {problem.dtype}"

    def buckets_up_to(self, problem: P, max_m: int) -> Iterable[P]:
        """Only the kernel that merges splits depends on the sizes, and a long cache needs it."""
        longest = replace(problem, sequences=1, positions=_LONG_CACHE)
        return [problem, longest] if max_m else [problem]

    def flops(self, problem: P) -> int:
        return 4 * problem.group * math.prod(problem.cache_shape)

    def arithmetic(self, problem: P) -> str:
        return "float32" if problem.dtype == "float32" else "16-bit"

    def operands(self, problem: P) -> dict[str, Tensor]:
        cache = Tensor.dense(problem.cache_shape, problem.dtype)
        cache = replace(cache, misalignment=0 if problem.aligned else itemsize(problem.dtype))
        bounds = {"lengths": problem.length_dtype, "starts": problem.start_dtype}
        return {
            "keys": cache,
            "values": cache,
            **{n: Tensor.dense((problem.sequences,), t) for n, t in bounds.items() if t},
            "out": Tensor.dense(
                (problem.sequences, problem.heads, problem.head_size), problem.dtype
            ),
        }

    def sample_numbers(self, problem: P) -> Mapping[str, Any]:
        # Twice the default, so that a few positions matter even in a long cache.
        return {"scale": 2 / math.sqrt(problem.head_size), "eps": 0.25}

    def sample_input(self, problem: P, name: str) -> NDArray[Any] | None:
        """The caches are nearly full, and the ranges end inside tiles."""
        if name not in ("lengths", "starts"):
            return None
        dtype = np.dtype(self.operands(problem)[name].dtype)
        short = np.arange(problem.sequences) % min(5, problem.positions)
        longest = min(problem.positions, np.iinfo(dtype).max)
        return (longest - short if name == "lengths" else short[::-1]).astype(dtype)

    def tolerance(self, problem: P) -> Tolerance:
        # The values are near 1. Tensor cores take the softmax weights in the caches' type.
        summing = 16 * math.sqrt(problem.head_size + 64) * unit_roundoff("float32")
        rounding = unit_roundoff(problem.dtype)
        return Tolerance(rounding, (10 if problem.appends else 3) * rounding + summing)


class _NumPyAttention(ArrayBaseline[AttentionProblem]):
    def run(self, problem: AttentionProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = _on_host(arrays, np.float32)


def attended_by_torch(torch: Any, query: Any, arrays: Mapping[str, Any]) -> Any:
    keys, starts = arrays["keys"], arrays.get("starts")
    at = torch.arange(keys.shape[2], device=keys.device)
    mask = at < arrays["lengths"].long()[:, None]
    if starts is not None:
        mask &= at >= starts.long()[:, None]
    scale = reference.scale_or_default(arrays["scale"], keys.shape[3])
    grouped = query.unflatten(1, (keys.shape[1], -1))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(grouped, keys, arrays["values"], mask[:, None, None], scale=scale).flatten(1, 2)


class _TorchAttention(ArrayBaseline[AttentionProblem]):
    def run(self, problem: AttentionProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"].copy_(attended_by_torch(self.module, arrays["query"], arrays))


class DecodeAttention(AttentionOp[AttentionProblem]):
    name = "decode_attention"
    signature = Signature(
        *map(Input, ("query", "keys", "values", "lengths")),
        keywords=(Input("starts", optional=True), Option("scale", kinds.FINITE, None)),
        shape=dense_like("query"),
    )
    typical = AttentionProblem(1, 32, 8, 8192, 128)
    vendors = (_NumPyAttention("numpy"), _TorchAttention("torch"))

    def describe(self, tensors: Tensors, options: Options) -> AttentionProblem:
        return AttentionProblem(**common_fields(tensors, "query", 0))

    def operands(self, problem: AttentionProblem) -> dict[str, Tensor]:
        others = super().operands(problem)
        return {"query": others["out"], **others}

    def reference(
        self, problem: AttentionProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        return _on_host({**inputs, **self.sample_numbers(problem)}, np.float64)


def _on_host(arrays: Mapping[str, Any], dtype: Any) -> NDArray[Any]:
    keys, values, lengths, starts = map(arrays.get, ("keys", "values", "lengths", "starts"))
    query = arrays["query"].astype(dtype)
    return reference.attended(query, keys, values, lengths, starts, arrays["scale"])
