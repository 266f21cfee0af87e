"""Runs a call on plain tensors without PyTorch's dispatcher, which costs more than a launch.

Reading the tensors' types, sizes, strides and devices from Python, and asking each part of PyTorch
whether it is active, also takes as long as the launch. So a repeated call is recognised by one of
Dynamo's tensor guards, which compares all of that at once.
"""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

from torch import get_num_threads, is_grad_enabled

from warpwave.arrays.torch_checks import PLAIN_TYPES
from warpwave.arrays.torch_internals import (
    dispatch_mode_count,
    forward_mode_level,
    has_function_mode,
    is_profiling,
)
from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.backends.caller import caller
from warpwave.core import Arrays, Options, Values
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.ops import AnyOp
from warpwave.runtime import dispatch
from warpwave.runtime.dispatch import guarded
from warpwave.runtime.drivers import DRIVERS, execute
from warpwave.runtime.launchers import Launcher
from warpwave.torch.matchers import matcher

# Calls with one key that differ otherwise, as in strides or in a bias, are tried in turn.
_MAX_ALIKE = 8


def find(name: Hashable, arrays: Arrays, out: Any, has_event: bool = False) -> Launcher | None:
    """The launcher of an earlier call that was like this one in every way.

    `name` stands for all of the call but its arrays. The profiler has to see a call, so while it
    runs, only a caller that has opened an event gets a launcher.
    """
    if is_profiling() and not has_event:
        return None
    if has_function_mode() or dispatch_mode_count() or forward_mode_level() >= 0:
        return None  # the guard does not see these
    try:  # `_key`, inline
        second = arrays[len(arrays) > 1]
        key = name, is_grad_enabled(), arrays[0].shape, second is None or second.numel()
        alike = guarded.get(key, ())
    except (AttributeError, TypeError, RuntimeError):  # no plain tensors, or an unhashable name
        return None
    for matches, launcher in alike:
        if matches(arrays, out):
            return launcher  # type: ignore[no-any-return]
    return None


def call(
    op: AnyOp,
    arrays: Arrays,
    options: tuple[Any, ...],
    per_call: tuple[Any, ...],
    out: Any,
    device: object,
    variant: str | None,
    name: Hashable = None,
) -> Any:
    """For a call that no part of PyTorch has to see. It makes `find` know the next one like it."""
    if per_call or op in DRIVERS:
        return execute(_run_bound, op, arrays, options, per_call, out, device, variant)
    options = op.signature.parse_options(options)
    name = name or (op, options, device, variant)
    if launcher := find(name, arrays, out, has_event=True):
        return launcher(arrays, out)
    operands, options, numbers = op.bind(arrays, options, NO_NUMBERS)
    launcher = _launcher_for(op, operands, options, out, device, variant)
    if all(map(operator.is_, arrays, operands)):  # or else `bind` has to make its views each time
        _add(name, arrays, out, _with_extras(launcher, operands[len(arrays) :], numbers))
    return launcher(operands, out, numbers)


def _run_bound(
    op: AnyOp,
    arrays: Arrays,
    options: Options,
    out: Any,
    device: object,
    variant: str | None,
    numbers: Values,
) -> Any:
    name = "bound", op, options, device, variant  # which no call matches before it is bound
    if not (launcher := find(name, arrays, out, has_event=True)):
        launcher = _launcher_for(op, arrays, options, out, device, variant)
        _add(name, arrays, out, launcher)
    return launcher(arrays, out, numbers)


def _launcher_for(op: AnyOp, arrays: Arrays, *rest: Any) -> Launcher:
    launcher = dispatch.launcher_for(op, arrays, *rest)

    def on_torchs_threads(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        caller.threads = get_num_threads()
        try:
            return launcher(arrays, out, numbers)
        finally:
            caller.threads = None

    return on_torchs_threads if arrays[0].is_cpu else launcher


def _with_extras(launcher: Launcher, extras: Arrays, fixed: Numbers) -> Launcher:
    """Adds what `bind` made of the options."""

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        return launcher((*arrays, *extras), out, fixed)

    return launch if extras or fixed else launcher


def _key(name: Hashable, arrays: Arrays) -> Hashable:
    """Beside the first shape, the second array's size says nearly as much as all, and sooner."""
    second = arrays[len(arrays) > 1]
    return name, is_grad_enabled(), arrays[0].shape, second is None or second.numel()


def _add(name: Hashable, arrays: Arrays, out: Any, launcher: Launcher) -> None:
    """For tensors that have just passed the gate."""
    for tensor in (*arrays, out):
        if tensor is not None and (
            tensor.data_ptr() % FULL_ALIGNMENT or type(tensor) not in PLAIN_TYPES
        ):
            return
    if not (has_function_mode() or dispatch_mode_count() or forward_mode_level() >= 0):
        key = _key(name, arrays)
        guarded[key] = ((matcher(arrays, out), launcher), *guarded.get(key, ()))[:_MAX_ALIKE]
