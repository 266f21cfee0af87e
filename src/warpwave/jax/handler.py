"""What XLA calls when a program reaches one of our custom calls."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warpwave.backends import Device, get_device
from warpwave.backends.forks import in_call
from warpwave.core import Plan, Variant, round_up
from warpwave.core.tensor import FULL_ALIGNMENT
from warpwave.errors import DeviceError
from warpwave.jax import ending, ffi
from warpwave.jax.site import SCRATCH_ALIGNMENT, Site, call_on, scratch_layout
from warpwave.runtime import dispatch
from warpwave.runtime.call import Call
from warpwave.runtime.launchers import plan_for

# A change to a site's text needs a new name, since exported programs keep the old text.
TARGET = "warpwave_v1"
# By JAX's name for each: the name under which XLA keeps its handlers, and our back end.
PLATFORMS = {"cpu": ("cpu", "cpu"), "cuda": ("CUDA", "cuda"), "rocm": ("ROCM", "hip")}
# Takes the addresses of a frame, and the frame.
_Launcher = Callable[[list[int], ffi.Frame], None]


def register() -> None:
    for platform, (xla_name, _) in PLATFORMS.items():
        ffi.register(TARGET, xla_name, functools.partial(_execute, platform), platform == "cuda")


def device_at(platform: str, ordinal: int) -> Device:
    ending.platforms_in_use.add(platform)
    api = PLATFORMS[platform][1]
    return get_device(api if api == "cpu" else f"{api}:{ordinal}")


def _execute(platform: str, frame: ffi.Frame) -> None:
    addresses = frame.addresses()
    misalignments = tuple([address % FULL_ALIGNMENT for address in addresses])
    with ending.executions:
        launcher(frame.text(), platform, frame.device_ordinal(), misalignments)(addresses, frame)


@functools.lru_cache(maxsize=32_768)
@in_call
def launcher(text: bytes, platform: str, ordinal: int, misalignments: tuple[int, ...]) -> _Launcher:
    """XLA aligns its own buffers, but an operand can be another library's memory."""
    site, device = Site.parse(text), device_at(platform, ordinal)
    pairs = zip(site.operands.items(), misalignments, strict=False)
    operands = {name: replace(tensor, misalignment=by) for (name, tensor), by in pairs}
    described = site.request.describe(operands)
    plan = _plan_within(site, call_on(device, site.request, described))
    # An input that is written is also a result, at the same address.
    names = [*operands, *described.constants, *described.results]
    omitted = [name for name in site.request.op.operand_names if name not in names]
    run = device.load(plan, [*names, *dict(plan.scratch), *omitted])
    starts, nulls, numbers = scratch_layout(plan)[0], [0] * len(omitted), described.numbers

    def with_scratch(addresses: list[int]) -> list[int]:
        first = round_up(addresses[-1], SCRATCH_ALIGNMENT)
        return addresses[: len(names)] + [first + start for start in starts]

    def launch_on_gpu(addresses: list[int], frame: ffi.Frame) -> None:
        run(with_scratch(addresses) + nulls, frame.stream(), numbers)

    extents = [dict(plan.extents).get(name, (0, 0)) for name in names]
    extents += [(0, max(nbytes, 1)) for _, nbytes in plan.scratch]

    @in_call
    def launch_on_cpu(addresses: list[int], frame: ffi.Frame) -> None:
        borrowed = list(map(device.borrow, with_scratch(addresses), extents))
        try:
            run(borrowed + nulls, device.stream, numbers)
        finally:  # XLA takes the results to be ready, and the operands to be free
            device.synchronize()

    return launch_on_cpu if platform == "cpu" else launch_on_gpu


def _plan_within(site: Site, call: Call) -> Plan:
    """Another device than the one it was compiled for may need another variant."""
    op, target = call.op, call.device.target

    def fits(variant: Variant[Any] | None) -> bool:
        plan = variant and op.plan(variant, call.problem, call.tensors, target)
        return bool(plan and scratch_layout(plan)[1] <= site.scratch_bytes)

    variant = op.variant(site.variant, call.problem, target)
    if not fits(variant):
        others = (dispatch.look_up(call).variant, *op.candidates(call.problem, target))
        variant = next(filter(fits, others), None)
    if variant is None:
        raise DeviceError(
            f"{call.problem} was compiled for {site.variant}, and no kernel for {call.device} fits"
            f" its {site.scratch_bytes} bytes of scratch: compile the program for this device"
        )
    return plan_for(call, variant)
