"""The problems of `grouped_linear` and `moe`, and how a call's arguments become one."""

import functools
import math
from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import FieldError, Options, Problem, Tensors
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import MAX_SIZE, field, parse_choice, parse_flag, parse_size
from warpwave.core.tensor import require_dtype_in
from warpwave.ops.gemm.epilogue import GATES, Epilogue
from warpwave.ops.gemm.grouped.weights import (
    INDEX_TYPES,
    TYPES,
    Weights,
    settle_format,
)
from warpwave.ops.gemm.layouts import layout_of
from warpwave.ops.gemm.linear.problem import (
    LAYOUTS,
    output_type,
    output_types,
    require_fitting_residual,
)
from warpwave.ops.gemm.problem import Gemm, Grouping, Operand
from warpwave.ops.quantization.scheme import FORMATS, block_name, parse_block

HIDDEN, EXPERT_OUTPUTS = "hidden", "expert_outputs"  # the scratch of `moe`


@dataclass(frozen=True)
class GroupedLinearProblem(Problem):
    """`x` is M×K and the result is M×N. Each group's weight is N×K, or 2N×K if it is gated."""

    op: ClassVar[str] = "grouped_linear"

    M: int = field(parse_size)
    N: int = field(parse_size)
    K: int = field(parse_size)
    groups: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    out_dtype: str = field(dtype_name, "")  # the default is `dtype`
    bias: bool = field(parse_flag, False)
    activation: str | None = field(parse_choice(*GATES), None)
    gated: bool = field(parse_flag, False)
    x_layout: str = field(parse_choice(*LAYOUTS), "rows")
    weight_layout: str = field(parse_choice(*LAYOUTS), "rows")
    weight_format: str | None = field(parse_choice(None, *FORMATS), None)
    weight_block: str = field(parse_block, "")  # the default is that of `ww.quantize`
    weight_scale_dtype: str = field(dtype_name, "")  # likewise
    zero_points: bool = field(parse_flag, False)

    def __post_init__(self) -> None:
        settle_format(self, {"weight_block": (self.N * (1 + self.gated), self.K)})
        if self.activation == "swiglu_oai" and not self.gated:
            raise FieldError("activation", self.activation, "it needs gated=True")

    @property
    def weights(self) -> tuple[Weights]:
        shape = self.groups, self.N * (1 + self.gated), self.K
        return (Weights.of(self, "weights", shape, self.weight_block),)

    @functools.cached_property
    def gemms(self) -> tuple[Gemm]:
        x = Operand("x", self.dtype, self.x_layout, is_warm=True)
        bias = "bias" if self.bias else None
        epilogue = Epilogue(bias=bias, activation=self.activation, is_gated=self.gated)
        grouping = Grouping(self.groups, self.M)
        return (_gemm(x, *self.weights, self.out_dtype, epilogue, grouping),)


@dataclass(frozen=True)
class MoeProblem(Problem):
    """An expert's gate, up and down weights each have `hidden` × `intermediate` elements."""

    op: ClassVar[str] = "moe"

    tokens: int = field(parse_size)
    hidden: int = field(parse_size)
    intermediate: int = field(parse_size)
    experts: int = field(parse_size)
    top_k: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    out_dtype: str = field(dtype_name, "")  # the default is `dtype`
    activation: str | None = field(parse_choice(*GATES), "silu")
    gate_up_bias: bool = field(parse_flag, False)
    down_bias: bool = field(parse_flag, False)
    residual: bool = field(parse_flag, False)
    routing_dtype: str = field(dtype_name, "float32")  # of `expert_weights`
    weight_layout: str = field(parse_choice(*LAYOUTS), "rows")
    weight_format: str | None = field(parse_choice(None, *FORMATS), None)
    weight_block: str = field(parse_block, "")  # the default is that of `ww.quantize`
    down_block: str = field(parse_block, "")  # the default is `weight_block`
    weight_scale_dtype: str = field(dtype_name, "")
    zero_points: bool = field(parse_flag, False)

    def __post_init__(self) -> None:
        settle_format(self, dict(zip(("weight_block", "down_block"), self._shapes, strict=True)))

    @property
    def _shapes(self) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        experts, hidden, intermediate = self.experts, self.hidden, self.intermediate
        return (experts, 2 * intermediate, hidden), (experts, hidden, intermediate)

    @property
    def weights(self) -> tuple[Weights, Weights]:
        gate_up, down = self._shapes
        return (
            Weights.of(self, "gate_up", gate_up, self.weight_block),
            Weights.of(self, "down", down, self.down_block),
        )

    @functools.cached_property
    def gemms(self) -> tuple[Gemm, Gemm]:
        """Each has a row for every id, in the order of the experts."""
        (gate_up, down), top_k = self.weights, max(self.top_k, 1)
        grouping = Grouping(self.experts, self.tokens * top_k, True, top_k)
        bias = "gate_up_bias" if self.gate_up_bias else None
        gate = Epilogue(bias=bias, activation=self.activation, is_gated=True)
        x, hidden = (Operand(name, self.dtype, is_warm=True) for name in ("x", HIDDEN))
        plain = Epilogue(bias="down_bias" if self.down_bias else None)
        return (
            _gemm(x, gate_up, self.dtype, gate, grouping),
            _gemm(hidden, down, self.dtype, plain, replace(grouping, gathers=False)),
        )


def _gemm(
    a: Operand, weights: Weights, out_dtype: str, epilogue: Epilogue, grouping: Grouping
) -> Gemm:
    """An empty result launches nothing, so the kernels for one row or column will do."""
    _, rows, columns = weights.shape
    grouping = replace(grouping, rows=grouping.rows or 1)
    sizes = grouping.rows, rows or 1 + epilogue.is_gated, columns
    narrow = a.dtype if weights.scheme else ""
    return Gemm(*sizes, a, weights.operand, out_dtype, epilogue, 1, False, narrow, grouping)


def _result_type(tensors: Tensors, options: Options) -> str:
    dtype, wanted = tensors["x"].dtype, options.out_dtype
    return dtype if wanted is None else output_type(wanted, output_types(dtype))


def describe_grouped_linear(tensors: Tensors, options: Options) -> GroupedLinearProblem:
    x, offsets = tensors["x"], tensors["offsets"]
    require_dtype_in("x", x, TYPES)
    if len(x.shape) != 2 or x.shape[0] > MAX_SIZE // 2:
        raise ValueError(f"x has shape {x.shape}: expected (M, K), with M up to {MAX_SIZE // 2:,}")
    quantization = options.weight_format, options.weight_block
    weights = Weights.described(tensors, "weights", x.shape[1], *quantization)
    groups, rows, columns = weights.shape
    if options.gated and rows % 2:
        raise ValueError(
            f"weights has shape {weights.shape}: with gated=True, expected (E, 2N, K),"
            " which is N gate rows and then N up rows"
        )
    weights.require_bias(tensors, "bias")
    require_dtype_in("offsets", offsets, INDEX_TYPES)
    if offsets.shape != (groups,):
        raise ValueError(
            f"offsets has shape {offsets.shape}: expected ({groups},), with each group's end row"
        )
    return GroupedLinearProblem(
        *(x.shape[0], rows // (1 + options.gated), columns, groups),
        out_dtype=_result_type(tensors, options),
        bias="bias" in tensors,
        activation=options.activation,
        gated=options.gated,
        x_layout=layout_of(x),
        **weights.fields,
    )


def describe_moe(tensors: Tensors, options: Options) -> MoeProblem:
    x, ids, factors = tensors["x"], tensors["expert_ids"], tensors["expert_weights"]
    require_dtype_in("x", x, TYPES)
    if not x.shape:
        raise ValueError("x has shape (): expected (..., H)")
    format, hidden = options.weight_format, x.shape[-1]
    gate_up = Weights.described(tensors, "gate_up", hidden, format, options.gate_up_block)
    experts, rows, _ = gate_up.shape
    if rows % 2:
        raise ValueError(
            f"gate_up has shape {gate_up.shape}: expected (E, 2I, H),"
            " which is I gate rows and then I up rows"
        )
    if tensors["down"].shape[:-1] != (experts, hidden):
        raise ValueError(
            f"down has shape {tensors['down'].shape}: expected {(experts, hidden, rows // 2)}"
        )
    down = Weights.described(tensors, "down", rows // 2, format, options.down_block)
    for name in ("weight_scale_dtype", "zero_points"):
        if gate_up.fields.get(name) != down.fields.get(name):
            raise TypeError(f"gate_up and down differ in {name}: quantise them alike")
    gate_up.require_bias(tensors, "gate_up_bias")
    down.require_bias(tensors, "down_bias")
    require_dtype_in("expert_ids", ids, INDEX_TYPES)
    if len(ids.shape) != len(x.shape) or ids.shape[:-1] != x.shape[:-1]:
        raise ValueError(
            f"expert_ids has shape {ids.shape} and x has shape {x.shape}:"
            " expected k ids for each token"
        )
    if factors.shape != ids.shape:
        raise ValueError(f"expert_weights has shape {factors.shape}: expected {ids.shape}")
    require_dtype_in("expert_weights", factors, TYPES)
    if ids.size > MAX_SIZE // 2:
        raise ValueError(f"expert_ids has {ids.size:,} elements: at most {MAX_SIZE // 2:,}")
    if residual := tensors.get("residual"):
        require_fitting_residual(residual, x.shape, output_types(x.dtype))
    return MoeProblem(
        *(math.prod(x.shape[:-1]), hidden, rows // 2, experts, ids.shape[-1]),
        out_dtype=_result_type(tensors, options),
        activation=options.activation,
        routing_dtype=factors.dtype,
        down_block=block_name(down.scheme.block) if down.scheme else "",
        gate_up_bias="gate_up_bias" in tensors,
        down_bias="down_bias" in tensors,
        residual=residual is not None,
        **gate_up.fields,
    )
