"""The way to a `Quantized` and back."""

from typing import Any

import numpy as np

from warpwave.api.quantized import Quantized
from warpwave.api.running import run
from warpwave.core import Arrays
from warpwave.ops import DEQUANTIZE, QUANTIZE
from warpwave.ops.quantization.scheme import BYTE_FORMATS, DEFAULT_BLOCKS, FORMATS, named_block

# The columns of each format's default block, or 0 for a whole row.
_DEFAULT_COLUMNS = {format: named_block(block).x for format, block in DEFAULT_BLOCKS.items()}


def quantize(
    a: Any,
    dtype: Any,
    block: tuple[int, int] | None = None,
    *,
    zero_point: bool = False,
    rms_weight: Any = None,
    rms_eps: float = 1e-6,
    device: object = None,
    variant: str | None = None,
) -> Quantized:
    """`a` in the format `dtype`: "fp8" (e4m3fn), "int8", "int4" or "mxfp4".

    `block=(rows, columns)` is the patch of the last two axes that shares a scale. The default is a
    whole row for fp8 and int8, (1, 128) for int4 and (1, 32) for mxfp4. `zero_point` makes int4
    asymmetric. With `rms_weight` (K,), `a` first goes through `rms_norm`, and may be float32 beside
    a 16-bit weight. A block that holds NaN or infinity gets a scale of NaN.
    """
    eps = 1e-6 if rms_weight is None else rms_eps  # or Dynamo takes it for a dynamic input
    options = dtype, block, zero_point, eps
    values, scale, zeros = run(QUANTIZE, (a, rms_weight), options, (), None, device, variant)
    if type(dtype) is not str or dtype not in FORMATS:
        dtype = QUANTIZE.signature.parse_options(options).dtype
    q = object.__new__(Quantized)  # validating our own arrays would cost more than the call
    q.dtype, q.shape = dtype, tuple(a.shape)
    if block is None:
        q.block = 1, _DEFAULT_COLUMNS[dtype] or q.shape[-1] or 1
    else:
        q.block = _plain(block[0]), _plain(block[1])
    q.values, q.scale, q.zero_point, q.order = values, scale, zeros if zero_point else None, None
    return q


def dequantize(
    q: Quantized,
    dtype: Any = "bfloat16",
    *,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """The elements of `q` in the floating-point type `dtype`."""
    return run(DEQUANTIZE, *dequantize_call(q, dtype), (), out, device, variant)


def dequantize_call(q: Quantized, dtype: Any = "bfloat16") -> tuple[Arrays, tuple[Any, ...]]:
    """The arrays and options of the operation, from the arguments of the function."""
    if not isinstance(q, Quantized):
        raise TypeError(f"q is of type {type(q).__name__}: expected a ww.Quantized")
    columns = None if q.dtype in BYTE_FORMATS else q.shape[-1]
    return (q.values, q.scale, q.zero_point, q.order), (q.dtype, dtype, q.block, columns)


def _plain(size: Any) -> Any:
    """`int` would tie a traced graph to one value of a symbolic size."""
    return int(size) if isinstance(size, np.integer) else size
