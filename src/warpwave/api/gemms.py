"""The GEMMs."""

from typing import Any

from warpwave.api.running import run
from warpwave.ops import GEMM, LINEAR, MATMUL


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Any = None,
    rms_weight: Any = None,
    rms_eps: float = 1e-6,
    out_dtype: Any = None,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`activation(x @ weight.T + bias) + residual`, in float32 or wider and rounded once.

    `x` is (..., K), `weight` is (N, K) and `bias` is (N,), all of one real floating-point type.
    `activation` is "relu", "gelu", "gelu_tanh" or "silu". With `gated`, `weight` is (2N, K) with
    the gate's rows first, and `activation(gate) * up` takes its place. `out=residual` is allowed.
    With `rms_weight` (K,), `x` first goes through `rms_norm` and is rounded to `weight`'s type. It
    may then be float32 beside 16-bit weights, as a residual stream in float32 is.
    """
    eps = 1e-6 if rms_weight is None else rms_eps  # or Dynamo takes it for a dynamic input
    arrays, options = (x, weight, bias, residual, rms_weight), (activation, out_dtype, gated, eps)
    return run(LINEAR, arrays, options, (), out, device, variant)


def matmul(
    a: Any, b: Any, *, out: Any = None, device: object = None, variant: str | None = None
) -> Any:
    """`numpy.matmul`, with batches and broadcasting, for one floating-point or complex type."""
    return run(MATMUL, (a, b), (), (), out, device, variant)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`alpha * op(a) @ op(b) + beta * c`, where op is "N", "T" or "C" as in BLAS.

    `c` changes only with `out=c`, and is not read when `beta` is 0.
    """
    return run(GEMM, (a, b, c), (trans_a, trans_b), (alpha, beta), out, device, variant)
