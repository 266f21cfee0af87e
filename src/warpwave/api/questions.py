"""The questions that one can ask about a call."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from warpwave.api.experts import grouped_linear_call, moe_call
from warpwave.api.gemms import quantized_call
from warpwave.api.quantized import Quantized
from warpwave.api.quantizing import dequantize_call
from warpwave.backends import Device
from warpwave.core import Kernel, Problem
from warpwave.core.arguments import is_whole
from warpwave.ops import DEQUANTIZE, GROUPED_LINEAR, LINEAR, MOE, QUANTIZED_LINEAR, get_op
from warpwave.results.lookup import Lookup, Source
from warpwave.runtime import dispatch
from warpwave.runtime.call import Call, describe_call
from warpwave.runtime.launchers import plan_for


@dataclass(frozen=True)
class Explanation:
    variant: str
    source: Source
    problem: Problem
    device: str


def call_of(op: object, *args: Any, out: Any = None, device: object = None, **kwargs: Any) -> Call:
    """Describes a call of a public function without making it."""
    operation = get_op(op)
    signature = operation.signature
    if operation is DEQUANTIZE:
        arrays, options, per_call = *dequantize_call(*args, **kwargs), ()
    else:
        arrays, options, per_call = signature.split(*args, **kwargs)
    if operation is LINEAR and any(isinstance(one, Quantized) for one in arrays[:2]):
        operation, (arrays, options) = QUANTIZED_LINEAR, quantized_call(arrays, options)
        signature = operation.signature
    elif operation in (GROUPED_LINEAR, MOE):
        arrays, options = (moe_call if operation is MOE else grouped_linear_call)(arrays, options)
    if signature.written and (jax := sys.modules.get("jax")):
        arrays = tuple(one[...] if isinstance(one, jax.Ref) else one for one in arrays)
    parsed = signature.parse_options(options), signature.parse_per_call(per_call)
    arrays, options, _ = operation.bind(arrays, *parsed)
    return describe_call(operation, arrays, options, out, device)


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
    if choice.source == "tuned":  # swapped layers then reconsider the calls that they leave
        dispatch.guarded.clear()
    own = dispatch.pinned_variant(call, variant) or choice.variant
    is_vendor = variant == "vendor" or (variant is None and dispatch.vendor_serves(call, choice))
    name = "vendor" if is_vendor else own.name
    return Explanation(name, choice.source, call.problem, call.device.name)


def require_max_m(max_m: Any) -> None:
    if max_m is not None and (not is_whole(max_m) or max_m < 1):
        raise ValueError(f"max_m={max_m!r}: expected a positive whole number")


def prepare(
    op: object, *args: Any, max_m: int | None = None, variant: str | None = None, **kwargs: Any
) -> None:
    """Compiles now what this call needs, and what the same call needs with up to `max_m` rows."""
    require_max_m(max_m)
    call = call_of(op, *args, **kwargs)
    compile_or_raise(call.device, kernels_for(call, max_m, variant))


def kernels_for(call: Call, max_m: int | None, variant: str | None) -> Iterator[Kernel]:
    """One bucket's at a time, since choosing them takes about as long as compiling in parallel."""
    operation, target = call.op, call.device.target
    lookup = Lookup(call.problem, target)
    pinned = dispatch.pinned_variant(call, variant)
    yield from plan_for(call, pinned or lookup.choose(call.problem).variant).kernels
    buckets = set(operation.buckets_up_to(call.problem, max_m or 0))
    exact = {known for known in lookup.known_problems if operation.bucket(known) in buckets}
    for problem in buckets | exact:
        tensors = operation.operands(problem)
        chosen = pinned or lookup.choose(problem).variant
        if tensors["out"].size and operation.fits(chosen, problem, target):
            yield from operation.plan(chosen, problem, tensors, target).kernels


def compile_or_raise(device: Device, kernels: Iterable[Kernel]) -> None:
    for error in device.compile_all(kernels).values():
        raise error
