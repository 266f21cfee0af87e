"""`top_experts` as the registry sees it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Input,
    Int64,
    Kernel,
    Option,
    Options,
    Plan,
    Pointer,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    UnsupportedError,
    ceil_div,
    kinds,
)
from warpwave.core.dtypes import unit_roundoff
from warpwave.core.tensor import require_dtype_in
from warpwave.ops.common.streaming import ArrayBaseline, launched
from warpwave.ops.common.streaming_op import StreamingOp
from warpwave.ops.top_experts.problem import MAX_EXPERTS, TopExpertsProblem
from warpwave.ops.top_experts.variants import Warps

_DECODE = Path(__file__).with_name("decode.cl")
_DECODE_THREADS = 64


def _chosen(module: Any, logits: Any, problem: TopExpertsProblem) -> tuple[Any, Any]:
    """The weights, in the logits' type, and the ids. For NumPy and CuPy alike."""
    ids = module.argsort(-logits, -1, kind="stable")[..., : problem.top_k]
    with np.errstate(invalid="ignore", over="ignore"):
        shares = module.exp(logits - logits.max(-1, keepdims=True))
    weights = module.take_along_axis(shares, ids, -1)
    return weights / (weights if problem.normalize else shares).sum(-1, keepdims=True), ids


class _ArrayTopExperts(ArrayBaseline[TopExpertsProblem]):
    def run(self, problem: TopExpertsProblem, arrays: Mapping[str, Any]) -> None:
        logits = arrays["logits"].astype(np.float32)
        arrays["out"][...], arrays["out_ids"][...] = _chosen(self.module, logits, problem)


class _TorchTopExperts(ArrayBaseline[TopExpertsProblem]):
    def run(self, problem: TopExpertsProblem, arrays: Mapping[str, Any]) -> None:
        logits = arrays["logits"].float()
        ids = logits.argsort(dim=-1, descending=True, stable=True)[..., : problem.top_k]
        arrays["out"].copy_(self._scaled(logits.softmax(-1).gather(-1, ids), problem))
        arrays["out_ids"].copy_(ids)

    def strict_baseline(self, problem: TopExpertsProblem, arrays: Mapping[str, Any]) -> Any:
        """As models do it, which leaves the order of ties open."""
        logits, dtype = arrays["logits"], self.module.float32
        return lambda: self._scaled(logits.softmax(-1, dtype=dtype).topk(problem.top_k)[0], problem)

    def _scaled(self, weights: Any, problem: TopExpertsProblem) -> Any:
        return weights / weights.sum(-1, keepdim=True) if problem.normalize else weights


def _results(tensors: Tensors, options: Options) -> tuple[Tensor, ...]:
    shape = *tensors["logits"].shape[:-1], options.k
    return Tensor.dense(shape, "float32"), Tensor.dense(shape, "int32")


class TopExperts(StreamingOp[TopExpertsProblem]):
    name = "top_experts"
    signature = Signature(
        Input("logits"),
        Option("k", kinds.at_least(1)),
        keywords=(Option("normalize", kinds.FLAG, True),),
        outputs=("expert_weights", "expert_ids"),
        shape=_results,
    )
    further_outputs = ("out_ids",)
    typical = TopExpertsProblem(1, 128, 8)
    dtypes = ("bfloat16", "float16", "float32")
    length_field = "tokens"
    families = (Warps,)
    vendors = (_ArrayTopExperts("numpy"), _TorchTopExperts("torch"), _ArrayTopExperts("cupy"))

    def describe(self, tensors: Tensors, options: Options) -> TopExpertsProblem:
        shape, dtype = tensors["logits"].shape, tensors["logits"].dtype
        require_dtype_in("logits", tensors["logits"], self.dtypes)
        if not shape or shape[-1] > MAX_EXPERTS:
            raise ValueError(
                f"logits has shape {shape}: expected (..., E), with E up to {MAX_EXPERTS}"
            )
        if options.k > shape[-1]:
            raise ValueError(f"k={options.k}: logits has only {shape[-1]} experts")
        tokens = math.prod(shape[:-1])
        return TopExpertsProblem(tokens, shape[-1], options.k, dtype, options.normalize)

    def require_supported(self, problem: TopExpertsProblem) -> None:
        super().require_supported(problem)
        if problem.experts > MAX_EXPERTS:
            raise UnsupportedError(f"experts={problem.experts}: expected at most {MAX_EXPERTS}")
        if problem.top_k > problem.experts:
            raise UnsupportedError(f"top_k={problem.top_k}: there are {problem.experts} experts")

    def sizes(self, problem: TopExpertsProblem) -> tuple[int, ...]:
        return problem.tokens, problem.experts

    def types(self, problem: TopExpertsProblem) -> dict[str, str]:
        return {"dtype": problem.dtype}

    def lookup_key(self, problem: TopExpertsProblem) -> str:
        return f"{problem.top_k} of {problem.experts} {problem.dtype}"

    def operands(self, problem: TopExpertsProblem) -> dict[str, Tensor]:
        shape = problem.tokens, problem.top_k
        return {
            "logits": Tensor.dense(self.sizes(problem), problem.dtype),
            "out": Tensor.dense(shape, "float32"),
            "out_ids": Tensor.dense(shape, "int32"),
        }

    def decoding(self, problem: TopExpertsProblem, target: Target) -> tuple[Tensor, Plan]:
        count = problem.tokens * problem.top_k
        plan = launched(
            Kernel.of(_DECODE, "decode_top_experts", THREADS=_DECODE_THREADS),
            ceil_div(count, _DECODE_THREADS),
            _DECODE_THREADS,
            target,
            *map(Pointer, ("out", "out_ids", "decoded")),
            Int64(count),
        )
        return Tensor.dense((problem.tokens, problem.top_k, 2), "float32"), plan

    def reference(
        self, problem: TopExpertsProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        return np.stack(_chosen(np, inputs["logits"].astype(np.float64), problem), -1)

    def tolerance(self, problem: TopExpertsProblem) -> Tolerance:
        """An exponential magnifies the rounding of its argument. No wrong id is within this."""
        return Tolerance((math.sqrt(problem.experts) + 64) * unit_roundoff("float32"), 1e-30)
