"""The operations, and the questions that one can ask about a call."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.model import Problem
from warpwave.ops import GEMM, LINEAR, MATMUL, AnyOp, get_op
from warpwave.runtime import dispatch
from warpwave.runtime.call import Call, describe_call
from warpwave.runtime.launchers import plan_for
from warpwave.tables.lookup import Lookup, Source


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`x @ weight.T + bias`, then "relu", "gelu" or "silu", in float32 or wider and rounded once.

    `x` is (..., K), `weight` is (N, K) and `bias` is (N,), all of one real floating-point type.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        # torch.compile follows an import, even on the first call ever, but warns of a cache.
        route = _import_route() if torch.compiler.is_dynamo_compiling() else _cached_route()
        return route(x, weight, bias, activation, out_dtype, out, device, variant)
    return dispatch.run(LINEAR, (x, weight, bias), (activation, out_dtype), out, device, variant)


def matmul(
    a: Any, b: Any, *, out: Any = None, device: object = None, variant: str | None = None
) -> Any:
    """`numpy.matmul`, with batches and broadcasting, for one floating-point or complex type."""
    return _without_gradient(MATMUL, *MATMUL.bind(a, b), out, device, variant)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    out: Any = None,
    device: object = None,
    variant: str | None = None,
) -> Any:
    """`alpha * op(a) @ op(b) + beta * c`, where op is "N", "T" or "C" as in BLAS.

    `c` changes only with `out=c`, and is not read when `beta` is 0.
    """
    bound = GEMM.bind(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    numbers = {"alpha": _plain(alpha), "beta": _plain(beta)}
    return _without_gradient(GEMM, *bound, out, device, variant, numbers)


def _plain(number: complex) -> complex:
    value = complex(number)
    return value if value.imag else value.real


def _without_gradient(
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


def _import_route() -> Callable[..., Any]:
    from warpwave.torch.routing import linear

    return linear


_cached_route = functools.cache(_import_route)


@dataclass(frozen=True)
class Explanation:
    variant: str
    source: Source
    problem: Problem
    device: str


def call_of(op: object, *args: Any, out: Any = None, device: object = None, **kwargs: Any) -> Call:
    """Describes a call of a public function without making it."""
    operation = get_op(op)
    return describe_call(operation, *operation.bind(*args, **kwargs), out, device)


def variants(op: object, *args: Any, variant: str | None = None, **kwargs: Any) -> list[str]:
    """The names of our variants for this call on its device, the most promising first."""
    call = call_of(op, *args, **kwargs)
    target = call.device.target
    chosen = dispatch.pinned_variant(call, variant) or dispatch.look_up(call).variant
    return list(dict.fromkeys(v.name for v in (chosen, *call.op.candidates(call.problem, target))))


def explain(op: object, *args: Any, variant: str | None = None, **kwargs: Any) -> Explanation:
    """Which variant this call runs, and where that choice comes from."""
    call = call_of(op, *args, **kwargs)
    choice = dispatch.look_up(call)
    own = dispatch.pinned_variant(call, variant) or choice.variant
    is_vendor = variant == "vendor" or (variant is None and dispatch.vendor_serves(call, choice))
    name = "vendor" if is_vendor else own.name
    return Explanation(name, choice.source, call.problem, call.device.name)


def require_max_m(max_m: Any) -> None:
    if max_m is not None and (not hasattr(max_m, "__index__") or max_m < 1):
        raise ValueError(f"max_m={max_m!r}: expected a positive whole number")


def prepare(
    op: object, *args: Any, max_m: int | None = None, variant: str | None = None, **kwargs: Any
) -> None:
    """Compiles now what this call needs, and what the same call needs with up to `max_m` rows."""
    require_max_m(max_m)
    call = call_of(op, *args, **kwargs)
    operation, target = call.op, call.device.target
    lookup = Lookup(call.problem, target)
    pinned = dispatch.pinned_variant(call, variant)
    kernels = plan_for(call, pinned or lookup.choose(call.problem).variant).kernels
    buckets = set(operation.buckets_up_to(call.problem, max_m or 0))
    exact = {known for known in lookup.known_problems if operation.bucket(known) in buckets}
    for problem in buckets | exact:
        tensors = operation.operands(problem)
        chosen = pinned or lookup.choose(problem).variant
        if tensors["out"].size and chosen.fits(problem, target):
            kernels += operation.plan(chosen, problem, tensors, target).kernels
    for error in call.device.compile_all(kernels).values():
        raise error
