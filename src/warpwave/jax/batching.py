"""`vmap`. Where it can, the batch becomes rows or a batch of the operation, in one call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import batching

from warpwave.jax.primitive import Operands, bind, describe, warpwave_p
from warpwave.jax.request import Request
from warpwave.ops import MATMUL
from warpwave.ops.common.axes import axis_indices


@dataclass(frozen=True)
class _Batch:
    request: Request
    operands: Operands  # the batch is the first axis of those that are `mapped`
    mapped: frozenset[str]
    size: int

    def shape(self, name: str) -> tuple[int, ...]:
        """Of one example."""
        return tuple(self.operands[name].shape[name in self.mapped :])

    def stacked(self, name: str) -> Any:
        """With the batch's axis, whether or not it is mapped."""
        return jnp.broadcast_to(self.operands[name], (self.size, *self.shape(name)))

    def reshaped(self, name: str, shape: Sequence[int]) -> Any:
        return self.operands[name].reshape(self.size if name in self.mapped else 1, *shape)

    def merged(self, name: str) -> Any:
        """With the batch merged into the first axis."""
        first, *rest = self.shape(name)
        return self.stacked(name).reshape(self.size * first, *rest)


# One call whose results are those of all examples, in order, or None if there is no such call.
_Folded = tuple[Request, Operands] | None


def _batched(
    arrays: Sequence[Any], axes: Sequence[int | None], *, request: Request, names: Sequence[str]
) -> tuple[list[Any], list[int]]:
    operands = {
        name: array if axis is None else jnp.moveaxis(array, axis, 0)
        for name, array, axis in zip(names, arrays, axes, strict=True)
    }
    mapped = {n: operands[n] for n, axis in zip(names, axes, strict=True) if axis is not None}
    batch = _Batch(request, operands, frozenset(mapped), len(next(iter(mapped.values()))))
    example = {n: jax.ShapeDtypeStruct(batch.shape(n), operands[n].dtype) for n in names}
    shapes = [one.shape for one in describe(request, example).results.values()]
    fold = _FOLDS.get(request.op.name)
    # A variant that was named for one example need not fit the whole batch.
    if fold and request.variant in (None, "own") and (folded := fold(batch)):
        pairs = zip(bind(*folded), shapes, strict=True)
        results = [result.reshape(batch.size, *shape) for result, shape in pairs]
    else:
        results = jax.lax.map(lambda one: bind(request, operands | one), mapped)
    return results, [0] * len(results)


def _rows(*names: str) -> Callable[[_Batch], _Folded]:
    """These operands take any leading axes, and the others serve every row."""

    def fold(batch: _Batch) -> _Folded:
        if not batch.mapped <= set(names):
            return None
        stacked = {name: _stacked_rows(batch, name) for name in names if name in batch.operands}
        request = batch.request
        if len(batch.shape(names[0])) == 1:  # a block must not reach into the next example
            for option in {"block", "x_block"}.intersection(request.options._fields):
                block = getattr(request.options, option)
                request = request.with_options(**{option: block and (1, block[1])})
        return request, {**batch.operands, **stacked}

    return fold


def _stacked_rows(batch: _Batch, name: str) -> Any:
    if not name.endswith("_scale") or math.prod(batch.shape(name)) != 1:
        return batch.stacked(name)
    # A single scale may have any shape, but one for each matrix has its values' axes.
    shape = batch.shape(name.removesuffix("_scale"))
    ones = (1,) * len(shape)
    return jnp.broadcast_to(batch.reshaped(name, ones), (batch.size, *shape[:-2], *ones[-2:]))


def _linear(batch: _Batch) -> _Folded:
    options = batch.request.options
    is_fused = options.activation or options.gated or options.out_dtype is not None
    if "weight" not in batch.mapped or len(batch.operands) > 2 or is_fused:
        return _rows("x", "residual")(batch)
    (*rows, k), (*columns, _) = batch.shape("x"), batch.shape("weight")
    a = batch.reshaped("x", (math.prod(rows), k))
    b = batch.reshaped("weight", (math.prod(columns), k)).mT
    return Request.of(MATMUL), {"a": a, "b": b}


def _gemm(batch: _Batch) -> _Folded:
    shapes = {name: batch.shape(name) for name in batch.operands}
    for name, is_row in (("a", True), ("b", False)):
        if len(shape := shapes[name]) == 1:  # a vector becomes a matrix, which is then transposed
            is_plain = getattr(batch.request.options, f"trans_{name}", "N") == "N"
            shapes[name] = (1, *shape) if is_row == is_plain else (*shape, 1)
    if "c" in shapes:  # the result now keeps an axis for each vector
        shapes["c"] += (1,) * (len(batch.shape("b")) == 1)
        if len(batch.shape("a")) == 1:
            shapes["c"] = (*shapes["c"][:-1], 1, *shapes["c"][-1:])
    rank = max(map(len, shapes.values()))
    operands = {n: batch.reshaped(n, (1,) * (rank - len(s)) + s) for n, s in shapes.items()}
    if batch.mapped == {"c"}:
        operands["a"] = jnp.broadcast_to(operands["a"], (batch.size, *operands["a"].shape[1:]))
    if "b" not in batch.mapped:  # as it was, it may be a transposition that needs no copy
        operands["b"] = batch.operands["b"].reshape(shapes["b"])
    return batch.request, operands


def _along_axis(batch: _Batch) -> _Folded:
    shape, axis = batch.shape("x"), batch.request.options.axis
    if axis is None or not shape:
        return batch.request.with_options(axis=1), {"x": batch.reshaped("x", [math.prod(shape)])}
    if isinstance(axis, tuple):
        shifted: Any = tuple(1 + at % len(shape) for at in axis)
    else:
        shifted = 1 + axis % len(shape)
    return batch.request.with_options(axis=shifted), batch.operands


def _transpose(batch: _Batch) -> _Folded:
    rank, axes = len(batch.shape("x")), batch.request.options.axes
    order = reversed(range(rank)) if axes is None else axis_indices(axes, rank, "axes")
    return batch.request.with_options(axes=(0, *(1 + at for at in order))), batch.operands


def _conv2d(batch: _Batch) -> _Folded:
    if batch.mapped != {"x"}:
        return None
    images = batch.operands["x"] if len(batch.shape("x")) == 3 else batch.merged("x")
    return batch.request, {**batch.operands, "x": images}


def _stencil(batch: _Batch) -> _Folded:
    """Flat grids are the planes of one that a window of a single plane runs over."""
    if batch.mapped != {"grid"} or len(batch.shape("grid")) != 2:
        return None
    if "weights" in batch.operands:
        return batch.request, {**batch.operands, "weights": batch.operands["weights"][None]}
    weights = batch.request.values["weights"][None]
    return replace(batch.request, values={"weights": weights}), batch.operands


def _attention(batch: _Batch) -> _Folded:
    """Caches that all examples share would have to be copied for each."""
    norms = {"query_norm", "key_norm"}
    if not {"keys", "values"} <= batch.mapped or norms & batch.mapped:
        return None
    merged = {name: batch.merged(name) for name in batch.operands if name not in norms}
    return batch.request, {**batch.operands, **merged}


_FOLDS: dict[str, Callable[[_Batch], _Folded]] = {
    "linear": _linear,
    "quantized_linear": _rows("x", "x_scale", "residual"),
    "moe": _rows("x", "expert_ids", "expert_weights", "residual"),
    "rms_norm": _rows("x"),
    "top_experts": _rows("logits"),
    "quantize": _rows("a"),
    "dequantize": _rows("q", "q_scale", "q_zero_point"),
    "matmul": _gemm,
    "gemm": _gemm,
    "reduce": _along_axis,
    "scan": _along_axis,
    "transpose": _transpose,
    "conv2d": _conv2d,
    "stencil": _stencil,
    "decode_attention": _attention,
    "fused_decode_attention": _attention,
}
batching.primitive_batchers[warpwave_p] = _batched
