"""The way from a public function to the dispatcher, for an operation without gradients."""

import sys
from collections.abc import Callable
from typing import Any

from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch


def without_gradient(
    op: AnyOp,
    arrays: tuple[Any, ...],
    options: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
    numbers: Numbers = NO_NUMBERS,
) -> Any:
    run = dispatch.run
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(arrays[0], torch.Tensor):
        from warpwave.torch.routing import without_gradient as run
    return run(op, arrays, options, out, device, variant, numbers)


def is_traced() -> bool:
    """torch.compile cannot follow what reads the values of an array on the host."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)
