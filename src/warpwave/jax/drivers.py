"""From the arguments of a public function to the primitive, as `runtime/drivers.py` is to launches.

A kernel takes per-call values from the host. Where one is traced, the driver gives the kernels an
operand in its place, or leaves that step to XLA.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warpwave.core import Values
from warpwave.jax.primitive import Operands, bind, describe
from warpwave.jax.request import Request
from warpwave.ops import CORRELATE, GEMM, HISTOGRAM, LIFE, LINEAR, REDUCE, STENCIL, AnyOp
from warpwave.ops.common.stepping import MAX_STEPS
from warpwave.ops.histogram.binning import bin_count, binning_for
from warpwave.ops.histogram.op import type_of
from warpwave.ops.histogram.problem import MAX_BINS, natural_edge_type
from warpwave.ops.stencil.window import host_weights


def execute(request: Request, operands: Operands, values: Values) -> Any:
    """`values` are the call's per-call values, unparsed, of which `request` has none yet."""
    if request.op in _DRIVERS:
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return _DRIVERS[request.op](request, operands, values)
    out, *others = bind(request, operands)
    further = request.op.further_outputs
    return (out, *others, *[None] * (len(further) - len(others))) if further else out


def is_traced(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_traced, value))
    return isinstance(value, jax.core.Tracer)


def _with_values(request: Request, **values: Any) -> Request:
    declared = {one.name: one for one in request.op.signature.per_call}
    return replace(request, values={n: declared[n].parse(_on_host(v)) for n, v in values.items()})


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_on_host, value))
    return np.asarray(value)[()] if isinstance(value, jax.Array) else value


def _traced_array(name: str, value: Any, dtype: Any) -> Any:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array) and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{name} has dtype {array.dtype}: expected real numbers")
    return array.astype(dtype)


def _traced_number(name: str, value: Any, dtype: Any) -> Any:
    if (number := _traced_array(name, value, dtype)).ndim:
        raise TypeError(f"{name} has shape {number.shape}: expected a number")
    return number


def _gemm(request: Request, operands: Operands, values: Values) -> Any:
    if not is_traced(list(values.values())):
        return bind(_with_values(request, **values), operands)[0]
    static = {name: 1 if is_traced(value) else value for name, value in values.items()}
    if "c" not in operands and is_traced(values["beta"]):
        raise ValueError("beta is traced but c=None: expected an array for beta to scale")
    describe(_with_values(request, **static), operands)
    a, b, c = map(operands.get, ("a", "b", "c"))
    dtype = operands["a"].dtype
    wide = jnp.promote_types(dtype, jnp.float32)
    alpha, beta = (_traced_number(name, values[name], wide) for name in ("alpha", "beta"))
    result = alpha * _wide_product(_with_values(request, alpha=1, beta=0), a, b, wide)
    if c is not None:  # where beta is 0, NaN in c has no effect
        result += beta * jnp.where((beta == 0) & ~jnp.isfinite(c), 0, c).astype(wide)
    return result.astype(dtype)


def _wide_product(plain: Request, a: Any, b: Any, wide: Any) -> Any:
    """Unrounded, since alpha may bring a product that overflows float16 back into range."""
    if a.dtype == wide or b.ndim > 2 or plain.variant not in (None, "own"):
        dtype = wide if plain.variant in (None, "own") else a.dtype
        return bind(plain, {"a": a.astype(dtype), "b": b.astype(dtype)})[0].astype(wide)
    x = a.mT if plain.options.trans_a != "N" and a.ndim > 1 else a
    weight = b.T if plain.options.trans_b == "N" else b
    options = LINEAR.signature.split(x, weight, out_dtype="float32")[1]
    return bind(Request.of(LINEAR, *options), {"x": x, "weight": weight})[0]


def _correlate(request: Request, operands: Operands, values: Values) -> Any:
    image, weights, cval = operands["image"], values["weights"], values["cval"]
    if not isinstance(weights, jax.Array) and not is_traced(weights):
        weights = host_weights(weights)
    arrays = {"image": image, "weights": _traced_array("weights", weights, image.dtype)}
    if not is_traced(cval):
        return bind(_with_values(request, cval=cval), arrays)[0]
    request, cval = _with_values(request, cval=0), _traced_number("cval", cval, image.dtype)
    if request.options.mode != "constant":
        return bind(request, arrays)[0]
    describe(request, arrays)
    margins = [(side // 2, (side - 1) // 2) for side in arrays["weights"].shape]
    # JAX fails to transpose `pad` for its value alone.
    framed = jnp.where(jnp.pad(jnp.ones(image.shape, bool), margins), jnp.pad(image, margins), cval)
    (result,) = bind(request, arrays | {"image": framed})
    (top, _), (left, _) = margins
    return result[top : top + image.shape[0], left : left + image.shape[1]]


def _stencil(request: Request, operands: Operands, values: Values) -> Any:
    if not is_traced(weights := values["weights"]):
        return _stepped(_with_values(request, weights=weights), operands, values)
    weights = _traced_array("weights", weights, operands["grid"].dtype)
    return _stepped(request, {**operands, "weights": weights}, values)


def _stepped(request: Request, operands: Operands, values: Values) -> Any:
    name = request.op.inputs[0]

    def advance(grid: Any, steps: int) -> Any:
        return bind(request.with_options(steps=steps), {**operands, name: grid})[0]

    if request.options.steps <= MAX_STEPS:
        return advance(operands[name], request.options.steps)
    plans, rest = divmod(request.options.steps - 1, MAX_STEPS)
    first = advance(operands[name], rest + 1)
    return jax.lax.fori_loop(0, plans, lambda _, grid: advance(grid, MAX_STEPS), first)


def _histogram(request: Request, operands: Operands, values: Values) -> tuple[Any, Any]:
    x, bins, span = operands["x"], values["bins"], values["range"]
    if not (dtype := type_of(x)):
        raise TypeError(f"x has dtype {x.dtype}: expected real numbers")
    if is_traced(bins):
        edges = _listed_edges(jnp.asarray(bins))
    elif (count := bin_count(bins := _on_host(bins))) and x.size and span is None:
        edges = _even_edges(dtype, count, *_extremes(x))
    elif count and is_traced(span):
        if len(span) != 2:
            raise ValueError(f"range has {len(span)} elements: expected two real numbers")
        edges = _even_edges(dtype, count, *span)
    else:
        ends: Any = (0, 1) if span is None or not count else _on_host(span)
        known = binning_for(dtype, bins, ends).edges
        ends = tuple(end if np.isscalar(end) else end.item() for end in ends)
        request = replace(request, values={"bins": count or known, "range": ends})
        return bind(request, {"x": x})[0], jnp.asarray(known)
    return bind(request, {"x": x, "edges": edges})[0], edges


def _listed_edges(edges: Any) -> Any:
    if not edges.ndim:
        raise TypeError("bins is traced, but their number is a shape: make it a static argument")
    if edges.ndim > 1 or not 0 < edges.size <= MAX_BINS + 1:
        raise ValueError(f"bins has shape {edges.shape}: expected 1 to {MAX_BINS + 1:,} edges")
    if type_of(edges) in (None, "bool"):
        raise TypeError(f"bins has dtype {edges.dtype}: expected real numbers")
    return edges.astype(jnp.float32) if edges.dtype == jnp.bfloat16 else edges


def _extremes(x: Any) -> list[Any]:
    """Integers are rounded outwards, so that the bins still hold the first and the last."""
    ends, dtype = [], jax.dtypes.canonicalize_dtype(natural_edge_type(x.dtype.name))
    for reduction, outwards in (("min", -np.inf), ("max", np.inf)):
        options = REDUCE.signature.split(x, reduction)[1]
        (exact,) = bind(Request.of(REDUCE, *options), {"x": x})
        end = exact.astype(dtype)
        is_inside = (end.astype(x.dtype) < exact) if outwards > 0 else (end.astype(x.dtype) > exact)
        ends.append(jnp.where(is_inside, jnp.nextafter(end, outwards), end))
    return ends


def _even_edges(dtype: str, count: int, low: Any, high: Any) -> Any:
    edge_type = jax.dtypes.canonicalize_dtype(natural_edge_type(dtype))
    wide = jnp.promote_types(edge_type, jnp.float32)
    low, high = (_traced_number("range", end, wide) for end in (low, high))
    margin = jnp.where(low == high, 0.5, 0).astype(wide)
    low, high = low - margin, high + margin
    inner = jnp.arange(1, count, dtype=wide) * (high / count - low / count) + low
    return jnp.concatenate([low[None], jnp.minimum(inner, high), high[None]]).astype(edge_type)


_DRIVERS: dict[AnyOp, Callable[[Request, Operands, Values], Any]] = {
    GEMM: _gemm,
    CORRELATE: _correlate,
    STENCIL: _stencil,
    LIFE: _stepped,
    HISTOGRAM: _histogram,
}
