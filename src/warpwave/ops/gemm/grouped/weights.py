"""The weights of a grouped GEMM, dense or quantised: their problem's fields, and their checks."""

from dataclasses import dataclass
from typing import Any

from warpwave.core import FieldError, Tensor, Tensors, UnsupportedError
from warpwave.core.problem import MAX_SIZE
from warpwave.core.tensor import require_dtype_of
from warpwave.ops.gemm.grouped.scheduling import MAX_GROUPS
from warpwave.ops.gemm.layouts import layout_of, matrix_in_layout
from warpwave.ops.gemm.problem import NARROW_TYPES, Operand
from warpwave.ops.quantization.operand import described
from warpwave.ops.quantization.scheme import (
    CHUNK,
    DEFAULT_BLOCKS,
    Scheme,
    block_as_called,
    block_name,
    check_zero_points,
    named_block,
    scale_type,
    scale_types,
)

TYPES = (*NARROW_TYPES, "float32")
INDEX_TYPES = ("int32", "int64")


@dataclass(frozen=True)
class Weights:
    """One operand of the shape (groups, N, K)."""

    name: str
    shape: tuple[int, int, int]
    dtype: str  # that of x
    layout: str = "rows"
    scheme: Scheme | None = None

    @classmethod
    def of(cls, problem: Any, name: str, shape: tuple[int, int, int], block: str) -> "Weights":
        """From the fields that both problems have."""
        parts = problem.weight_scale_dtype, problem.zero_points
        format = problem.weight_format
        scheme = Scheme(format, named_block(block), *parts) if format else None
        return cls(name, shape, problem.dtype, problem.weight_layout, scheme)

    @classmethod
    def described(
        cls, tensors: Tensors, name: str, columns: int, format: str | None, block: Any
    ) -> "Weights":
        """Of a call, whose x has been checked."""
        given, dtype, scheme = tensors[name], tensors["x"].dtype, None
        if len(given.shape) != 3:
            raise ValueError(f"{name} has shape {given.shape}: expected a matrix for each expert")
        groups, rows, stored = given.shape
        if bool(format) != (f"{name}_scale" in tensors):
            raise TypeError(f"{name} needs both a scale and a weight_format, or neither")
        if format and dtype not in NARROW_TYPES:
            expected = " or ".join(NARROW_TYPES)
            raise TypeError(f"x has dtype {dtype}: beside quantised weights, expected {expected}")
        if format:
            scheme = described(tensors, name, format, block or (1, max(columns, 1)), columns)
        else:
            require_dtype_of("x", tensors, name)
            if stored != columns:
                raise ValueError(f"{name} has shape {given.shape}: expected {columns} columns")
        weights = cls(name, (groups, rows, columns), dtype, layout_of(given.trailing(2)), scheme)
        if weights.refusal:
            raise ValueError(weights.refusal)
        return weights

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"dtype": self.dtype, "weight_layout": self.layout}
        if self.scheme:
            fields["weight_format"] = self.scheme.format
            fields["weight_block"] = block_name(self.scheme.block)
            fields["weight_scale_dtype"] = self.scheme.scale_dtype
            fields["zero_points"] = self.scheme.has_zero_points
        return fields

    @property
    def operand(self) -> Operand:
        stored = self.scheme.stored_dtype if self.scheme else self.dtype
        return Operand(self.name, stored, self.layout, scheme=self.scheme)

    @property
    def tensors(self) -> dict[str, Tensor]:
        (groups, rows, columns), operand = self.shape, self.operand
        one = matrix_in_layout(rows, operand.stored_columns(columns), operand.dtype, self.layout)
        stride = one.size * (2 if self.layout == "strided" else 1)
        values = Tensor((groups, *one.shape), (stride, *one.strides), one.dtype, one.misalignment)
        return (self.scheme.tensors(self.name, self.shape) if self.scheme else {}) | {
            self.name: values
        }

    @property
    def refusal(self) -> str | None:
        """Why no kernel takes them."""
        (groups, rows, columns), scheme = self.shape, self.scheme
        if not 1 <= groups <= MAX_GROUPS:
            return f"{self.name} has {groups:,} experts: expected 1 to {MAX_GROUPS:,}"
        if max(groups * rows, columns) > MAX_SIZE:
            return (
                f"{self.name} has shape {self.shape}: at most {MAX_SIZE:,} rows or columns in all"
            )
        if self.dtype not in (allowed := NARROW_TYPES if scheme else TYPES):
            return f"dtype={self.dtype}: expected one of {', '.join(allowed)}"
        if scheme and scheme.scale_dtype not in (types := scale_types(scheme.format)):
            return f"weight_scale_dtype={scheme.scale_dtype}: expected one of {', '.join(types)}"
        if scheme and scheme.splits_chunks:
            return f"weight_block={scheme.block}: expected a multiple of {CHUNK} columns"
        return None

    def require_supported(self) -> None:
        if self.refusal:
            raise UnsupportedError(self.refusal)

    def require_bias(self, tensors: Tensors, name: str) -> None:
        require_dtype_of("x", tensors, name)
        if (bias := tensors.get(name)) and bias.shape != self.shape[:2]:
            raise ValueError(f"{name} has shape {bias.shape}: expected {self.shape[:2]}")


def settle_format(problem: Any, blocks: dict[str, tuple[int, ...]]) -> None:
    """Fills in a new problem's defaults, as a call on arrays of those shapes would have them.

    The first of the fields for blocks is the default of the others.
    """
    format, values = problem.weight_format, {"out_dtype": problem.out_dtype or problem.dtype}
    for name in (*blocks, "weight_scale_dtype", "zero_points"):
        if getattr(problem, name) and not format:
            raise FieldError(name, getattr(problem, name), "it needs a weight_format")
    check_zero_points(format, problem.zero_points)
    if format:
        default = scale_type(format, problem.dtype)
        values["weight_scale_dtype"] = problem.weight_scale_dtype or default
        for name, shape in blocks.items():
            block = getattr(problem, name) or problem.weight_block or DEFAULT_BLOCKS[format]
            values[name] = block_as_called(block, shape)
    for name, value in values.items():
        object.__setattr__(problem, name, value)
