"""The problem of `linear`, and how a call's arguments become one."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import FieldError, Options, Tensor, Tensors
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import MAX_SIZE, field, parse_choice, parse_flag, parse_size
from warpwave.core.tensor import require_dtype_in, require_dtype_of, require_rows
from warpwave.ops.gemm.epilogue import ACTIVATIONS, Epilogue
from warpwave.ops.gemm.layouts import layout_of
from warpwave.ops.gemm.problem import NARROW_TYPES, REAL_TYPES, Gemm, GemmBased, Operand
from warpwave.ops.rms_norm.op import require_norm_shape

LAYOUTS = ("rows", "unaligned", "columns", "strided")  # as `layout_of` names them


@dataclass(frozen=True)
class LinearProblem(GemmBased):
    """`x` is M×K and the result is M×N. `weight` is N×K, or 2N×K if it is gated."""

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
    gated: bool = field(parse_flag, False)
    residual: bool = field(parse_flag, False)
    rms_norm: bool = field(parse_flag, False)
    wide_x: bool = field(parse_flag, False)  # whether RMSNorm gets float32 beside 16-bit weights

    def __post_init__(self) -> None:
        object.__setattr__(self, "out_dtype", self.out_dtype or self.dtype)
        object.__setattr__(self, "wide_x", self.wide_x and self.dtype in NARROW_TYPES)
        if self.wide_x and not self.rms_norm:
            raise FieldError("wide_x", True, "it needs rms_norm")

    @property
    def weight_rows(self) -> int:
        return self.N * (1 + self.gated)

    @property
    def is_plain(self) -> bool:
        """Whether it fuses nothing but a bias, as `F.linear` does."""
        return not (self.activation or self.gated or self.residual or self.rms_norm)

    @functools.cached_property
    def gemm(self) -> Gemm:
        x = Operand("x", self.dtype, "rows" if self.rms_norm else self.x_layout, is_warm=True)
        weight = Operand("weight", self.dtype, self.weight_layout)
        epilogue = Epilogue(
            bias="bias" if self.bias else None,
            activation=self.activation,
            is_gated=self.gated,
            residual="residual" if self.residual else None,
        )
        sizes = self.M, self.weight_rows, self.K
        return Gemm(*sizes, x, weight, self.out_dtype, epilogue, normalizes_a=self.rms_norm)

    def views(self, tensors: Tensors) -> Tensors:
        weight = tensors["weight"]
        results = {name: tensors[name] for name in ("residual", "out") if name in tensors}
        if len(weight.shape) == 1:  # a single row of weights leaves no axis behind
            weight = weight.with_axis(-2)
            results = {name: tensor.with_axis(-1) for name, tensor in results.items()}
        bias = {"bias": tensors["bias"].broadcast_to((self.weight_rows,))} if self.bias else {}
        norm = {"rms_weight": tensors["rms_weight"]} if self.rms_norm else {}
        return {"a": tensors["x"], "b": weight, **bias, **norm, **results}


def output_types(dtype: str) -> tuple[str, ...]:
    return (*NARROW_TYPES, "float32") if dtype in NARROW_TYPES else (dtype,)


def result_shape(tensors: Tensors, options: Options) -> tuple[int, ...]:
    columns = (rows // 2 if options.gated else rows for rows in tensors["weight"].shape[:-1])
    return *tensors["x"].shape[:-1], *columns


def describe(tensors: Tensors, options: Options) -> LinearProblem:
    x, weight, bias = tensors["x"], tensors["weight"], tensors.get("bias")
    require_dtype_in("x", x, REAL_TYPES)
    is_wide = "rms_weight" in tensors and x.dtype == "float32" and weight.dtype in NARROW_TYPES
    require_dtype_of("weight" if is_wide else "x", tensors, "weight", "bias", "rms_weight")
    require_rows("x", x)
    require_norm_shape(x, tensors, "rms_weight")
    if len(weight.shape) not in (1, 2):
        raise ValueError(f"weight has shape {weight.shape}: expected (N, K)")
    if x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"x has shape {x.shape} and weight has shape {weight.shape}: their last sizes differ"
        )
    m, n, k = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1]), x.shape[-1]
    if options.gated and n % 2:
        raise ValueError(
            f"weight has shape {weight.shape}: with gated=True, expected (2N, K),"
            " which is N gate rows and then N up rows"
        )
    if bias and bias.shape not in ((), (1,), (n,)):
        raise ValueError(f"bias has shape {bias.shape}: expected ({n},)")
    if max(m, n, k) > MAX_SIZE:
        raise ValueError(f"M={m}, N={n}, K={k}: each may be at most {MAX_SIZE:,}")
    allowed = output_types(weight.dtype)
    if residual := tensors.get("residual"):
        require_fitting_residual(residual, result_shape(tensors, options), allowed)
    return LinearProblem(
        *(m, n // (1 + options.gated), k, weight.dtype),
        out_dtype=weight.dtype
        if options.out_dtype is None
        else output_type(options.out_dtype, allowed),
        bias=bias is not None,
        activation=options.activation,
        x_layout=layout_of(x),
        weight_layout=layout_of(weight),
        gated=options.gated,
        residual=residual is not None,
        rms_norm="rms_weight" in tensors,
        wide_x=is_wide,
    )


def require_fitting_residual(
    residual: Tensor, shape: tuple[int, ...], allowed: tuple[str, ...]
) -> None:
    if residual.shape != shape:
        raise ValueError(f"residual has shape {residual.shape}: expected the result's, {shape}")
    require_dtype_in("residual", residual, allowed)


def output_type(out_dtype: object, allowed: tuple[str, ...]) -> str:
    refusal = TypeError(f"out_dtype={out_dtype!r}: expected one of {', '.join(allowed)}")
    try:
        name = requested_dtype(out_dtype)
    except ValueError:
        raise refusal from None
    if name not in allowed:
        raise refusal
    return name
