"""A plan as one source file for a C or C++ program, headed by how to launch it."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from warpwave.compile.folded_grid import folded
from warpwave.compile.sources import source_text
from warpwave.core import (
    Argument,
    EarlyRead,
    Im2colMap,
    Launch,
    Number,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensor,
    TensorMap,
    Tensors,
)
from warpwave.core.dtypes import itemsize

_C_TYPES = {"i": "int32", "q": "int64", "Q": "uint64", "f": "float32", "d": "float64"}
_LINE_DIRECTIVE = re.compile(r"^#line .*\n", re.MULTILINE)


def exported_source(
    title: str, plan: Plan, tensors: Tensors, numbers: Mapping[str, Any], target: Target
) -> str:
    """`numbers` are examples for the arguments that each call gives anew."""
    launches = [part for launch in plan.launches for part in _on_grids(launch, target)]
    kernels = list(dict.fromkeys(launch.kernel for launch, _ in launches))
    lines = [title, "", "Buffers, each aligned to 16 bytes. Strides count elements."]
    lines += [f"  {name}: {_described(tensor)}" for name, tensor in tensors.items()]
    lines += [f"  {name}: scratch of {nbytes} bytes" for name, nbytes in plan.scratch]
    if len(kernels) > 1:
        lines += ["", "Each kernel needs a compilation of its own, with the option shown."]
    buffers = {name: tensor.misalignment for name, tensor in tensors.items()}
    buffers |= {name: 0 for name, _ in plan.scratch}
    for number, (launch, rows) in enumerate(launches, 1):
        option = f", compiled with -DKERNEL={kernels.index(launch.kernel) + 1}" * (len(kernels) > 1)
        lines += ["", f"Launch {number}: {launch.kernel.entry}{option}"]
        lines += _geometry(launch, rows, target)
        values = [
            text for one in launch.arguments for text in _values(one, buffers, numbers, target)
        ]
        lines += [f"  argument {at}: {text}" for at, text in enumerate(values)]
    bodies = [_LINE_DIRECTIVE.sub("", source_text(kernel)) for kernel in kernels]
    if len(bodies) > 1:
        bodies = [f"#if KERNEL == {at}\n{body}#endif\n" for at, body in enumerate(bodies, 1)]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n" + "\n".join(bodies)


def _on_grids(launch: Launch, target: Target) -> list[tuple[Launch, int]]:
    """Each with its blocks along x, and then those along y."""
    if target.api != "hip":
        return [(launch, 1)]
    kernel, grids = folded(launch)
    return [(replace(launch, kernel=kernel, blocks=x), y) for x, y, _ in grids]


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype}, shape {list(tensor.shape)}, strides {list(tensor.strides)}"


def _geometry(launch: Launch, rows: int, target: Target) -> Iterator[str]:
    if target.api == "opencl":
        yield f"  global size {launch.blocks * launch.threads}, local size {launch.threads}"
        return
    grid = f"dim3({launch.blocks}, {rows})" if rows > 1 else launch.blocks
    yield f"  {grid} blocks of {launch.threads} threads"
    if launch.shared_bytes:
        yield f"  {launch.shared_bytes} bytes of dynamic shared memory (past 48 KiB, opt in first)"
    if launch.cluster > 1:
        yield f"  clusters of {launch.cluster} blocks"


def _values(
    argument: Argument, buffers: Mapping[str, int], numbers: Mapping[str, Any], target: Target
) -> list[str]:
    """One line for each of the kernel's parameters that the argument fills."""
    match argument:
        case Pointer(name):
            start, place = buffers.get(name, 0), f"buffer {name}" if name in buffers else "null"
            if target.api == "opencl":
                return [place, f"int64 {start}"]
            return [place + f" plus {start} bytes" * bool(start)]
        case Number(name, dtype, count):
            examples = ", ".join(map(str, np.ravel(numbers[name])))
            return [f"{f'struct of {count} ' * (count > 1)}{dtype} {name}, such as {examples}"]
        case EarlyRead():
            return ["int32 0"]
        case Scalar():
            return [_scalar(argument)]
        case TensorMap():
            return [_tensor_map(argument)]


def _tensor_map(described: TensorMap) -> str:
    """The arguments of cuTensorMapEncode*, which start with the contiguous axis."""
    size = itemsize(described.dtype)
    parts = [
        f"CUtensorMap of buffer {described.name} as uint{8 * size}:"
        f" sizes {list(described.shape[::-1])}",
        f"byte strides {[size * stride for stride in described.strides[::-1]]}",
    ]
    if isinstance(described, Im2colMap):
        parts[0] = f"im2col {parts[0]}"
        parts += [
            f"corners {list(described.first[::-1])} and {list(described.last[::-1])}",
            f"{described.box[1]} channels of {described.box[0]} pixels",
            f"element strides {[1, *described.steps[::-1], 1]}",
        ]
    else:
        parts += [f"box {list(described.box[::-1])}"]
    swizzle = f"{described.swizzle}-byte" if described.swizzle else "no"
    return ", ".join([*parts, f"{swizzle} swizzle"])


def _scalar(scalar: Scalar) -> str:
    values, runs = iter(struct.unpack(scalar.format, scalar.packed)), []
    for count, code in re.findall(r"(\d*)(\D)", scalar.format):
        members = ", ".join(str(next(values)) for _ in range(int(count or 1)))
        runs.append(f"{_C_TYPES[code]} {members}")
    return f"struct of {'; '.join(runs)}" if isinstance(scalar.value, tuple) else runs[0]
