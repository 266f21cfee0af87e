"""The problem of `linear`, and how a call's arguments become one."""

import math
from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import Tensor, Tensors
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import dtype_name, itemsize
from warpwave.core.problem import MAX_SIZE, field, parse_choice, parse_flag, parse_size
from warpwave.core.tensor import require_dtype_of
from warpwave.ops.gemm.problem import (
    ACTIVATIONS,
    NARROW_TYPES,
    REAL_TYPES,
    Product,
    Views,
    layout_of,
)

LAYOUTS = ("rows", "unaligned", "columns", "strided")  # as `layout_of` names them


@dataclass(frozen=True)
class LinearProblem(Product):
    """`x` is M×K, `weight` is N×K and the result is M×N."""

    op: ClassVar[str] = "linear"
    names: ClassVar[tuple[str, str, str]] = ("x", "weight", "bias")
    batch: ClassVar[int] = 1
    is_scaled: ClassVar[bool] = False
    conjugates: ClassVar[tuple[bool, bool]] = (False, False)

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

    @property
    def has_addend(self) -> bool:
        return self.bias

    def views(self, tensors: Tensors) -> Views:
        weight, bias, out = tensors["weight"], tensors.get("bias"), tensors["out"]
        if len(weight.shape) == 1:  # a single row of weights leaves no axis behind
            weight, out = weight.with_axis(-2), out.with_axis(-1)
        return Views(tensors["x"], weight, bias and bias.broadcast_to(out.shape), out)


def output_types(dtype: str) -> tuple[str, ...]:
    return (*NARROW_TYPES, "float32") if dtype in NARROW_TYPES else (dtype,)


def matrix_in_layout(rows: int, columns: int, dtype: str, layout: str) -> Tensor:
    strides = {"columns": (1, rows), "strided": (2 * columns, 2)}.get(layout, (columns, 1))
    return Tensor((rows, columns), strides, dtype, itemsize(dtype) * (layout == "unaligned"))


def describe(
    tensors: Tensors, activation: object, out_dtype: object
) -> tuple[LinearProblem, Tensor]:
    for name in ("x", "weight"):
        if name not in tensors:
            raise TypeError(f"{name}=None: expected an array")
    x, weight, bias = tensors["x"], tensors["weight"], tensors.get("bias")
    if x.dtype not in REAL_TYPES:
        raise TypeError(f"x has dtype {x.dtype}: linear takes {', '.join(REAL_TYPES)}")
    require_dtype_of("x", tensors, "weight", "bias")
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
    result_type = x.dtype if out_dtype is None else _output_type(out_dtype, output_types(x.dtype))
    problem = LinearProblem(
        *(m, n, k, x.dtype, result_type, bias is not None),
        *(str(activation) if activation else None, layout_of(x), layout_of(weight)),
    )
    return problem, Tensor.dense(x.shape[:-1] + weight.shape[:-1], result_type)


def _output_type(out_dtype: object, allowed: tuple[str, ...]) -> str:
    refusal = TypeError(f"out_dtype={out_dtype!r}: expected one of {', '.join(allowed)}")
    try:
        name = requested_dtype(out_dtype)
    except ValueError:
        raise refusal from None
    if name not in allowed:
        raise refusal
    return name
