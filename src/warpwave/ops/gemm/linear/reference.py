"""`linear` on the host, in float64 unless another type is asked for."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpwave.ops.gemm.epilogue import SWIGLU_ALPHA, SWIGLU_LIMIT
from warpwave.ops.gemm.linear.problem import LinearProblem
from warpwave.ops.rms_norm.op import normalized


def gelu_tanh_logit(values: Any) -> Any:
    return math.sqrt(8 / math.pi) * values * (1 + 0.044715 * values * values)


def activate(values: NDArray[Any], activation: str | None) -> NDArray[Any]:
    result: NDArray[Any] = values
    with np.errstate(over="ignore", invalid="ignore"):
        if activation == "relu":
            result = np.maximum(values, 0)
        elif activation == "gelu":
            tail = np.vectorize(math.erfc, otypes=[np.float64])(-values / math.sqrt(2))
            result = values * 0.5 * tail
        elif activation == "silu":
            result = values / (1 + np.exp(-values))
        elif activation == "gelu_tanh":
            # (1 + tanh(y)) / 2 is sigmoid(2y), which does not cancel for negative y.
            result = values / (1 + np.exp(-gelu_tanh_logit(values)))
    return result


def gate(values: NDArray[Any], activation: str | None) -> NDArray[Any]:
    """The first half of the last axis has the gates, and the second half their ups."""
    gates, ups = np.split(values, 2, axis=-1)
    if activation != "swiglu_oai":
        return np.asarray(activate(gates, activation) * ups)
    gates, ups = np.minimum(gates, SWIGLU_LIMIT), np.clip(ups, -SWIGLU_LIMIT, SWIGLU_LIMIT)
    return np.asarray(gates / (1 + np.exp(-SWIGLU_ALPHA * gates)) * (ups + 1))


def on_host(
    problem: LinearProblem, inputs: Mapping[str, Any], dtype: DTypeLike = np.float64
) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        x = inputs["x"].astype(dtype, copy=False)
        if problem.rms_norm:
            x = normalized(x, inputs["rms_weight"].astype(dtype), inputs["rms_eps"])
        accum = x @ inputs["weight"].astype(dtype, copy=False).T
        if problem.bias:
            bias = inputs["bias"].astype(dtype)
            accum = accum + (bias if inputs["weight"].ndim == 2 else bias.reshape(()))
        result = (gate if problem.gated else activate)(np.asarray(accum), problem.activation)
        return result + inputs["residual"].astype(dtype) if problem.residual else result
