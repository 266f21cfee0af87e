"""Binds the gradient formulas to the primitive, for forward and reverse mode of any order.

JAX gets reverse mode by transposing forward mode. Where a call is linear in a factor, its tangent
is the same call on that factor's tangent, and the formula is the rule that transposes it. Any other
tangent is the transposed formula, which JAX turns back into the formula for reverse mode.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from warpwave.gradients import GRADIENTS, Arguments, Framework, Geometry, Gradient, Margins
from warpwave.jax.primitive import bind, warpwave_p
from warpwave.jax.request import Request
from warpwave.ops import get_op

_ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda values: values,
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, request: Request, names: Sequence[str]
) -> tuple[list[Any], list[Any]]:
    primals = list(map(_replicated, primals))
    results = warpwave_p.bind(*primals, request=request, names=names)
    moving = {
        name: _replicated(tangent)
        for name, tangent in zip(names, tangents, strict=True)
        if type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0
    }
    if not moving:
        return results, [ad.Zero(jax.typeof(one).to_tangent_aval()) for one in results]
    call = _arguments(request, names, primals) | {"out": results[0]}
    gradient, terms = _gradient(request, list(moving), call), []
    for factor in gradient.factors if gradient.is_multilinear(call) else ():
        if factor in moving:
            changed = gradient.linear_in(factor, call) | {factor: moving.pop(factor)}
            values = {name: changed[name] for name in request.values}
            terms.append(_bind(replace(request, values=values), changed))
    if moving:

        def backward(grad: Any) -> list[Any]:
            grads = gradient.backward(_Jax(request), call, grad, moving.keys())
            return [grads[name] for name in moving]

        terms.append(_transposed(backward, results[0], list(moving.values())))
    return results, [functools.reduce(operator.add, terms)]


def _transpose(
    cotangents: Sequence[Any], *arrays: Any, request: Request, names: Sequence[str]
) -> list[Any]:
    needed = [name for name, one in zip(names, arrays, strict=True) if ad.is_undefined_primal(one)]
    known = [one.aval if ad.is_undefined_primal(one) else one for one in arrays]
    call, gradient = _arguments(request, names, known), GRADIENTS.get(request.op.name)
    if (
        not (gradient and gradient.is_multilinear(call))
        or gradient.gap(needed[0], call)
        or gradient.reads(call, set(needed)) & set(needed)
    ):
        raise ValueError(f"{request} is not linear in {' and '.join(needed)}: it has no transpose")
    if type(grad := cotangents[0]) is ad.Zero:
        return [None] * len(names)
    grads = gradient.backward(_Jax(request), call, grad, set(needed))
    return [grads[name] if name in needed else None for name in names]


def _bind(request: Request, call: Arguments) -> Any:
    return bind(request, {n: call[n] for n in request.op.inputs if call[n] is not None})[0]


def _replicated(array: Any) -> Any:
    """As the results are. Reverse mode then gives each gradient the sharding of its array."""
    if not any((sharding := jax.typeof(array).sharding).spec):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=jax.sharding.PartitionSpec()))


def _arguments(request: Request, names: Sequence[str], arrays: Sequence[Any]) -> Arguments:
    operands = dict.fromkeys(request.op.inputs) | dict(zip(names, arrays, strict=True))
    return {**operands, **request.options._asdict(), **request.values}


def _gradient(request: Request, names: Sequence[str], call: Arguments) -> Gradient:
    gradient = GRADIENTS.get(request.op.name)
    for name in names:
        gap = gradient.gap(name, call) if gradient else "it"
        if gap or not jnp.issubdtype(call["out"].dtype, jnp.inexact):
            raise ValueError(
                f"{name} is being differentiated, but {request.op.name} has no gradient for"
                f" {gap or 'a result of integers'}: use jax.lax.stop_gradient"
            )
    assert gradient
    return gradient


def _transposed(linear: Callable[[Any], Any], like: Any, cotangent: Any) -> Any:
    return jax.linear_transpose(linear, like)(cotangent)[0]


class _Jax(Framework):
    xp, conjugates = jnp, False

    def __init__(self, forward: Request) -> None:
        # A variant of one problem need not fit those of its derivatives.
        self._variant = forward.variant and "own"

    def run(self, operation: str, **arguments: Any) -> Any:
        signature = (op := get_op(operation)).signature
        arrays, options, per_call = signature.split(**arguments)
        call = signature.named(arrays, options, per_call)
        values = {name: call[name] for name in signature.per_call_names if name not in op.inputs}
        return _bind(Request(op, signature.parse_options(options), values, self._variant), call)

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def permuted(self, array: Any, order: Sequence[int]) -> Any:
        return jnp.transpose(array, order)

    def broadcast(self, array: Any, shape: Sequence[int]) -> Any:
        return jnp.broadcast_to(array, shape)

    def joined(self, arrays: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(arrays, axis)

    def zeros(self, like: Any, beside: Any) -> Any:
        return _zeros(like.shape, beside).astype(like.dtype)

    def pad(self, array: Any, margins: Margins, value: float = 0) -> Any:
        ends = [*[(0, 0)] * (array.ndim - 2), *margins]
        return jax.lax.pad(array, array.dtype.type(value), [(*pair, 0) for pair in ends])

    def add_at(self, array: Any, index: tuple[Any, ...], values: Any) -> Any:
        return array.at[index].add(values)

    def activated(self, activation: str | None, values: Any) -> Any:
        return _ACTIVATIONS[activation](values)

    def through(self, activation: str | None, values: Any, grad: Any) -> Any:
        return jax.vjp(_ACTIVATIONS[activation], values)[1](grad)[0]

    def conv2d_input(self, shape: Sequence[int], weight: Any, grad: Any, geometry: Geometry) -> Any:
        return _transposed(lambda x: _conv2d(x, weight, geometry), _zeros(shape, grad), grad)

    def conv2d_weight(self, x: Any, shape: Sequence[int], grad: Any, geometry: Geometry) -> Any:
        return _transposed(lambda weight: _conv2d(x, weight, geometry), _zeros(shape, grad), grad)

    def correlate_weights(self, padded: Any, shape: Sequence[int], grad: Any) -> Any:
        plain = Geometry((1, 1), (0, 0), (1, 1), 1)
        return self.conv2d_weight(padded[None, None], (1, 1, *shape), grad[None, None], plain)[0, 0]


def _zeros(shape: Sequence[int], beside: Any) -> Any:
    """Inside `shard_map` they vary along the same axes, or a transposition would sum over those."""
    return jnp.zeros_like(beside, shape=shape)


def _conv2d(x: Any, weight: Any, geometry: Geometry) -> Any:
    return jax.lax.conv_general_dilated(
        *(x, weight, geometry.stride, [(zeros, zeros) for zeros in geometry.padding]),
        rhs_dilation=geometry.dilation,
        feature_group_count=geometry.groups,
        precision="highest",  # the default would be TF32
    )


ad.primitive_jvps[warpwave_p] = _jvp
ad.primitive_transposes[warpwave_p] = _transpose
