"""The two routes of a call on JAX arrays: through the primitive, or straight to the kernels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warpwave.core import Arrays
from warpwave.jax import batching as batching  # registers its rule
from warpwave.jax import drivers, primitive
from warpwave.jax import gradients as gradients  # registers its rules
from warpwave.jax.drivers import is_traced
from warpwave.jax.request import Request
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch, gate
from warpwave.runtime.drivers import execute


def route(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
) -> Any:
    has_refs = op.signature.written or any(isinstance(one, jax.Ref) for one in arrays)
    if has_refs or is_traced((arrays, per_call)):
        if out is not None:
            raise ValueError("out is read-only, as all JAX arrays are: use the call's result")
        if device is not None:
            raise ValueError(f"device={device!r}: a traced call runs where JAX runs its program")
        return _through_xla(op, arrays, options, per_call, variant)
    # Per-call values are constants of a program, so each new one would compile another.
    if not per_call and out is None and device is None and _are_on_one_gpu(arrays):
        return _through_xla(op, arrays, options, per_call, variant)
    with jax.ensure_compile_time_eval():  # the arrays may be constants of a function under `jit`
        return execute(dispatch.run, op, arrays, options, per_call, out, device, variant)


def _are_on_one_gpu(arrays: Arrays) -> bool:
    """There XLA's stream saves the direct route's waits."""
    places = set()
    for array in arrays:
        if isinstance(array, jax.Array) and not array.is_deleted():
            places |= array.devices()
        elif array is not None:
            return False
    return len(places) == 1 and _is_nvidia(places.pop())


def _is_nvidia(place: Any) -> bool:
    return place.platform == "gpu" and "rocm" not in place.client.platform_version


def _through_xla(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    variant: str | None,
) -> Any:
    signature = op.signature
    for declared, value in zip(signature.options, options, strict=True):
        if is_traced(value):
            raise TypeError(f"{declared.name} is traced, but selects the kernel: make it static")
    request = Request(op, signature.parse_options(options), {}, variant and str(variant))
    signature.require_inputs(arrays)
    given = {one.name: array for one, array in zip(signature.inputs, arrays, strict=True)}
    operands = {name: _operand(op, name, one) for name, one in given.items() if one is not None}
    values = dict(zip(signature.per_call_names, per_call, strict=True))
    for name, value in values.items():
        if not is_traced(value):
            gate.admit(op.name, (name,), (value,))
    if not signature.written:
        return drivers.execute(request, operands, values)
    out, *changed = primitive.bind(request, operands)
    for name, contents in zip(signature.written, changed, strict=True):
        given[name][...] = contents
    return out


def _operand(op: AnyOp, name: str, array: Any) -> Any:
    if isinstance(array, jax.Ref):
        return array[...]
    if name in op.signature.written:
        raise ValueError(f"{name} is read-only, and {op.name} writes it: pass jax.new_ref({name})")
    if isinstance(array, jax.core.Tracer):
        return array
    gate.admit(op.name, (name,), (array,))
    if isinstance(array, jax.Array):
        return array
    # A transformation hands on the NumPy arrays that it does not trace, some in a class of its own.
    if isinstance(array, np.ndarray | np.generic) or type(array).__module__.startswith("jax."):
        return jnp.asarray(array)
    raise TypeError(f"{name} is of type {type(array).__name__}: expected a JAX or NumPy array")
