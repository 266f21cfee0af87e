"""A call made ready to repeat: all that is left to do is allocate, take addresses and launch."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from warpwave.backends import NO_NUMBERS, Numbers
from warpwave.backends.forks import in_call
from warpwave.core import Plan, Tensor, Variant, Vendor
from warpwave.runtime.call import Call
from warpwave.runtime.host_graph import capture
from warpwave.runtime.overlap import overlap, view_at
from warpwave.verify.first_use import check_before_first_use

# Takes the input arrays, the result's and the numbers.
_Writer = Callable[[Sequence[Any], Any, Numbers], None]


class Launcher(Protocol):
    def __call__(self, arrays: Sequence[Any], out: Any, numbers: Numbers = ...) -> Any:
        """Takes the input arrays and `out` or None, and returns the result."""


def plan_for(call: Call, variant: Variant[Any]) -> Plan:
    if not call.tensors["out"].size:
        return Plan(())
    call.device.require_own_process()
    if not call.device.is_proven:
        check_before_first_use(call.problem, variant, call.device)
    plan = call.op.plan(variant, call.problem, call.tensors, call.device.target)
    return plan.without_pdl() if os.environ.get("WARPWAVE_OVERLAP") == "0" else plan


def own_launcher(call: Call, variant: Variant[Any], like: Any) -> Launcher:
    plan = plan_for(call, variant)
    if not plan.launches:
        launcher = _launcher(call, like, lambda arrays, out, numbers: None)
    elif call.on_host:
        write = (_staged if call.is_staged else _in_place)(call, plan)
        launcher = _writing_inputs(call, _launcher(call, like, write))
    else:
        launcher = _writing_inputs(call, _resident(call, plan, like))
    return _with_further_outputs(call, launcher, like)


def vendor_launcher(call: Call, vendor: Vendor[Any], like: Any) -> Launcher:
    views = {name: t for name, t in call.tensors.items() if t != call.given[name]}

    def write(arrays: Sequence[Any], out: Any, numbers: Numbers) -> None:
        named = dict(zip(call.op.operand_names, (*arrays, out), strict=True), **numbers)
        for name, tensor in views.items():
            named[name] = call.library.view(named[name], tensor)
        vendor.run(call.problem, named)

    return _with_further_outputs(call, _writing_inputs(call, _launcher(call, like, write)), like)


def _with_further_outputs(call: Call, launcher: Launcher, like: Any) -> Launcher:
    """`launcher` gets them after the inputs."""
    library, names = call.library, call.op.further_outputs
    allocators = [library.allocator(like, call.given[name]) for name in names if name in call.given]
    omitted, after_write = (None,) * (len(names) - len(allocators)), library.after_write

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        further = []
        for allocate in allocators:
            further.append(allocate(arrays[0]))
        out = launcher((*arrays, *further, *omitted), out, numbers)
        if after_write:
            stream = library.stream_getter(call.device)([out])
            for array in further:
                after_write(array, stream)
        return out, *further, *omitted

    return launch if names else launcher


def _writing_inputs(call: Call, launcher: Launcher) -> Launcher:
    """For an operation that changes some of its inputs in place."""
    library, written = call.library, {n: call.op.inputs.index(n) for n in call.op.signature.written}

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        for name, at in written.items():
            _claim(call, arrays, arrays[at], name)
        out = launcher(arrays, out, numbers)
        if library.after_write:
            stream = library.stream_getter(call.device)([*arrays, out])
            for at in written.values():
                library.after_write(arrays[at], stream)
        return out

    return launch if written else launcher


def through_copies(call: Call, launcher: Launcher, like: Any) -> Launcher:
    """For host arrays that no kernel can use where they lie. `launcher` takes their copies."""
    library, given = call.library, call.given
    compact = {name: given[name].distinct().compact() for name in call.copied}
    call.device.require_room([tensor.size * tensor.itemsize for tensor in compact.values()])
    allocate = {name: library.permuted_allocator(like, compact[name]) for name in compact}
    written = [name for name in (*call.op.signature.written, "out") if name in compact]

    def copy_of(array: Any, name: str) -> Any:
        copy = allocate[name](array)
        copy[...] = array[tuple(map(slice, copy.shape))]
        return library.view(copy, given[name])

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        named = dict(zip(call.op.inputs, arrays, strict=True), out=out)
        for name in written:
            if not library.is_writable(named[name]):
                raise ValueError(f"{name} is read-only")
        used = {n: copy_of(named[n], n) if n in compact else named[n] for n in call.op.inputs}
        target = allocate["out"](out) if "out" in compact else out
        used["out"] = launcher(list(used.values()), target, numbers)
        for name in written:
            named[name][...] = used[name]
        return out if "out" in compact else used["out"]

    return launch


def _result_allocator(call: Call, like: Any) -> Callable[[Any], Any]:
    result = call.given["out"]
    dense = Tensor.dense(result.shape, result.dtype)
    if result.strides == dense.strides or not result.size:
        return call.library.allocator(like, dense)
    return call.library.permuted_allocator(like, result.compact())


def _launcher(call: Call, like: Any, write: _Writer) -> Launcher:
    allocate = _result_allocator(call, like)

    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        if out is None:
            out = allocate(arrays[0])
        else:
            _claim(call, arrays, out, "out")
        with in_call:
            write(arrays, out, numbers)
        return out

    return launch


def _claim(call: Call, arrays: Sequence[Any], written: Any, own_name: str) -> None:
    if not call.library.is_writable(written):
        raise ValueError(f"{own_name} is read-only")
    space, start = call.library.region(written)
    result = call.given[own_name]
    low, high = result.extent
    for name, array in zip(call.op.inputs, arrays, strict=True):
        if array is not None and name != own_name:
            other_space, other = call.library.region(array)
            tensor = call.given[name]
            may_be_out = name in call.op.signature.may_be_out
            if may_be_out and (space, start, result) == (other_space, other, tensor):
                continue
            other_low, other_high = tensor.extent
            near = start + low < other + other_high and other + other_low < start + high
            if near and space == other_space and overlap((start, result), (other, tensor)):
                raise ValueError(f"{own_name} overlaps {name} in memory")
    call.library.mark_changed(written)


def _names(call: Call, plan: Plan) -> list[str]:
    return [*call.op.operand_names, *(name for name, _ in plan.scratch)]


def _resident(call: Call, plan: Plan, like: Any) -> Launcher:
    """For arrays on the device. Scratch comes from their library, which knows its streams."""
    library = call.library
    run = call.device.load(plan, _names(call, plan))
    address, after_write = library.address, library.after_write
    current_stream = library.stream_getter(call.device)
    scratch = [library.allocator(like, Tensor.dense((n,), "uint8")) for _, n in plan.scratch]
    allocate_result = _result_allocator(call, like)

    # One function, not a writer inside `_launcher`: here the host's time is what counts.
    def launch(arrays: Sequence[Any], out: Any, numbers: Numbers = NO_NUMBERS) -> Any:
        if out is None:
            out = allocate_result(arrays[0])
        else:
            _claim(call, arrays, out, "out")
        buffers = [*arrays, out]
        for allocate in scratch:
            buffers.append(allocate(arrays[0]))
        stream = current_stream(buffers)
        addresses = []
        for array in buffers:  # before Python 3.12, a comprehension is one more call
            addresses.append(0 if array is None else address(array))
        run(addresses, stream, numbers)
        if after_write:
            after_write(out, stream)
        return out

    return launch


def _in_place(call: Call, plan: Plan) -> _Writer:
    """For host arrays on a device that shares their memory."""
    device, address = call.device, call.library.address
    run = device.load(plan, _names(call, plan))
    extents = [call.given[n].extent if n in call.given else None for n in call.op.operand_names]

    def write(arrays: Sequence[Any], out: Any, numbers: Numbers) -> None:
        graph = capture.graph
        scratch = [
            graph.scratch(name, nbytes) if graph else device.allocate_scratch(nbytes)
            for name, nbytes in plan.scratch
        ]
        addresses = [
            device.borrow(address(array), extent) if extent else 0
            for array, extent in zip((*arrays, out), extents, strict=True)
        ]
        addresses += [buffer.address for buffer in scratch]
        if graph:
            graph.add(run, addresses, numbers, (*arrays, out))
        try:
            run(addresses, device.stream, numbers)
        finally:  # the arrays must outlive the kernels, even after Ctrl-C
            device.synchronize()

    return write


def _staged(call: Call, plan: Plan) -> _Writer:
    """For host arrays on a device with memory of its own."""
    device, address, names = call.device, call.library.address, _names(call, plan)
    run = device.load(plan, names)
    sizes = {name: t.size * t.itemsize for name, t in call.tensors.items()} | dict(plan.scratch)

    def write(arrays: Sequence[Any], out: Any, numbers: Numbers) -> None:
        device.require_room(list(sizes.values()))
        buffers = {name: device.allocate(nbytes) for name, nbytes in sizes.items()}
        named = dict(zip(call.op.operand_names, (*arrays, out), strict=True))
        for name in call.op.inputs:
            if (array := named[name]) is not None:
                source = np.ascontiguousarray(view_at(address(array), call.given[name]))
                device.upload(buffers[name].address, source)
        run(
            [buffers[name].address if name in buffers else 0 for name in names],
            device.stream,
            numbers,
        )
        for name in ("out", *plan.written):
            target = view_at(address(named[name]), call.given[name])
            result = np.empty(target.shape, target.dtype)
            device.download(result, buffers[name].address)
            target[...] = result

    return write
