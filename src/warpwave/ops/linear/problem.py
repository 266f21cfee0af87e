"""The problem of `linear`, and how a call's arguments become one."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

from warpwave.model import Problem, Tensor, Tensors
from warpwave.model.dtypes import dtype_name
from warpwave.model.problem import MAX_SIZE, field, parse_choice, parse_flag, parse_size

INPUT_TYPES = ("bfloat16", "float16")
OUTPUT_TYPES = (*INPUT_TYPES, "float32")
ACTIVATIONS = (None, "relu", "gelu", "silu")
# "rows": contiguous rows that start where those of a fresh array would. "unaligned": contiguous
# rows that do not. "columns": a transposed view. "strided": anything else.
LAYOUTS = ("rows", "unaligned", "columns", "strided")
# Input elements in 16 bytes, the widest load.
VECTOR = 8


@dataclass(frozen=True)
class LinearProblem(Problem):
    """`x` is M×K, `weight` is N×K and the result is M×N."""

    op: ClassVar[str] = "linear"

    M: int = field(parse_size)
    N: int = field(parse_size)
    K: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    out_dtype: str = field(dtype_name, "")  # the default is `dtype`
    bias: bool = field(parse_flag, False)
    activation: str | None = field(parse_choice(*ACTIVATIONS), None)
    x_layout: str = field(parse_choice(*LAYOUTS), "rows")
    weight_layout: str = field(parse_choice(*LAYOUTS), "rows")

    def __post_init__(self) -> None:
        object.__setattr__(self, "out_dtype", self.out_dtype or self.dtype)


def as_matrix(tensor: Tensor) -> Tensor | None:
    """All leading axes as one, or None if no single stride steps through them."""
    *leading, (columns, column_stride) = zip(tensor.shape, tensor.strides, strict=True)
    leading = [(size, stride) for size, stride in leading if size != 1]
    rows = math.prod(size for size, _ in leading)
    pairs = itertools.pairwise(leading)
    if tensor.size and any(outer != size * inner for (_, outer), (size, inner) in pairs):
        return None
    # The stride of an axis with one element is arbitrary, so give it the convenient value.
    strides = (leading[-1][1] if leading else columns, column_stride if columns > 1 else 1)
    return Tensor((rows, columns), strides, tensor.dtype, tensor.misalignment)


def layout_of(tensor: Tensor) -> str:
    matrix = as_matrix(tensor)
    if matrix is None:
        return "strided"
    (_, columns), (pitch, step) = matrix.shape, matrix.strides
    if step != 1:
        return "columns" if pitch == 1 else "strided"
    if pitch < columns:
        return "strided"
    return "unaligned" if matrix.misalignment or (pitch - columns) % VECTOR else "rows"


def matrix_in_layout(rows: int, columns: int, dtype: str, layout: str) -> Tensor:
    strides = {"columns": (1, rows), "strided": (2 * columns, 2)}.get(layout, (columns, 1))
    return Tensor((rows, columns), strides, dtype, 2 if layout == "unaligned" else 0)


def describe(
    tensors: Tensors, activation: object, out_dtype: object
) -> tuple[LinearProblem, Tensor]:
    for name in ("x", "weight"):
        if name not in tensors:
            raise TypeError(f"{name}=None: expected an array")
    x, weight, bias = tensors["x"], tensors["weight"], tensors.get("bias")
    if x.dtype not in INPUT_TYPES:
        raise TypeError(f"x has dtype {x.dtype}: linear takes {' or '.join(INPUT_TYPES)}")
    for name, other in (("weight", weight), ("bias", bias)):
        if other and other.dtype != x.dtype:
            raise TypeError(f"{name} has dtype {other.dtype} but x has dtype {x.dtype}")
    if not x.shape:
        raise ValueError("x has shape (): expected (..., K)")
    if len(weight.shape) not in (1, 2):
        raise ValueError(f"weight has shape {weight.shape}: expected (N, K)")
    if x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"x has shape {x.shape} and weight has shape {weight.shape}: their last sizes differ"
        )
    m, n, k = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1]), x.shape[-1]
    if bias and bias.shape not in ((), (1,), (n,)):
        raise ValueError(f"bias has shape {bias.shape}: expected ({n},)")
    if max(m, n, k) > MAX_SIZE:
        raise ValueError(f"M={m}, N={n}, K={k}: each may be at most {MAX_SIZE:,}")
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation={activation!r}: expected None, 'relu', 'gelu' or 'silu'")
    result_type = x.dtype if out_dtype is None else _output_type(out_dtype)
    problem = LinearProblem(
        *(m, n, k, x.dtype, result_type, bias is not None),
        *(str(activation) if activation else None, layout_of(x), layout_of(weight)),
    )
    return problem, Tensor.dense(x.shape[:-1] + weight.shape[:-1], result_type)


def _output_type(out_dtype: object) -> str:
    refusal = TypeError(f"out_dtype={out_dtype!r}: expected one of {', '.join(OUTPUT_TYPES)}")
    try:
        name = dtype_name(out_dtype)
    except ValueError:
        raise refusal from None
    if name not in OUTPUT_TYPES:
        raise refusal
    return name
