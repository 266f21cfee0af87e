"""`linear` in float64: on the host, and on a device for the large problems of a GPU."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpwave.model import Arguments, Int32, Int64, Launch, Plan, Pointer, Tensors, ceil_div
from warpwave.ops.linear.family import linear_kernel
from warpwave.ops.linear.problem import LinearProblem

_TILE, _THREADS = 64, 256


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
    return result


def on_host(
    problem: LinearProblem, inputs: Mapping[str, NDArray[Any]], dtype: DTypeLike = np.float64
) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        sums = inputs["x"].astype(dtype) @ inputs["weight"].astype(dtype).T
        if problem.bias:
            bias = inputs["bias"].astype(dtype)
            sums = sums + (bias if inputs["weight"].ndim == 2 else bias.reshape(()))
    return activate(np.asarray(sums), problem.activation)


def on_device(problem: LinearProblem, tensors: Tensors) -> Plan:
    arguments: Arguments = (
        Pointer("x"),
        *map(Int64, tensors["x"].strides),
        Pointer("weight"),
        *map(Int64, tensors["weight"].strides),
        *map(Int32, (problem.M, problem.N, problem.K)),
        *(Pointer("bias"), Pointer("out")),
    )
    blocks = ceil_div(problem.M, _TILE) * ceil_div(problem.N, _TILE)
    return Plan((Launch(linear_kernel("reference.cl", problem), blocks, _THREADS, arguments),))
