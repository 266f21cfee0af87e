"""The way from a public function to the runtime, through PyTorch if the call is one of its."""

import functools
import sys
from collections.abc import Callable
from typing import Any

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
    torch = sys.modules.get("torch")
    if torch is not None:
        if torch.compiler.is_dynamo_compiling():
            # Dynamo follows an import, even in the first call ever, but warns of a cache.
            from warpwave.torch.routing import traced_call

            return traced_call(op, arrays, options, per_call, out, device, variant)
        if isinstance(arrays[0], torch.Tensor):
            return _eager_call()(op, arrays, options, per_call, out, device, variant)
    return execute(dispatch.run, op, arrays, options, per_call, out, device, variant)


@functools.cache
def _eager_call() -> Callable[..., Any]:
    from warpwave.torch.routing import eager_call

    return eager_call
