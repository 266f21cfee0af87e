"""A GEMM's operands as a kernel gets them: its macros and its arguments."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from warpwave.core import NULL, Arguments, Kernel, Number, Pointer, Scalar
from warpwave.core.dtypes import itemsize, real_dtype
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.quantization.operand import Grid

_FOLDER = Path(__file__).parent
BATCH_AXES = 3  # as in gemm.h


@dataclass(frozen=True)
class Operands:
    problem: Gemm
    items: tuple[int, ...]  # the batch's axes
    a: Matrix
    b: Matrix
    out: Matrix
    residual: Matrix | None = None
    bias_stride: int = 0
    split_k: int = 1  # the accumulators of each part of K follow those of the one before
    split_size: int = 0  # the columns of K in a part
    triggers_late: bool = False  # whether the next launch must wait for the end of the mainloop
    grids: tuple[Grid, ...] = ()  # if B is quantised: A's scales, B's scales and its zero points

    @property
    def jobs(self) -> int:
        return math.prod(self.items) * self.split_k

    def kernel(self, file: str, **macros: int | str) -> Kernel:
        """A file's kernel, which has the file's name, with the macros that gemm.h reads."""
        problem = self.problem
        common: dict[str, int | str] = {
            "INPUT": problem.dtype,
            "OUTPUT": self.out.dtype,
            "RESIDUAL": (self.residual or problem).dtype,
            "REAL": real_dtype(problem.accum_dtype),
            "COMPLEX": problem.is_complex,
            "CONJUGATE_A": problem.a.is_conjugate,
            "CONJUGATE_B": problem.b.is_conjugate,
            **problem.epilogue.macros,
        }
        if problem.b.scheme:
            unquantized = {"A_FORMAT": 0, "A_SCALE": "float32"}
            common |= problem.a.scheme.macros("A_") if problem.a.scheme else unquantized  # type: ignore[arg-type]
            common |= problem.b.scheme.macros("B_")
        return Kernel.of(_FOLDER / file, f"gemm_{Path(file).stem}", **common | macros)

    @property
    def scale_arguments(self) -> Arguments:
        """For SCALE_PARAMETERS of quantized/operands.h."""
        return tuple(argument for grid in self.grids for argument in grid.arguments)

    @property
    def epilogue_arguments(self) -> Arguments:
        """For EPILOGUE_PARAMETERS of epilogue.h."""
        epilogue, dtype = self.problem.epilogue, self.problem.accum_dtype
        layout = packed_struct(
            _FOLDER / "epilogue.h",
            "EpilogueLayout",
            residual=_strides(self.residual or Matrix("", dtype)),
            out=_strides(self.out),
            bias_stride=self.bias_stride,
        )
        words = itemsize(dtype) // 4
        unread = Scalar(f"{words}i", (0,) * words)
        return (
            Pointer(epilogue.bias) if epilogue.bias else NULL,
            self.residual.pointer if self.residual else NULL,
            self.out.pointer,
            layout,
            *(Number(name, dtype) if epilogue.is_scaled else unread for name in ("alpha", "beta")),
        )

    @property
    def arguments(self) -> Arguments:
        """For GEMM_PARAMETERS of gemm.h."""
        problem = self.problem
        shape = packed_struct(
            _FOLDER / "gemm.h",
            "Shape",
            a=_strides(self.a),
            b=_strides(self.b),
            split_stride=math.prod(self.items) * problem.M * problem.out_columns,
            M=problem.M,
            N=problem.out_columns,
            K=problem.K,
            split_size=self.split_size or problem.K,
            split_k=self.split_k,
            batch=_padded(self.items, 1),
            triggers_late=self.triggers_late,
        )
        return self.a.pointer, self.b.pointer, shape, *self.epilogue_arguments

    def without_epilogue(self, out: Matrix) -> Self:
        """For a kernel that stores bare accumulators, or none."""
        return replace(self, problem=self.problem.without_epilogue(), out=out, residual=None)

    def transposed(self) -> Self:
        return replace(
            self,
            problem=self.problem.transposed(),
            a=self.b,
            b=self.a,
            out=self.out.transposed(),
            residual=self.residual and self.residual.transposed(),
        )


def _strides(matrix: Matrix) -> dict[str, Any]:
    return {"row": matrix.row_stride, "col": matrix.col_stride, "batch": _padded(matrix.items, 0)}


def _padded(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return values + (filler,) * (BATCH_AXES - len(values))
