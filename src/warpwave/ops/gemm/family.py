"""What the kernel families share: the copies before a product, and the sums after it."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import (
    Int32,
    Launch,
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
from warpwave.ops.common.repack import repack
from warpwave.ops.gemm.operands import BATCH_AXES, Matrix, Operands
from warpwave.ops.gemm.problem import (
    ALL_TYPES,
    NARROW_TYPES,
    VECTOR,
    Product,
    as_matrix,
    one_stride,
)

# Weights of fewer elements take so little time that the next launch should start at once.
SMALL_B = 2**23
# A part of K is a multiple of every kernel's slice.
SPLIT_K_ALIGNMENT = 32
_REDUCE_THREADS = 128


@dataclass(frozen=True)
class Family(Variant[Product]):
    """By default a family is built on gemm.h, and takes any strides and any epilogue."""

    dtypes: ClassVar[tuple[str, ...]] = ALL_TYPES
    batch_axes: ClassVar[int] = BATCH_AXES

    @classmethod
    def serves(cls, problem: Product) -> bool:
        return problem.dtype in cls.dtypes and (problem.batch == 1 or cls.batch_axes > 0)

    @abstractmethod
    def gemm_plan(self, problem: Product, operands: Operands, target: Target) -> Plan: ...

    @abstractmethod
    def gemm_time(self, problem: Product, target: Target) -> float:
        """The estimate for `product` alone."""

    @property
    def splits(self) -> int:
        """How many blocks share a tile's K, and leave their sums to a second kernel."""
        return 1

    def applies_epilogue(self, problem: Product) -> bool:
        return self.splits == 1

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        """Whether "x", "weight" or "out" will do as it lies, without a dense copy."""
        return True

    def estimate(self, problem: Product, target: Target) -> float:
        time, size = self.gemm_time(problem, target), itemsize(problem.dtype) * problem.batch
        hardware = hardware_of(target)
        sides = (("x", problem.M, problem.x_layout), ("weight", problem.N, problem.weight_layout))
        for role, rows, layout in sides:
            strides = (1, rows) if layout == "columns" else (problem.K, 1)
            if layout != "rows" and not self.takes(
                role, Matrix("", problem.dtype, *strides), problem
            ):
                time += hardware.dependent_launch_us + size * rows * problem.K / (
                    hardware.strided_copy_bytes * target.compute_units
                )
        if not self.applies_epilogue(problem):
            sums = (
                self.splits * problem.batch * problem.M * problem.N * itemsize(problem.accum_dtype)
            )
            time += hardware.dependent_launch_us + 2 * sums / (
                hardware.reduction_bytes * target.compute_units
            )
        return time

    def plan(self, problem: Product, tensors: Tensors, target: Target) -> Plan:
        views = problem.views(tensors)
        items = views.out.shape[:-2] if problem.batch > 1 else ()
        given = [view for view in views if view]
        if len(items) > self.batch_axes or all(_merged(view, items) for view in given):
            axes = (problem.batch,) * bool(items)
        else:
            axes = items
        before = after = Plan(())
        matrices = {"addend": Matrix(problem.names[2], problem.dtype)}
        for role, name, view in zip(views._fields, (*problem.names, "out"), views, strict=True):
            if view is None:
                continue
            flat = view if items and axes == items else _merged(view, items)
            if flat is None or not self.takes(role, Matrix.of(name, flat, len(axes)), problem):
                original, name = (name, view), f"packed_{role}"
                is_factor = role in ("x", "weight")
                padded = round_up(view.shape[-1], VECTOR if is_factor and view.itemsize == 2 else 1)
                view = Tensor.dense((*view.shape[:-1], padded), view.dtype)
                if role == "out":
                    after = _scratch(name, view) + repack((name, view), original, target)
                else:
                    before += _scratch(name, view) + repack(original, (name, view), target)
                flat = view if items and axes == items else _merged(view, items)
                assert flat is not None
            matrices[role] = Matrix.of(name, flat, len(axes))
        for role, is_conjugate in zip(("x", "weight"), problem.conjugates, strict=True):
            matrices[role] = replace(matrices[role], is_conjugate=is_conjugate)
        operands = Operands(problem, (problem.M, problem.N, problem.K), axes, **matrices)  # type: ignore[arg-type]
        multiply = self.gemm_plan if self.applies_epilogue(problem) else self._gemm_then_reduce
        return before + multiply(problem, operands, target) + after

    def _gemm_then_reduce(self, problem: Product, operands: Operands, target: Target) -> Plan:
        sums = Tensor.dense((*operands.items, problem.M, problem.N), problem.accum_dtype)
        share = round_up(ceil_div(problem.K, self.splits), SPLIT_K_ALIGNMENT)
        out = Matrix.of("sums", sums, len(operands.items))
        bare = replace(operands, out=out, applies_epilogue=False, splits=self.splits, share=share)
        finish = Launch(
            operands.kernel("portable/splitk_reduce.cl", THREADS=_REDUCE_THREADS),
            ceil_div(sums.size, _REDUCE_THREADS),
            _REDUCE_THREADS,
            (*operands.arguments, Pointer("sums"), Int32(self.splits)),
        )
        scratch = (("sums", self.splits * sums.size * sums.itemsize),)
        return self.gemm_plan(problem, bare, target) + Plan((finish,), scratch)


@dataclass(frozen=True)
class NarrowFamily(Family):
    """Built on epilogue.h: 16-bit operands, a bias but no factors, and contiguous rows out."""

    dtypes: ClassVar[tuple[str, ...]] = NARROW_TYPES
    batch_axes: ClassVar[int] = 0

    def applies_epilogue(self, problem: Product) -> bool:
        return not problem.is_scaled

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        return role != "out" or matrix.col_stride == 1 or not self.applies_epilogue(problem)


@dataclass(frozen=True)
class TensorCoreFamily(NarrowFamily):
    """Reads rows in aligned vectors. A copy pads them with zeros to a multiple of 8 columns."""

    def takes(self, role: str, matrix: Matrix, problem: Product) -> bool:
        if role not in ("x", "weight"):
            return super().takes(role, matrix, problem)
        is_forward = matrix.row_stride >= problem.K and min(matrix.items, default=0) >= 0
        return matrix.aligned and is_forward and problem.K % VECTOR == 0


def _merged(view: Tensor, items: tuple[int, ...]) -> Tensor | None:
    """With one axis for the whole batch or, where there is none, for all rows."""
    if not items:
        return as_matrix(view)
    stride = one_stride(items, view.strides[:-2], 0)
    if stride is None:
        return None
    shape = (math.prod(items), *view.shape[-2:])
    return replace(view, shape=shape, strides=(stride, *view.strides[-2:]))


def _scratch(name: str, tensor: Tensor) -> Plan:
    return Plan((), ((name, tensor.size * tensor.itemsize),))
