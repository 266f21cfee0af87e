"""The problems of `quantize` and `dequantize`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from warpwave.core import FieldError, Problem
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import field, parse_choice, parse_flag, parse_size
from warpwave.ops.quantization.scheme import (
    CHUNK,
    DEFAULT_BLOCKS,
    FORMATS,
    Scheme,
    block_as_called,
    block_name,
    check_zero_points,
    named_block,
    parse_block,
    scale_type,
)


@dataclass(frozen=True)
class ConversionProblem(Problem):
    """`dtype` is that of the array that is not quantised."""

    rows: int = field(parse_size)
    width: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    array_format: str = field(parse_choice(*FORMATS), "fp8")
    block: str = field(parse_block, "")  # the default is that of `ww.quantize`
    zero_points: bool = field(parse_flag, False)
    batch: int = field(parse_size, 1)  # the matrices, unless a block has one row

    def __post_init__(self) -> None:
        object.__setattr__(self, "block", self.block or DEFAULT_BLOCKS[self.array_format])
        check_zero_points(self.array_format, self.zero_points)
        if self.scheme.splits_chunks:
            raise FieldError("block", self.block, f"expected a multiple of {CHUNK} columns")

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Self:
        """With the block and the batch that a call has, so that the call finds its tuned row."""
        problem = super().parse(given)
        block = named_block(block_as_called(problem.block, problem.shape))
        scheme = replace(problem.scheme, block=block)
        return replace(problem, **conversion_fields(problem.shape, problem.dtype, scheme))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, self.rows, self.width

    @property
    def scheme(self) -> Scheme:
        scale_dtype = scale_type(self.array_format, self.dtype)
        return Scheme(self.array_format, named_block(self.block), scale_dtype, self.zero_points)


def conversion_fields(shape: tuple[int, ...], dtype: str, scheme: Scheme) -> dict[str, Any]:
    rows = math.prod(shape[:-1])
    batch = math.prod(shape[:-2]) if rows and scheme.block.y != 1 else 1
    return {
        "rows": rows // batch,
        "width": shape[-1],
        "dtype": dtype,
        "array_format": scheme.format,
        "block": block_name(scheme.block),
        "zero_points": scheme.has_zero_points,
        "batch": batch,
    }


@dataclass(frozen=True)
class QuantizeProblem(ConversionProblem):
    op: ClassVar[str] = "quantize"

    rms_norm: bool = field(parse_flag, False)
    wide_x: bool = field(parse_flag, False)  # float32 beside the norm's weight, which has `dtype`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wide_x and not self.rms_norm:
            raise FieldError("wide_x", True, "it needs rms_norm")

    @property
    def source_dtype(self) -> str:
        return "float32" if self.wide_x else self.dtype


@dataclass(frozen=True)
class DequantizeProblem(ConversionProblem):
    op: ClassVar[str] = "dequantize"

    scale_dtype: str = field(dtype_name, "")  # the default is that of `ww.quantize`
    reordered: bool = field(parse_flag, False)

    def __post_init__(self) -> None:
        super().__post_init__()
        default = scale_type(self.array_format, self.dtype)
        object.__setattr__(self, "scale_dtype", self.scale_dtype or default)

    @property
    def scheme(self) -> Scheme:
        parts = self.scale_dtype, self.zero_points, self.reordered
        return Scheme(self.array_format, named_block(self.block), *parts)
