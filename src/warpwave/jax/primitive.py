"""One primitive for every operation.

Its parameters are a `Request` and the names of its operands. Its results are "out", the operation's
further outputs, and the new contents of any inputs that the kernels write.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive

from warpwave.arrays.jax_arrays import dense_tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.jax import lowering
from warpwave.jax.request import Description, Request
from warpwave.runtime import dispatch

warpwave_p = Primitive("warpwave")
warpwave_p.multiple_results = True
# JAX arrays by their names in the operation's signature. An omitted one has no entry.
Operands = Mapping[str, Any]


def bind(request: Request, operands: Operands) -> list[Any]:
    arrays = _varying_alike(list(operands.values()))
    return list(warpwave_p.bind(*arrays, request=request, names=tuple(operands)))


def describe(request: Request, operands: Operands) -> Description:
    """Takes anything that has a shape and a dtype."""
    for name, array in operands.items():
        if not all(isinstance(size, int) for size in array.shape):
            raise TypeError(f"{name} has shape {array.shape}: a kernel needs sizes that are known")
    return request.describe({name: dense_tensor(array, name) for name, array in operands.items()})


def compiled(request: Request, names: tuple[str, ...]) -> Any:
    """The primitive alone under `jit`. It is dropped when calls must look their variants up."""
    if not (found := dispatch.guarded.get(key := (request, names))):
        alone = functools.partial(warpwave_p.bind, request=request, names=names)
        found = dispatch.guarded[key] = (jax.jit(alone),)
    return found[0]


def _evaluate(*arrays: Any, request: Request, names: tuple[str, ...]) -> Any:
    with jax.disable_jit(False):
        return compiled(request, names)(*arrays)


def _abstract(*avals: Any, request: Request, names: Sequence[str]) -> list[Any]:
    """Outside `shard_map`, each device computes the whole result."""
    results = describe(request, dict(zip(names, avals, strict=True))).results.values()
    first = avals[0]
    whole = first.sharding.update(spec=jax.sharding.PartitionSpec())
    dtypes = (jax.dtypes.canonicalize_dtype(numpy_dtype(one.dtype)) for one in results)
    return [
        first.update(shape=result.shape, dtype=dtype, weak_type=False, sharding=whole)
        for result, dtype in zip(results, dtypes, strict=True)
    ]


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """Inside `shard_map`, a primitive's operands must all vary along the same axes of the mesh."""
    if len(arrays) < 2 or not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = (tuple(frozenset().union(*own) - axes) for axes in own)
    return [jax.lax.pcast(a, axes, to="varying") for a, axes in zip(arrays, missing, strict=True)]


warpwave_p.def_impl(_evaluate)
warpwave_p.def_abstract_eval(_abstract)
lowering.register(warpwave_p)
