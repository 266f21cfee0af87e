"""`rms_norm` as the registry sees it."""

import math
from collections.abc import Mapping
from typing import Any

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
    Values,
    kinds,
)
from warpwave.core.dtypes import FLOAT_TYPES, unit_roundoff
from warpwave.core.meaning import Bound
from warpwave.core.tensor import require_dtype_in, require_dtype_of, require_rows
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.common.streaming_op import StreamingOp
from warpwave.ops.rms_norm.problem import RmsNormProblem
from warpwave.ops.rms_norm.variants import Rows

DEFAULT_EPS = 1e-6


def normalized(x: Any, weight: Any, eps: float) -> Any:
    """In the arrays' own type, for NumPy, CuPy and PyTorch alike."""
    mean = (x * x).sum(-1)[..., None] / max(x.shape[-1], 1)
    return x / (mean + eps) ** 0.5 * weight


def require_norm_shape(x: Tensor, tensors: Tensors, name: str) -> None:
    if (weight := tensors.get(name)) and weight.shape != x.shape[-1:]:
        raise ValueError(f"{name} has shape {weight.shape}: expected {x.shape[-1:]}")


class _ArrayRmsNorm(ArrayBaseline[RmsNormProblem]):
    def run(self, problem: RmsNormProblem, arrays: Mapping[str, Any]) -> None:
        x, weight = (arrays[name].astype(problem.accum_dtype) for name in ("x", "weight"))
        arrays["out"][...] = normalized(x, weight, arrays["eps"])


class _TorchRmsNorm(ArrayBaseline[RmsNormProblem]):
    def run(self, problem: RmsNormProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"].copy_(self._call(arrays))

    def strict_baseline(self, problem: RmsNormProblem, arrays: Mapping[str, Any]) -> Any:
        return lambda: self._call(arrays)

    def _call(self, arrays: Mapping[str, Any]) -> Any:
        x, weight = arrays["x"], arrays["weight"]
        result = self.module.rms_norm(x, weight.shape, weight.to(x.dtype), arrays["eps"])
        return result.to(weight.dtype)


class RmsNorm(StreamingOp[RmsNormProblem]):
    name = "rms_norm"
    signature = Signature(
        Input("x", may_be_out=True),
        Input("weight"),
        Option("eps", kinds.NON_NEGATIVE, DEFAULT_EPS),
        shape=lambda tensors, options: Tensor.dense(tensors["x"].shape, tensors["weight"].dtype),
    )
    typical = RmsNormProblem(4096, 4096)
    dtypes = FLOAT_TYPES
    length_field = "rows"
    families = (Rows,)
    vendors = (_ArrayRmsNorm("numpy"), _TorchRmsNorm("torch"), _ArrayRmsNorm("cupy"))

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        return arrays, options, {"eps": options.eps}

    def describe(self, tensors: Tensors, options: Options) -> RmsNormProblem:
        x = tensors["x"]
        require_dtype_in("x", x, FLOAT_TYPES)
        require_rows("x", x)
        dtype = tensors["weight"].dtype
        is_wide = x.dtype == "float32" and dtype in ("bfloat16", "float16")
        require_dtype_of("weight" if is_wide else "x", tensors, "weight")
        require_norm_shape(x, tensors, "weight")
        return RmsNormProblem(math.prod(x.shape[:-1]), x.shape[-1], dtype, is_wide)

    def sizes(self, problem: RmsNormProblem) -> tuple[int, ...]:
        return problem.rows, problem.width

    def types(self, problem: RmsNormProblem) -> dict[str, str]:
        return {"dtype": problem.dtype}

    def lookup_key(self, problem: RmsNormProblem) -> str:
        return f"{problem.width} {problem.dtype}"

    def operands(self, problem: RmsNormProblem) -> dict[str, Tensor]:
        out = Tensor.dense(self.sizes(problem), problem.dtype)
        x = Tensor.dense(out.shape, "float32") if problem.wide_x else out
        return {"x": x, "weight": out.trailing(1), "out": out}

    def sample_numbers(self, problem: RmsNormProblem) -> Mapping[str, Any]:
        return {"eps": 0.25}  # large enough to be missed

    def reference(
        self, problem: RmsNormProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        x, weight = (inputs[name].astype(np.float64) for name in ("x", "weight"))
        return np.asarray(normalized(x, weight, self.sample_numbers(problem)["eps"]))

    def tolerance(self, problem: RmsNormProblem) -> Tolerance:
        summing = (math.sqrt(problem.width) + 16) * unit_roundoff(problem.accum_dtype)
        # float16 has no finer steps near zero.
        least = 2**-24 if problem.dtype == "float16" else 1e-30
        return Tolerance(unit_roundoff(problem.dtype) + summing, least)
