"""The matrix products."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from warpwave.api.running import without_gradient
from warpwave.ops import GEMM, LINEAR, MATMUL
from warpwave.runtime import dispatch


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
    return without_gradient(MATMUL, *MATMUL.bind(a, b), out, device, variant)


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
    return without_gradient(GEMM, *bound, out, device, variant, numbers)


def _plain(number: complex) -> complex:
    value = complex(number)
    return value if value.imag else value.real


def _import_route() -> Callable[..., Any]:
    from warpwave.torch.routing import linear

    return linear


_cached_route = functools.cache(_import_route)
