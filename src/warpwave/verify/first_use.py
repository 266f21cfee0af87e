"""With unproven hardware or an unproven compiler, a kernel is checked before it serves a call."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from warpwave.backends import Device
from warpwave.core import Kernel, Problem, Target, Variant
from warpwave.errors import DeviceError
from warpwave.ops import get_op
from warpwave.verify import routines
from warpwave.verify.harness import Harness

# Smaller sizes keep their remainder by this, on which alignment and ragged edges depend.
_PERIOD = 64
_passed: set[tuple[str, Kernel]] = set()


def check_before_first_use(problem: Problem, variant: Variant[Any], device: Device) -> None:
    """Raises DeviceError if it is wrong on a small problem that needs the same kernels."""
    if problem.is_empty:
        return
    kernels = {(device.name, kernel) for kernel in _kernels(problem, variant, device.target)}
    if kernels <= _passed:
        return
    small = _smallest_with_same_kernels(problem, variant, device.target)
    # The caller's allocator may hold all of the GPU. Its stream, which may be in a capture, is not
    # touched: the check has the device's own.
    with device.spilling_to_host():
        failure = routines.own(Harness(small, device, rotation=0), variant).check().failure
    if failure:
        raise DeviceError(
            f"{variant.name} failed its first check on {device}, on {small}: {failure}"
        )
    _passed.update(kernels)


def _kernels(problem: Problem, variant: Variant[Any], target: Target) -> set[Kernel]:
    op = get_op(problem.op)
    if not op.variant(variant.name, problem, target):
        return set()
    return set(op.plan(variant, problem, op.operands(problem), target).kernels)


def _smallest_with_same_kernels(problem: Problem, variant: Variant[Any], target: Target) -> Problem:
    kernels = _kernels(problem, variant, target)
    for name in problem.field_names():
        smaller = _shrunk(problem, name)
        problem = next((p for p in smaller if _kernels(p, variant, target) == kernels), problem)
    return problem


def _shrunk(problem: Problem, name: str) -> Iterator[Problem]:
    """With that field smaller, if it is a size or some such as 4096x4096. The smallest is first."""
    sizes = str(getattr(problem, name)).split("x")
    if not all(size.isdecimal() for size in sizes):
        return
    least = 4 * _PERIOD
    while least < max(map(int, sizes)):
        values = [min(int(size), least + int(size) % _PERIOD) for size in sizes]
        least *= 2
        try:
            value: Any = (
                "x".join(map(str, values)) if isinstance(getattr(problem, name), str) else values[0]
            )
            yield dataclasses.replace(problem, **{name: value})
        except ValueError:  # other fields depend on it
            continue
