"""The kernels of a user's OpenCL file."""

import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyopencl as cl

from warpwave.backends.opencl_loader import new_kernel
from warpwave.backends.user_kernel import Geometry, Parameter, UserKernel, read_source
from warpwave.errors import DeviceError
from warpwave.toolchains.opencl import build_user_program

_SPACES = cl.kernel_arg_address_qualifier
_lock = threading.Lock()  # arguments are state of the kernel object


def kernels_of_file(
    path: Path, options: Sequence[str], context: Any, handle: Any
) -> list[UserKernel]:
    program = build_user_program(read_source(path), path, options, context, handle)
    names = filter(None, program.get_info(cl.program_info.KERNEL_NAMES).split(";"))
    return [_user_kernel(new_kernel(program, name), handle) for name in names]


def _user_kernel(kernel: Any, handle: Any) -> UserKernel:
    spaces = [
        kernel.get_arg_info(at, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        for at in range(kernel.num_args)
    ]
    parameters = [
        Parameter(None, space != _SPACES.PRIVATE) for space in spaces if space != _SPACES.LOCAL
    ]
    limits = (cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
    threads, static = (kernel.get_work_group_info(limit, handle) for limit in limits)
    launch = functools.partial(_launch, kernel, spaces)
    return UserKernel(kernel.function_name, parameters, threads, static, launch)


def _launch(
    kernel: Any, spaces: list[int], geometry: Geometry, values: Sequence[Any], queue: Any
) -> None:
    name, (grid, block, shared), given = kernel.function_name, geometry, enumerate(values)
    if _SPACES.LOCAL in spaces and not shared:
        raise ValueError(f"shared=0: {name} has a __local parameter, which needs a size")
    with _lock:
        try:
            held = []
            for at, space in enumerate(spaces):
                number, value = (
                    (at, cl.LocalMemory(shared)) if space == _SPACES.LOCAL else next(given)
                )
                held.append(value if space in (_SPACES.LOCAL, _SPACES.PRIVATE) else _buffer(value))
                kernel.set_arg(at, held[-1])
        except cl.Error as error:
            wanted = kernel.get_arg_info(at, cl.kernel_arg_info.TYPE_NAME)
            raise TypeError(f"argument {number} of {name} is no {wanted}: {error}") from None
        try:
            threads = tuple(blocks * size for blocks, size in zip(grid, block, strict=True))
            cl.enqueue_nd_range_kernel(queue, kernel, threads, block)
        except cl.Error as error:
            raise DeviceError(f"{name} did not start: {error}") from None


def _buffer(address: Any) -> Any:
    if not address or not address.offset:
        return address.buffer if address else None
    return address.buffer.get_sub_region(address.offset, address.buffer.size - address.offset)
