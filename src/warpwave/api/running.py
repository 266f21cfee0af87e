"""The way from a public function to the runtime, through PyTorch or JAX for their calls."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from warpwave.arrays import is_torch_imported, library_of
from warpwave.core import Arrays
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch
from warpwave.runtime.drivers import execute


def run(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
) -> Any:
    """Each of the three tuples is in the order of the operation's signature."""
    if is_torch_imported():
        import torch

        if torch.compiler.is_dynamo_compiling():
            # Dynamo follows an import, even in the first call ever, but warns of a cache.
            from warpwave.torch.routing import traced_call

            return traced_call(op, arrays, options, per_call, out, device, variant)
        if isinstance(arrays[0], torch.Tensor):
            find, route = _eager_routes()
            if not per_call:
                if op.signature.has_integer_options:
                    options = op.signature.parse_options(options)
                if launcher := find((op, options, device, variant), arrays, out):
                    return launcher(arrays, out)
            return route(op, arrays, options, per_call, out, device, variant)
    if "jax" in sys.modules and _has_jax_arrays(*arrays, *per_call):
        return _jax_route()(op, arrays, options, per_call, out, device, variant)
    return execute(dispatch.run, op, arrays, options, per_call, out, device, variant)


def _has_jax_arrays(*arguments: Any) -> bool:
    for argument in arguments:
        if argument is not None and (found := library_of(type(argument))) and found.name == "jax":
            return True
    return False


@functools.cache
def _jax_route() -> Callable[..., Any]:
    from warpwave.jax.routing import route

    return route


@functools.cache
def _eager_routes() -> tuple[Callable[..., Any], Callable[..., Any]]:
    from warpwave.torch import fast_path, routing

    return fast_path.find, routing.route
