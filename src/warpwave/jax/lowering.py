"""From the primitive to a custom call. Kernels are chosen and compiled here, with the program."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from warpwave.backends.forks import in_call
from warpwave.core import Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.jax import handler
from warpwave.jax.request import Request
from warpwave.jax.site import Site, call_on, scratch_layout
from warpwave.runtime import dispatch
from warpwave.runtime.launchers import plan_for

# The operands whose kernels are as fast on a transposed view, so that XLA need not copy it.
_MATRICES = {
    "linear": ("x", "weight"),
    "matmul": ("a", "b"),
    "gemm": ("a", "b"),
    "grouped_linear": ("weights",),
    "moe": ("gate_up", "down"),
}
_CHANNELS_LAST = ([0, 3, 1, 2], [2, 0, 1])


def register(primitive: Any) -> None:
    for platform in handler.PLATFORMS:
        # JAX's cache of lowered equations would hide where each operand comes from.
        rule = functools.partial(_lower, platform)
        mlir.register_lowering(primitive, rule, platform, cacheable=False)


def _lower(
    platform: str, context: Any, *values: Any, request: Request, names: Sequence[str]
) -> list[Any]:
    views = [_view(request, *one) for one in zip(names, values, context.avals_in, strict=True)]
    operands = {name: tensor for name, (_, tensor) in zip(names, views, strict=True)}
    described = request.describe(operands)
    first = jax.local_devices(backend=platform)[0].local_hardware_id or 0
    dispatch.program_caches.add(jax.clear_caches)
    with in_call:
        call = call_on(handler.device_at(platform, first), request, described)
        variant = dispatch.own_variant(call, request.variant)
        plan = plan_for(call, variant)
        for kernel in plan.kernels:
            call.device.kernel(kernel)
    if not plan.launches:  # a CUDA graph of XLA's may not be empty
        given = dict(zip(names, values, strict=True))
        pairs = zip(described.results, context.avals_out, strict=True)
        return [given[n] if n in given else _constant(np.zeros(a.shape, a.dtype)) for n, a in pairs]

    site = Site(request, operands, variant.name, scratch_layout(plan)[1])
    inputs = [value for value, _ in views] + list(map(_constant, described.constants.values()))
    results = list(described.results.values())
    outputs = [_aval(_stored_shape(tensor), tensor.dtype) for tensor in results]
    outputs += [_aval((site.scratch_bytes,), "uint8")] * bool(site.scratch_bytes)
    aliases = {names.index(n): at for at, n in enumerate(described.results) if n in names}
    # Of the operands' types, the custom call takes only their ranks from here.
    ranks = [_aval(tuple(value.type.shape), "uint8") for value in inputs]
    rule = jax.ffi.ffi_lowering(handler.TARGET, operand_output_aliases=aliases)
    stored = rule(context.replace(avals_in=ranks, avals_out=outputs), *inputs, site=site.text)
    return list(map(_as_result, stored, results, context.avals_out))


def _view(request: Request, name: str, value: Any, aval: Any) -> tuple[Any, Tensor]:
    """The operand, or what it is a transposition of, and how to read that memory."""
    source = value.owner if isinstance(value.owner, ir.Operation | ir.OpView) else None
    if source is not None and source.operation.name == "stablehlo.transpose":
        axes = list(ir.DenseI64ArrayAttr(source.attributes["permutation"]))
        if _reads_transposed(request.op.name, name, axes):
            stored = source.operands[0]
            return stored, Tensor.dense(tuple(stored.type.shape), aval.dtype.name).permuted(axes)
    return value, Tensor.dense(aval.shape, aval.dtype.name)


def _reads_transposed(op: str, name: str, axes: list[int]) -> bool:
    *batch, rows, columns = range(max(len(axes), 2))
    if name in _MATRICES.get(op, ()):
        return axes == [*batch, columns, rows]
    if op == "decode_attention":  # JAX's own caches are (B, T, Hkv, D)
        return name in ("keys", "values") and axes[-1] == columns
    return (op, name) == ("conv2d", "x") and axes in _CHANNELS_LAST


def _memory_order(result: Tensor) -> list[int]:
    is_dense = result.strides == Tensor.dense(result.shape, result.dtype).strides
    return list(range(len(result.shape))) if is_dense else result.memory_order


def _stored_shape(result: Tensor) -> tuple[int, ...]:
    return result.permuted(_memory_order(result)).shape


def _as_result(value: Any, result: Tensor, aval: Any) -> Any:
    if (order := _memory_order(result)) != sorted(order):
        value = stablehlo.transpose(value, mlir.dense_int_array(np.argsort(order)))
    if aval.dtype.name != result.dtype:  # without jax_enable_x64
        narrow = ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))
        value = stablehlo.convert(narrow, value)
    return value


def _aval(shape: tuple[int, ...], dtype: str) -> Any:
    return jax.core.ShapedArray(shape, numpy_dtype(dtype))


def _constant(array: Any) -> Any:
    with jax.enable_x64():
        return mlir.ir_constant(array)
