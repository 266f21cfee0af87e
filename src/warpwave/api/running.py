"""The way from a public function to the runtime, through PyTorch if the call is one of its."""

import functools
from collections.abc import Callable
from typing import Any

from warpwave.arrays import is_torch_imported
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
    return execute(dispatch.run, op, arrays, options, per_call, out, device, variant)


@functools.cache
def _eager_routes() -> tuple[Callable[..., Any], Callable[..., Any]]:
    from warpwave.torch import fast_path, routing

    return fast_path.find, routing.route
