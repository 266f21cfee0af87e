"""What the kernel families of `linear` share: their operands, and the copies around them."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from warpwave.model import (
    Int64,
    Kernel,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensor,
    Tensors,
    Variant,
    round_up,
)
from warpwave.ops.linear.problem import ACTIVATIONS, VECTOR, LinearProblem, as_matrix, layout_of
from warpwave.ops.repack import repack

_KERNELS = Path(__file__).with_name("kernels")
# Weights of fewer elements take so little time that the next launch should start at once.
SMALL_WEIGHT = 2**23


@dataclass(frozen=True)
class Matrix:
    name: str
    pitch: int  # elements from one row to the next
    step: int  # and from one column to the next
    aligned: bool  # whether every row starts at a multiple of 16 bytes

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.name)


@dataclass(frozen=True)
class Operands:
    """As a kernel sees them. The step of `out` is always 1."""

    x: Matrix
    weight: Matrix
    out: Matrix
    bias_step: int

    @property
    def epilogue(self) -> tuple[Pointer | Scalar, ...]:
        """The last arguments of every kernel: bias, its step, out and its pitch."""
        return Pointer("bias"), Int64(self.bias_step), self.out.pointer, Int64(self.out.pitch)


def linear_kernel(file: str, problem: LinearProblem, **macros: int | str) -> Kernel:
    """A file's kernel, which has the file's name, with the macros that epilogue.h reads."""
    return Kernel.of(
        _KERNELS / file,
        f"linear_{Path(file).stem}",
        INPUT=problem.dtype,
        OUTPUT=problem.out_dtype,
        HAS_BIAS=problem.bias,
        ACTIVATION=ACTIVATIONS.index(problem.activation),
        **macros,
    )


@dataclass(frozen=True)
class Family(Variant[LinearProblem]):
    # If set, x and weight arrive aligned, with step 1, and zero-padded to a multiple of 8 columns.
    vector_rows: ClassVar[bool] = False

    @abstractmethod
    def product(self, problem: LinearProblem, operands: Operands, target: Target) -> Plan: ...

    def plan(self, problem: LinearProblem, tensors: Tensors, target: Target) -> Plan:
        before = after = Plan(())
        matrices = {}
        for name in ("x", "weight"):
            tensor = tensors[name]
            unfit = self.vector_rows and (problem.K % VECTOR or layout_of(tensor) != "rows")
            if unfit or as_matrix(tensor) is None:
                shape = (*tensor.shape[:-1], round_up(problem.K, VECTOR))
                packed = (f"packed_{name}", Tensor.dense(shape, tensor.dtype))
                before += _scratch(*packed) + repack((name, tensor), packed, target)
                matrices[name] = _matrix(*packed)
            else:
                matrices[name] = _matrix(name, tensor)
        out = tensors["out"]
        if len(tensors["weight"].shape) == 1:  # a single row of weights leaves no axis behind
            out = Tensor((*out.shape, 1), (*out.strides, 1), out.dtype, out.misalignment)
        result = ("out", out)
        if (flat := as_matrix(out)) is None or flat.strides[1] != 1:
            result = ("packed_out", Tensor.dense(out.shape, out.dtype))
            after = _scratch(*result) + repack(result, ("out", out), target)
        bias = tensors.get("bias")
        bias_step = bias.strides[0] if bias and bias.size > 1 else 0
        operands = Operands(matrices["x"], matrices["weight"], _matrix(*result), bias_step)
        return before + self.product(problem, operands, target) + after


def _scratch(name: str, tensor: Tensor) -> Plan:
    return Plan((), ((name, tensor.size * tensor.itemsize),))


def _matrix(name: str, tensor: Tensor) -> Matrix:
    flat = as_matrix(tensor)
    assert flat is not None
    pitch, step = flat.strides
    return Matrix(name, pitch, step, not flat.misalignment and pitch * flat.itemsize % 16 == 0)
