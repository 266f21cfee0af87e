"""`reduce` as the registry sees it, and what `scan` shares with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    EXACT,
    Arrays,
    Bound,
    Input,
    Option,
    Options,
    Reference,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    Values,
    Variant,
    kinds,
)
from warpwave.core.dtypes import FLOAT_TYPES, numpy_dtype, unit_roundoff
from warpwave.core.kinds import Kind
from warpwave.core.tensor import require_dtype_in
from warpwave.ops.common.axes import axis_index, axis_indices, element_count
from warpwave.ops.common.streaming import ArrayBaseline, random_values
from warpwave.ops.common.streaming_op import StreamingOp, StreamingPolicy
from warpwave.ops.reduce.assembly import Assembly
from warpwave.ops.reduce.passes import Lines
from warpwave.ops.reduce.problem import REDUCTIONS, LinesProblem, ReduceProblem, result_type
from warpwave.ops.reduce.variants import Shuffles, Tree, split_axes

P = TypeVar("P", bound=LinesProblem)


class LinesReference(Reference[P]):
    def sample_input(self, problem: P, name: str) -> NDArray[Any]:
        x = self.operands(problem)["x"]
        if problem.is_exact or problem.dtype in FLOAT_TYPES:
            is_cast_to_integer = problem.out_dtype not in FLOAT_TYPES
            return random_values(x, 100 if is_cast_to_integer else _scale(problem))
        # Few and small, so that the sums stay near those of floats.
        bits = random_values(replace(x, dtype="uint32"))
        return (bits < 2**32 / math.sqrt(2 * problem.length)).astype(numpy_dtype(problem.dtype))

    def tolerance(self, problem: P) -> Tolerance:
        if problem.is_exact:
            return EXACT
        # Far below one element, up to billions of them: an element that is left out fails.
        summing = 32 * unit_roundoff(problem.number)
        typical_sum = _scale(problem) * math.sqrt(problem.length)
        return Tolerance(unit_roundoff(problem.out_dtype) + summing / 4, summing * typical_sum)

    def exact_terms(self, problem: P, x: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        """The elements for a reference, and the type that it computes in."""
        if not problem.is_exact:
            return x, np.longdouble if problem.number == "float64" else np.float64
        if problem.reduction == "sum" and problem.dtype in FLOAT_TYPES:
            x = x.astype(np.bool_ if problem.out_dtype == "bool" else np.int64)
        return x, numpy_dtype(problem.out_dtype)


class LinesOp(LinesReference[P], StreamingOp[P]):
    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        # PyTorch sums unsigned integers as int64, and only its dtypes have `is_signed`.
        is_signed = getattr(getattr(arrays[0], "dtype", None), "is_signed", True)
        if not is_signed and options.op == "sum" and options.dtype is None:
            options = options._replace(dtype="int64")
        return arrays, options, values

    def sizes(self, problem: P) -> tuple[int, ...]:
        return problem.outer, problem.length, problem.inner

    def types(self, problem: P) -> dict[str, str]:
        return {"dtype": problem.dtype, "out_dtype": problem.out_dtype}

    def lookup_key(self, problem: P) -> str:
        return f"{problem.dtype} {problem.reduction} {problem.out_dtype} {problem.inner > 1}"


class _ArrayReduce(ArrayBaseline[ReduceProblem]):
    def run(self, problem: ReduceProblem, arrays: Mapping[str, Any]) -> None:
        x, out = arrays["x"], arrays["out"]
        axes = tuple(axis for axis in range(x.ndim) if x.shape[axis] != out.shape[axis])
        if not axes:  # PyTorch would take that for all of them
            x, out, axes = x[None], out[None], (0,)
        if problem.finds_index:
            routine = getattr(self.module, problem.reduction)
            out[...] = routine(x, axes[0] if len(axes) == 1 else None, keepdims=True)
        elif problem.reduction == "sum":
            self.module.sum(x, axes, dtype=out.dtype, keepdims=True, out=out)
        elif out.dtype == x.dtype:
            getattr(self.module, f"a{problem.reduction}")(x, axes, keepdims=True, out=out)
        else:
            out[...] = getattr(self.module, f"a{problem.reduction}")(x, axes, keepdims=True)


def _axes(name: str, value: Any) -> int | tuple[int, ...]:
    if isinstance(value, tuple):
        return tuple(kinds.whole_number(name, axis) for axis in value)
    return kinds.whole_number(name, value)


def _result(tensors: Tensors, options: Options) -> Tensor:
    x = tensors["x"]
    axes = _reduced_axes(options, len(x.shape))
    kept = (at for at in range(len(x.shape)) if options.keepdims or at not in axes)
    shape = tuple(1 if at in axes else x.shape[at] for at in kept)
    return Tensor.dense(shape, result_type(x.dtype, options.op, options.dtype))


class _Policy(StreamingPolicy[ReduceProblem]):
    families = (Shuffles, Tree, Assembly)
    vendors = tuple(map(_ArrayReduce, ("numpy", "torch", "cupy")))
    minor_fields = ("outer", "inner")

    def ladder(
        self, problem: ReduceProblem, target: Target
    ) -> Sequence[tuple[str, Variant[ReduceProblem]]]:
        rungs = {
            "divergent tree": Tree(0, 0, 2),
            "convergent tree": Tree(1, 0, 2),
            "shared memory": Tree(1, 1, 2),
            "coarsened": Tree(1, 1, 32),
            "warp shuffles, vector loads": Shuffles(256, 32),
        }
        return self.runnable(rungs, problem, target)


class Reduce(_Policy, LinesOp[ReduceProblem]):
    name = "reduce"
    signature = Signature(
        Input("x"),
        Option("op", kinds.one_of(*REDUCTIONS), "sum"),
        Option("axis", Kind(_axes, ("int", "int[]")), None),
        keywords=(Option("dtype", kinds.DTYPE, None), Option("keepdims", kinds.TRUTH, False)),
        shape=_result,
    )
    typical = ReduceProblem(2**26)

    def describe(self, tensors: Tensors, options: Options) -> ReduceProblem:
        x, reduction = tensors["x"], options.op
        require_dtype_in("x", x, self.dtypes)
        axes = _reduced_axes(options, len(x.shape))
        if reduction != "sum" and not all(x.shape[axis] for axis in axes):
            raise ValueError(f"x has shape {x.shape}: the {reduction} of no elements is undefined")
        out = _result(tensors, options._replace(keepdims=True))
        if not out.size:
            return ReduceProblem(1, 0, 1, x.dtype, reduction, out.dtype)
        (*others, along), kept = split_axes(x, out, reduction.startswith("arg"))
        sizes = Lines.of(along, kept + others).sizes
        if others and reduction.startswith("arg"):
            sizes = element_count([*others, along]), 1, 1
        return ReduceProblem(*sizes, x.dtype, reduction, out.dtype)

    def arrange(self, tensors: Tensors, options: Options) -> Tensors:
        """`out` as if with `keepdims`."""
        out, rank = tensors["out"], len(tensors["x"].shape)
        if len(out.shape) < rank:
            for at in sorted(_reduced_axes(options, rank), reverse=True):
                out = out.with_axis(at - rank)
        return {**tensors, "out": out}

    def operands(self, problem: ReduceProblem) -> dict[str, Tensor]:
        return {
            "x": Tensor.dense(self.sizes(problem), problem.dtype),
            "out": Tensor.dense((problem.outer, 1, problem.inner), problem.out_dtype),
        }

    def reference(self, problem: ReduceProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        x, dtype = self.exact_terms(problem, inputs["x"])
        if problem.reduction == "sum":
            return np.asarray(x.sum(1, dtype))
        return np.asarray(getattr(x, problem.reduction)(1), dtype)


def _reduced_axes(options: Options, rank: int) -> list[int]:
    axis = options.axis
    if axis is None or (rank == 0 and axis in (0, -1)):
        return list(range(rank))
    if isinstance(axis, tuple) and not options.op.startswith("arg"):
        return axis_indices(axis, rank, "axis")
    return [axis_index(axis, rank)]


def _scale(problem: LinesProblem) -> float:
    """Of the sample's floats, so that no sum leaves the range of float16."""
    return min(1, 4096 / math.sqrt(problem.length)) if problem.out_dtype == "float16" else 1
