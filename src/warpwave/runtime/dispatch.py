"""Runs an operation. The first call of a kind looks up and compiles; the rest only launch."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from warpwave.arrays import library_of
from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.backends.forks import in_call
from warpwave.core import Options, Problem, Variant
from warpwave.ops import AnyOp
from warpwave.results.lookup import Choice, Lookup
from warpwave.runtime import gate
from warpwave.runtime.call import Call, describe_call
from warpwave.runtime.launchers import Launcher, own_launcher, through_copies, vendor_launcher

# Every size has an entry, of about 10 KB. Past this many, start afresh: compiled kernels are kept
# elsewhere. A GPU gets more, because there preparing a call takes far longer than running it.
_MAX_WARM_CALLS = {"host": 1024, "device": 32_768}
_warm_counts: Counter[str] = Counter()
_warm: dict[Hashable, Launcher] = {}
# PyTorch's fast path keeps its launchers here, each with its guard, and JAX's primitive its
# programs, to be forgotten with the rest.
guarded: dict[Hashable, tuple[Any, ...]] = {}
# What the tables said when those calls were looked up, by problem and device.
_choices: dict[tuple[Problem, str], Choice] = {}
_inherited: list[list[Launcher]] = []
# Each is told the problem, and the arrays' library, of every call that is not warm.
observers: list[Callable[[Problem, str], None]] = []
# Each drops the programs of a compiler that has asked `own_variant`.
program_caches: set[Callable[[], None]] = set()


def run(
    op: AnyOp,
    arrays: Sequence[Any],
    options: Options,
    out: Any = None,
    device: object = None,
    variant: str | None = None,
    numbers: Numbers = NO_NUMBERS,
) -> Any:
    """Takes what `op.bind` returned."""
    return launcher_for(op, arrays, options, out, device, variant)(arrays, out, numbers)


def launcher_for(
    op: AnyOp,
    arrays: Sequence[Any],
    options: Options,
    out: Any,
    device: object,
    variant: str | None,
) -> Launcher:
    gate.admit(op.name, op.inputs, arrays)
    if out is not None:
        gate.admit(op.name, ("out",), (out,))
    key: tuple[Any, ...] | None
    try:
        signature = library_of(type(arrays[0])).signature  # type: ignore[union-attr]
        described = [op, options, device, variant, None if out is None else signature(out)]
        for array in arrays:
            described.append(None if array is None else signature(array))
        key = tuple(described)
        launcher = _warm.get(key)
    except (AttributeError, TypeError, ValueError, RuntimeError):  # `describe_call` says why
        key = launcher = None
    if launcher is None:
        with in_call:
            call = describe_call(op, arrays, options, out, device)
            _make_room("host" if call.on_host or call.device.target.is_cpu else "device")
            launcher = _prepare(call, variant, arrays[0])
        if call.copied:
            launcher = through_copies(call, launcher, arrays[0])
        if call.library.narrowed and not op.further_outputs:  # none of those is 64-bit
            launcher = _followed_by(launcher, call.library.narrowed)
        if key is not None:
            _warm[key] = launcher
    return launcher


def forget() -> None:
    """Makes every call look its variant up again."""
    _warm.clear()
    _warm_counts.clear()
    guarded.clear()
    _choices.clear()


def forget_programs() -> None:
    """Also makes the compiled programs that hold our calls tell the observers of them again."""
    forget()
    for clear in program_caches:
        clear()


def _make_room(place: str) -> None:
    if _warm_counts[place] >= _MAX_WARM_CALLS[place]:
        forget()
    _warm_counts[place] += 1


def _forget_after_fork() -> None:
    """Sets the launchers aside without freeing them, which could call into a dead runtime."""
    _inherited.append(list(_warm.values()))
    forget()


os.register_at_fork(after_in_child=_forget_after_fork)


def look_up(call: Call) -> Choice:
    """Reads the tables. If another process has changed their answer, warm calls follow."""
    choice = Lookup(call.problem, call.device.target).choose(call.problem)
    if _choices.get((call.problem, call.device.name), choice) != choice:
        forget()
    return choice


def vendor_serves(call: Call, choice: Choice) -> bool:
    """Only where it won, for its own arrays, and with the settings and threads that it needs."""
    baseline, vendor = choice.faster_baseline, call.vendor
    if not baseline or not vendor:
        return False
    return baseline.holds_for(vendor)


def named_variant(call: Call, name: object) -> Variant[Any]:
    variant = call.op.variant(str(name), call.problem, call.device.target)
    if variant is None:
        raise ValueError(
            f"variant={name!r} cannot run {call.problem} on {call.device}:"
            " expected 'own', 'vendor' or a name from ww.variants()"
        )
    return variant


def pinned_variant(call: Call, variant: str | None) -> Variant[Any] | None:
    """The kernel that a `variant=` names, if it names one. Raises if it cannot serve the call."""
    if variant == "vendor" and call.vendor is None:
        raise ValueError(
            f"variant='vendor': {call.library.name} has no {call.op.name} on {call.device}"
        )
    return None if variant in (None, "own", "vendor") else named_variant(call, variant)


def _followed_by(launcher: Launcher, change: Callable[[Any], Any]) -> Launcher:
    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        return change(launcher(arrays, out, numbers))

    return launch


def own_variant(call: Call, variant: str | None) -> Variant[Any]:
    """For a call that a compiled program makes, without `run`."""
    _tell_observers(call)
    return pinned_variant(call, variant) or _choose(call).variant


def _tell_observers(call: Call) -> None:
    if not call.problem.is_empty:
        for observe in observers:
            observe(call.problem, call.library.name)


def _choose(call: Call) -> Choice:
    choice = _choices[call.problem, call.device.name] = look_up(call)
    return choice


def _prepare(call: Call, variant: str | None, like: Any) -> Launcher:
    _tell_observers(call)
    if pinned := pinned_variant(call, variant):
        return own_launcher(call, pinned, like)
    vendor = call.vendor
    if vendor and variant == "vendor":
        return vendor_launcher(call, vendor, like)
    choice = _choose(call)
    own = own_launcher(call, choice.variant, like)
    if variant == "own" or vendor is None or choice.faster_baseline is None:
        return own
    theirs = vendor_launcher(call, vendor, like)

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        # The library's settings can change between any two calls.
        serves = vendor_serves(call, choice) and not call.library.is_capturing(call.device)
        return (theirs if serves else own)(arrays, out, numbers)

    return launch
