"""`fused_decode_attention`: the QK norms, RoPE and the cache write, and then decode attention."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Input, Option, Options, Signature, Tensor, Tensors, kinds
from warpwave.core.tensor import require_dtype_of
from warpwave.ops.attention import reference
from warpwave.ops.attention.op import AttentionOp, attended_by_torch
from warpwave.ops.attention.problem import FusedAttentionProblem, common_fields
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.rms_norm.op import DEFAULT_EPS, normalized, require_norm_shape

_NORMS = ("query_norm", "key_norm")


def _rotated(torch: Any, heads: Any, rotary: Any) -> Any:
    """In float32. `rotary` has the cosines and then the sines along its last axis."""
    (low, high), (cos, sin) = heads.chunk(2, -1), rotary.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class _NumPyFused(ArrayBaseline[FusedAttentionProblem]):
    def run(self, problem: FusedAttentionProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = reference.appended_and_attended(arrays, np.float32)


class _TorchFused(ArrayBaseline[FusedAttentionProblem]):
    def run(self, problem: FusedAttentionProblem, arrays: Mapping[str, Any]) -> None:
        torch, qkv = self.module, arrays["qkv"]
        *turning, value = qkv.split([problem.heads, problem.kv_heads, problem.kv_heads], 1)
        for at, norm in enumerate(map(arrays.get, _NORMS)):
            heads = turning[at].float()
            heads = heads if norm is None else normalized(heads, norm, arrays["eps"])
            turning[at] = _rotated(torch, heads, arrays["rotary"][:, None]).to(qkv.dtype)
        last = arrays["lengths"].long()[:, None, None, None] - 1
        place = last.clamp(0, problem.positions - 1).expand(-1, problem.kv_heads, 1, qkv.shape[2])
        for cache, new in ((arrays["keys"], turning[1]), (arrays["values"], value)):
            cache.scatter_(2, place, new[:, :, None].where(place == last, cache.gather(2, place)))
        arrays["out"].copy_(attended_by_torch(torch, turning[0], arrays))


def _result(tensors: Tensors, options: Options) -> Tensor:
    (sequences, rows, size), kv_heads = tensors["qkv"].shape, tensors["keys"].shape[1]
    return Tensor.dense((sequences, rows - 2 * kv_heads, size), tensors["qkv"].dtype)


class FusedDecodeAttention(AttentionOp[FusedAttentionProblem]):
    name = "fused_decode_attention"
    signature = Signature(
        Input("qkv"),
        Input("keys", is_written=True),
        Input("values", is_written=True),
        Input("lengths"),
        Input("rotary"),
        keywords=(
            *(Input(name, optional=True) for name in ("starts", *_NORMS)),
            Option("scale", kinds.FINITE, None),
            Option("eps", kinds.NON_NEGATIVE, DEFAULT_EPS),
        ),
        shape=_result,
    )
    typical = FusedAttentionProblem(1, 32, 8, 1024, 128)
    vendors = (_NumPyFused("numpy"), _TorchFused("torch"))

    def describe(self, tensors: Tensors, options: Options) -> FusedAttentionProblem:
        fields, rotary = common_fields(tensors, "qkv", 2), tensors["rotary"]
        if fields["head_size"] % 2:
            raise ValueError(f"qkv has shape {tensors['qkv'].shape}: RoPE needs an even head size")
        if rotary.dtype != "float32":
            raise TypeError(f"rotary has dtype {rotary.dtype}: expected float32")
        if rotary.shape != (shape := (fields["sequences"], fields["head_size"])):
            raise ValueError(f"rotary has shape {rotary.shape}: expected {shape}")
        require_dtype_of("qkv", tensors, *_NORMS)
        for name in _NORMS:
            require_norm_shape(tensors["qkv"], tensors, name)
        if ("query_norm" in tensors) != ("key_norm" in tensors):
            raise ValueError("query_norm and key_norm go together: pass both or neither")
        return FusedAttentionProblem(**fields, qk_norm="query_norm" in tensors)

    def operands(self, problem: FusedAttentionProblem) -> dict[str, Tensor]:
        rows, size = problem.heads + 2 * problem.kv_heads, problem.head_size
        return {
            "qkv": Tensor.dense((problem.sequences, rows, size), problem.dtype),
            "rotary": Tensor.dense((problem.sequences, size), "float32"),
            **dict.fromkeys(_NORMS * problem.qk_norm, Tensor.dense((size,), problem.dtype)),
            **super().operands(problem),
        }

    def input_scale(self, problem: FusedAttentionProblem, name: str) -> float:
        """So that the new token's score is like the others'."""
        return 0.7 if name in ("rotary", *_NORMS) else 1.0

    def reference(
        self, problem: FusedAttentionProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        caches = {name: inputs[name].copy() for name in ("keys", "values")}
        arrays = {**inputs, **caches, **self.sample_numbers(problem)}
        return reference.appended_and_attended(arrays, np.float64)
