"""What the kernel families share: the copies around a GEMM, and the split-K reduction after it."""

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import (
    Cost,
    Int32,
    Plan,
    Pointer,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    round_up,
)
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops.common.repack import repack, repack_cost
from warpwave.ops.common.streaming import launched
from warpwave.ops.gemm import normalizing
from warpwave.ops.gemm.layouts import (
    VECTOR,
    Matrix,
    as_matrix,
    layout_of,
    matrix_in_layout,
    one_stride,
)
from warpwave.ops.gemm.operands import BATCH_AXES, Operands
from warpwave.ops.gemm.problem import ALL_TYPES, NARROW_TYPES, Gemm, Operand
from warpwave.ops.quantization.operand import Grid, grid_of

# A part of K is a multiple of every kernel's k-tile.
SPLIT_K_ALIGNMENT = 32
# The most scratch memory that split-K may take.
_MAX_PARTIAL_BYTES = 2**28
_REDUCE_THREADS = 128
# What an H100's cache of 50 MB can keep, given that its two halves duplicate lines.
_L2_BYTES = 2**25
# With so few rows in the mean, hardly any group has a second row tile.
_STREAMED_ROWS = 4


@dataclass(frozen=True)
class Family(Variant[Gemm]):
    """By default a family is built on gemm.h, and takes any strides."""

    dtypes: ClassVar[tuple[str, ...]] = ALL_TYPES
    batch_axes: ClassVar[int] = BATCH_AXES

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        has_type = problem.is_uniform and problem.dtype in cls.dtypes
        return has_type and (problem.batch == 1 or cls.batch_axes > 0)

    @abstractmethod
    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan: ...

    @abstractmethod
    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        """The estimate for `gemm_plan` alone."""

    @property
    def splits(self) -> int:
        """How many blocks split a tile's K, and leave the reduction to a second kernel."""
        return 1

    def fuses_gate(self, problem: Gemm) -> bool:
        """Whether one thread can hold the accumulators of both a gate and its up."""
        return False

    def fuses_norm(self, problem: Gemm) -> bool:
        """Whether it does RMSNorm as it loads A, if A and the norm's weight have aligned rows."""
        return False

    def applies_epilogue(self, problem: Gemm) -> bool:
        """If not, its accumulators go through scratch memory to splitk_reduce.cl."""
        return self.splits == 1 and (not problem.epilogue.is_gated or self.fuses_gate(problem))

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        """Whether "a", "b", "residual" or "out" will do as it lies, without a dense copy."""
        return True

    def costs(self, problem: Gemm, target: Target) -> list[Cost]:
        costs = [self.gemm_cost(problem, target)]
        if problem.normalizes_a and not self.fuses_norm(problem):
            costs.append(normalizing.norm_cost(problem, target))
        for role, rows, operand in (("a", problem.M, problem.a), ("b", problem.N, problem.b)):
            if not self.takes(role, typical_matrix(operand, rows, problem.K), problem):
                copied = operand.nbytes(problem.batch * rows * problem.K)
                costs.append(repack_cost(copied, operand.layout == "columns", target))
        if not self.applies_epilogue(problem):
            costs.append(reduction_cost(self.partial_bytes(problem), self.splits, target))
        return costs

    def partial_bytes(self, problem: Gemm) -> int:
        return self.splits * problem.batch * problem.M * problem.N * itemsize(problem.accum_dtype)

    def has_room_for_partials(self, problem: Gemm) -> bool:
        return self.splits == 1 or self.partial_bytes(problem) <= _MAX_PARTIAL_BYTES

    def plan(self, problem: Gemm, tensors: Tensors, target: Target) -> Plan:
        """The tensors are named by their roles, as `GemmBased.views` gives them."""
        if problem.normalizes_a:
            layouts = {layout_of(tensors[role]) for role in ("a", normalizing.WEIGHT)}
            if layouts != {"rows"} or not self.fuses_norm(problem):
                first, rest, views = normalizing.normalized_first(problem, tensors, target)
                return first + self.plan(rest, views, target)
        names = {"a": problem.a.name, "b": problem.b.name}
        names |= {"residual": problem.epilogue.residual} if problem.epilogue.residual else {}
        names |= {"out": "out"}
        items = tensors["out"].shape[:-2] if problem.batch > 1 else ()
        if len(items) > self.batch_axes or all(_merged(tensors[role], items) for role in names):
            axes = (problem.batch,) * bool(items)
        else:
            axes = items
        before = after = Plan(())
        matrices = {}
        for role, name in names.items():
            view = tensors[role]
            flat = view if items and axes == items else _merged(view, items)
            if flat is None or not self.takes(role, Matrix.of(name, flat, len(axes)), problem):
                original, name = (name, view), f"packed_{role}"
                is_padded = role in ("a", "b") and view.itemsize <= 2
                vector = FULL_ALIGNMENT // view.itemsize if is_padded else 1
                shape = (*view.shape[:-1], round_up(view.shape[-1], vector))
                view = Tensor.dense(shape, view.dtype)
                scratch = Plan.of_scratch(name, view.size * view.itemsize)
                if role == "out":
                    after = scratch + repack((name, view), original, target)
                else:
                    before += scratch + repack(original, (name, view), target)
                flat = view if items and axes == items else _merged(view, items)
                assert flat is not None
            matrices[role] = Matrix.of(name, flat, len(axes))
        bias_stride = tensors["bias"].strides[0] if problem.epilogue.bias else 0
        a, b, out = matrices["a"], matrices["b"], matrices["out"]
        operands = Operands(problem, axes, a, b, out, matrices.get("residual"), bias_stride)
        if problem.b.scheme:
            copies, grids = scale_grids(problem, tensors, target)
            before, operands = before + copies, replace(operands, grids=grids)
        multiply = self.gemm_plan if self.applies_epilogue(problem) else self._gemm_then_reduce
        return before + multiply(problem, operands, target) + after

    def _gemm_then_reduce(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        partials = Tensor.dense((*operands.items, problem.M, problem.N), problem.accum_dtype)
        bare = replace(
            operands.without_epilogue(Matrix.of("partials", partials, len(operands.items))),
            split_k=self.splits,
            split_size=round_up(ceil_div(problem.K, self.splits), SPLIT_K_ALIGNMENT),
        )
        # Many parts need a thread's registers for themselves.
        items = 4 if self.splits <= 8 else 1
        kernel = operands.kernel("portable/splitk_reduce.cl", THREADS=_REDUCE_THREADS, ITEMS=items)
        threads = problem.batch * ceil_div(problem.M, items) * problem.out_columns
        blocks = ceil_div(threads, _REDUCE_THREADS)
        arguments = (Pointer("partials"), Int32(self.splits), *operands.arguments)
        reduction = launched(kernel, blocks, _REDUCE_THREADS, target, *arguments)
        scratch = Plan.of_scratch("partials", self.splits * partials.size * partials.itemsize)
        return scratch + self.gemm_plan(bare.problem, bare, target) + reduction


@dataclass(frozen=True)
class NarrowFamily(Family):
    """For 16-bit operands. The result has contiguous rows, and a bias is per column."""

    dtypes: ClassVar[tuple[str, ...]] = NARROW_TYPES
    batch_axes: ClassVar[int] = 0

    @classmethod
    def serves(cls, problem: Gemm) -> bool:
        return super().serves(problem) and not problem.epilogue.bias_per_row

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        return role != "out" or matrix.col_stride == 1 or not self.applies_epilogue(problem)


@dataclass(frozen=True)
class TensorCoreFamily(NarrowFamily):
    """Reads rows in aligned vectors. A copy pads them with zeros to a multiple of 8 columns."""

    def fuses_gate(self, problem: Gemm) -> bool:
        return True

    def takes(self, role: str, matrix: Matrix, problem: Gemm) -> bool:
        if role not in ("a", "b"):
            return super().takes(role, matrix, problem)
        is_forward = matrix.row_stride >= problem.K and min(matrix.items, default=0) >= 0
        return matrix.aligned and is_forward and problem.K % VECTOR == 0


def streams_weights(problem: Gemm, readers: int) -> bool:
    """Whether they should leave L2 first, if so many blocks or clusters load each of them.

    Small ones may still be there at the next call.
    """
    if problem.grouping:
        return problem.grouping.rows <= _STREAMED_ROWS * problem.grouping.active
    is_large = problem.b.nbytes(problem.weight_rows * problem.K) >= _L2_BYTES
    return is_large and readers * problem.batch == 1


def reduction_cost(partial_bytes: int, parts: int, target: Target) -> Cost:
    """Of the kernel that adds up split-K's partial accumulators."""
    hardware = hardware_of(target)
    traffic = 2 * partial_bytes / (hardware.reduction_bytes * target.compute_units)
    if target.is_cpu:
        return Cost.unfitted(hardware.dependent_launch_us + traffic)
    serial = {"start": 1.3, "parts": 0.02 * parts, "traffic": traffic / 2}
    return Cost("splitk_reduce", serial)


@functools.lru_cache(maxsize=16)
def typical_matrix(operand: Operand, rows: int, columns: int) -> Matrix:
    stored = matrix_in_layout(rows, operand.stored_columns(columns), operand.dtype, operand.layout)
    return Matrix.of(operand.name, stored)


def scale_grids(problem: Gemm, tensors: Tensors, target: Target) -> tuple[Plan, tuple[Grid, ...]]:
    plan, grids = Plan(()), []
    for role, part in (("a", "scale"), ("b", "scale"), ("b", "zero_point")):
        operand, shape = getattr(problem, role), (*tensors[role].shape[:-1], problem.K)
        copy, grid = grid_of(f"{operand.name}_{part}", tensors, operand.scheme, shape, target)
        plan += copy
        grids.append(grid)
    return plan, tuple(grids)


def _merged(view: Tensor, items: tuple[int, ...]) -> Tensor | None:
    """With one axis for the whole batch or, where there is none, for all rows."""
    if not items:
        return as_matrix(view)
    stride = one_stride(items, view.strides[:-2], 0)
    if stride is None:
        return None
    shape = (math.prod(items), *view.shape[-2:])
    return replace(view, shape=shape, strides=(stride, *view.strides[-2:]))
