"""One call's arguments, validated and described."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warpwave.arrays import Library, library_of
from warpwave.backends import Device, get_device
from warpwave.core import Options, Problem, Tensor, Tensors, Vendor
from warpwave.ops import AnyOp
from warpwave.runtime.overlap import overlaps_itself


@dataclass(frozen=True)
class Call:
    op: AnyOp
    library: Library
    device: Device
    problem: Problem
    tensors: Tensors  # as the kernels will see them
    given: dict[str, Tensor]  # as the caller holds them
    on_host: bool
    copied: frozenset[str]  # the host arrays of which `given` describes a copy

    @property
    def is_staged(self) -> bool:
        """Whether the arrays travel to the device and back."""
        return self.on_host and not self.device.shares_host_memory

    @property
    def vendor(self) -> Vendor[Any] | None:
        return None if self.is_staged else self.op.vendor(self.library.name)


def describe_call(
    op: AnyOp, arrays: Sequence[Any], options: Options, out: Any, device: object
) -> Call:
    pairs = (*zip(op.inputs, arrays, strict=True), ("out", out))
    named = {name: array for name, array in pairs if array is not None or name == op.inputs[0]}
    library = common_library(named)
    op.signature.require_inputs(arrays)
    given = {name: library.tensor(array, name) for name, array in named.items()}
    home = _common_device(library, named)
    chosen = home or get_device("cpu" if device is None else library.device_name(device))
    if home and device is not None and get_device(library.device_name(device)).name != home.name:
        raise ValueError(f"device={device!r}: the arrays are on {home}, and run where they live")
    copied = {name for name, array in named.items() if library.needs_copy(array)}
    for name, array in named.items() if home is None and chosen.shares_host_memory else ():
        # A few columns of a huge memory map span more than one buffer of the device may.
        packed, limit = given[name].packed(), chosen.borrowing_limit // array.itemsize
        if _span(packed) <= limit < _span(given[name]):
            given[name] = packed
            copied.add(name)
    tensors = dict(given)
    if home is None and not chosen.shares_host_memory:
        tensors = {name: Tensor.dense(t.shape, t.dtype) for name, t in given.items()}
    problem = op.describe(tensors, options)
    for name in op.signature.written:
        _require_distinct_elements(given[name], name)
    result, *others = op.signature.results(tensors, options)
    further = dict(zip(op.further_outputs, others, strict=False))
    if not library.has_strides:
        result = Tensor.dense(result.shape, result.dtype)
    if out is not None:
        _require_fitting_out(given["out"], result, op.signature.has_out_dtype)
    arranged = op.arrange({"out": result} | further | tensors, options)
    # On the host, the result's layout may follow an input's.
    if tensors != given and library.has_strides:
        result = op.signature.results(given, options)[0]
    given = {"out": result} | further | given
    return Call(op, library, chosen, problem, arranged, given, not home, frozenset(copied))


def _span(tensor: Tensor) -> int:
    """In elements."""
    axes = zip(tensor.shape, tensor.strides, strict=True)
    return tensor.size and 1 + sum((size - 1) * abs(stride) for size, stride in axes)


def common_library(named: dict[str, Any]) -> Library:
    libraries = {}
    for name, array in named.items():
        if (library := library_of(type(array))) is None:
            raise TypeError(
                f"{name} is of type {type(array).__name__}:"
                " expected a NumPy, PyTorch, CuPy, PyOpenCL or JAX array"
            )
        libraries[name] = library
    (first, library), *others = libraries.items()
    for name, other in others:
        if other is not library:
            raise TypeError(f"{name} is a {other.name} array but {first} is a {library.name} array")
    return library


def _common_device(library: Library, named: dict[str, Any]) -> Device | None:
    (first, home), *others = ((name, library.device(array)) for name, array in named.items())
    for name, other in others:
        if other is not home:
            where = (
                "in another OpenCL context" if str(other) == str(home) else f"on {other or 'cpu'}"
            )
            raise ValueError(f"{first} is on the device {home or 'cpu'} but {name} is {where}")
    return home


def _require_fitting_out(out: Tensor, result: Tensor, has_out_dtype: bool) -> None:
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}: expected {result.shape}")
    if out.dtype != result.dtype:
        remedy = ", or pass out_dtype" * has_out_dtype
        raise TypeError(f"out has dtype {out.dtype}: expected {result.dtype}{remedy}")
    _require_distinct_elements(out, "out")


def _require_distinct_elements(tensor: Tensor, name: str) -> None:
    if overlaps_itself(tensor):
        raise ValueError(f"{name} has strides {tensor.strides}, so that its elements overlap")
