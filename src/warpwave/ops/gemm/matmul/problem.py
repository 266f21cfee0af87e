"""The problem of `gemm` and `matmul`, and how a call's arguments become one."""

import functools
import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from warpwave.core import Tensor, Tensors
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import MAX_SIZE, field, parse_choice, parse_size
from warpwave.core.tensor import require_dtype_in, require_dtype_of
from warpwave.ops.gemm.epilogue import Epilogue
from warpwave.ops.gemm.layouts import Matrix, as_matrix
from warpwave.ops.gemm.problem import ALL_TYPES, Gemm, GemmBased, Operand

# How an operand lies in memory: row by row, column by column, the latter and conjugated, and the
# former and conjugated.
TRANSPOSITIONS = ("N", "T", "C", "R")
# Which factors a kernel applies: neither, alpha alone, or both.
EPILOGUES = ("plain", "alpha", "beta")


@dataclass(frozen=True)
class GemmProblem(GemmBased):
    """`batch` GEMMs of M×K by K×N."""

    op: ClassVar[str] = "gemm"

    M: int = field(parse_size)
    N: int = field(parse_size)
    K: int = field(parse_size)
    dtype: str = field(dtype_name, "float32")
    trans_a: str = field(parse_choice(*TRANSPOSITIONS), "N")
    trans_b: str = field(parse_choice(*TRANSPOSITIONS), "N")
    batch: int = field(parse_size, 1)
    epilogue: str = field(parse_choice(*EPILOGUES), "plain")

    def __post_init__(self) -> None:
        for name in () if self.dtype.startswith("complex") else ("trans_a", "trans_b"):
            object.__setattr__(self, name, "N" if getattr(self, name) in "NR" else "T")

    @property
    def reads_c(self) -> bool:
        return self.epilogue == "beta"

    @property
    def is_scaled(self) -> bool:
        return self.epilogue != "plain"

    @property
    def conjugates(self) -> tuple[bool, bool]:
        return self.trans_a in "CR", self.trans_b in "CR"

    @functools.cached_property
    def gemm(self) -> Gemm:
        conjugates_a, conjugates_b = self.conjugates
        a = Operand("a", self.dtype, "rows" if self.trans_a in "NR" else "columns", conjugates_a)
        b = Operand("b", self.dtype, "columns" if self.trans_b in "NR" else "rows", conjugates_b)
        epilogue = Epilogue(self.is_scaled, residual="c" if self.reads_c else None)
        return Gemm(self.M, self.N, self.K, a, b, self.dtype, epilogue, self.batch)

    def views(self, tensors: Tensors) -> Tensors:
        views = _broadcast(tensors, self.reads_c)
        return views | {"b": views["b"].trailing(2)} if self.batch == 1 else views


def describe(
    tensors: Tensors, epilogue: str, conjugates: tuple[bool, bool], complex_factor: str | None
) -> GemmProblem:
    """The operands come transposed already. `complex_factor` shows one that is not real."""
    result = _result(tensors)
    if complex_factor and not result.dtype.startswith("complex"):
        raise TypeError(f"{complex_factor}: expected a real number for {result.dtype} operands")
    if "out" not in tensors or tensors["out"].shape != result.shape:  # which is refused later
        tensors = {**tensors, "out": result}
    views = _broadcast(tensors, epilogue == "beta")
    a, b = views["a"], views.pop("b")
    (*items, m, k), n = a.shape, views["out"].shape[-1]
    batch = math.prod(items)
    shared_b = not any(s for size, s in zip(items, b.strides, strict=False) if size > 1)
    has_one_stride = all(map(as_matrix, views.values()))
    if not batch or (shared_b and has_one_stride and batch * m <= MAX_SIZE):
        m, batch = batch * m, 1  # one GEMM of many rows
    if max(m, n, k, batch) > MAX_SIZE:
        raise ValueError(f"M={m}, N={n}, K={k}, batch={batch}: each may be at most {MAX_SIZE:,}")
    a_is_row_major = Matrix.of("a", a, len(items) * (m == a.shape[-2])).is_row_major
    b_is_row_major = not Matrix.of("b", b, len(items)).is_row_major
    trans_a, trans_b = map(_letter, (a_is_row_major, b_is_row_major), conjugates)
    return GemmProblem(m, n, k, result.dtype, trans_a, trans_b, batch, epilogue)


def _letter(is_row_major: bool, is_conjugate: bool) -> str:
    return ("NR" if is_row_major else "TC")[is_conjugate]


def _result(tensors: Tensors) -> Tensor:
    """Validates the operands."""
    a, b, c = tensors["a"], tensors["b"], tensors.get("c")
    require_dtype_in("a", a, ALL_TYPES)
    require_dtype_of("a", tensors, "b", "c")
    for name, operand in (("a", a), ("b", b)):
        if not operand.shape:
            raise ValueError(f"{name} has shape (): expected a vector, a matrix or a batch of them")
    shapes = f"a has shape {a.shape} and b has shape {b.shape}, after any transposition"
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"{shapes}: their inner sizes differ")
    if (items := _common_shape(a.shape[:-2], b.shape[:-2])) is None:
        raise ValueError(f"{shapes}: their batches do not broadcast")
    shape = (*items, *a.shape[-2:-1], *b.shape[1:][-1:])
    if c and _common_shape(c.shape, shape) != shape:
        raise ValueError(f"c has shape {c.shape}: expected {shape}, or one that broadcasts to it")
    return Tensor.dense(shape, a.dtype)


def _common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _broadcast(tensors: Tensors, reads_c: bool) -> dict[str, Tensor]:
    """With all the batch's axes in each, and with a vector as a matrix."""
    a, b, out = tensors["a"], tensors["b"], tensors["out"]
    c = tensors["c"].broadcast_to(out.shape) if reads_c else None
    if len(b.shape) == 1:
        b, out, c = b.with_axis(-1), out.with_axis(-1), c and c.with_axis(-1)
    if len(a.shape) == 1:
        a, out, c = a.with_axis(-2), out.with_axis(-2), c and c.with_axis(-2)
    a, b = (t.broadcast_to(out.shape[:-2] + t.shape[-2:]) for t in (a, b.transposed()))
    return {"a": a, "b": b, "out": out} | ({"residual": c} if c else {})


def stored(problem: GemmProblem, rows: int, columns: int, transposition: str) -> Tensor:
    """A dense operand of that shape after the transposition."""
    items = (problem.batch,) * (problem.batch > 1)
    tensor = Tensor.dense((*items, rows, columns), problem.dtype)
    if transposition in "NR":
        return tensor
    return replace(tensor, strides=(*tensor.strides[:-2], 1, rows))
