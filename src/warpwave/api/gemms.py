"""The GEMMs."""

from typing import Any

from warpwave.api.quantized import Quantized
from warpwave.api.running import run
from warpwave.core import Arrays
from warpwave.ops import GEMM, LINEAR, MATMUL, QUANTIZED_LINEAR
from warpwave.ops.quantization.scheme import BYTE_FORMATS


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

    `weight` may be a `Quantized`. Then `x` is 16-bit, or is quantised to the same 8-bit format.
    """
    eps = 1e-6 if rms_weight is None else rms_eps  # or Dynamo takes it for a dynamic input
    arrays, options = (x, weight, bias, residual, rms_weight), (activation, out_dtype, gated, eps)
    if isinstance(weight, Quantized) or isinstance(x, Quantized):
        return run(QUANTIZED_LINEAR, *quantized_call(arrays, options), (), out, device, variant)
    return run(LINEAR, arrays, options, (), out, device, variant)


def quantized_call(arrays: Arrays, options: tuple[Any, ...]) -> tuple[Arrays, tuple[Any, ...]]:
    """The arrays and options of `quantized_linear`, from those of `linear`."""
    (x, weight, *others), x_scale, x_block = arrays, None, None
    if not isinstance(weight, Quantized):
        raise TypeError(f"x is {x.dtype}, but weight is not quantised: use ww.quantize")
    if tuple(getattr(x, "shape", weight.shape)[-1:]) != weight.shape[-1:]:
        raise ValueError(
            f"x has shape {tuple(x.shape)} and weight has shape {weight.shape}:"
            " their last sizes differ"
        )
    if isinstance(x, Quantized):
        if x.dtype not in BYTE_FORMATS or x.order is not None:
            kind = x.dtype if x.order is None else "reordered"
            raise TypeError(f"x is {kind}: a quantised x is {' or '.join(BYTE_FORMATS)}")
        x, x_scale, x_block = x.values, x.scale, x.block
    parts = weight.values, weight.scale, weight.zero_point, weight.order
    return (x, *parts, x_scale, *others), (weight.dtype, weight.block, x_block, *options)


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
