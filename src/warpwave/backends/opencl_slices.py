"""A slice of a PyOpenCL array as the argument of a user's kernel, which takes only buffers."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyopencl as cl

from warpwave.backends.user_kernel import Parameter


@contextlib.contextmanager
def as_buffers(
    values: Sequence[Any], parameters: Sequence[Parameter], queue: Any
) -> Iterator[list[Any]]:
    """A sub-buffer must start at an aligned offset. Any other slice is copied there and back."""
    arrays = {at: value for at, value in enumerate(values) if value and parameters[at].is_pointer}
    written = {value for at, value in arrays.items() if parameters[at].may_be_written}
    alignment = queue.device.mem_base_addr_align // 8
    buffers, copied = {}, []
    for at, array in arrays.items():
        if array in buffers:
            continue
        whole, start = _in_whole_buffer(array)
        if start % alignment:
            _require_apart(at, arrays, written, alignment)
            buffers[array] = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, array.nbytes)
            copied.append(array)
        else:
            rest = array.buffer.size - array.offset
            buffers[array] = whole.get_sub_region(start, rest) if array.offset else array.buffer
    for array in copied:
        _copy(queue, buffers[array], array.buffer, array.nbytes, src_offset=array.offset)
    yield [
        buffers.get(value) if parameter.is_pointer else value
        for value, parameter in zip(values, parameters, strict=True)
    ]
    for array in written.intersection(copied):
        _copy(queue, array.buffer, buffers[array], array.nbytes, dst_offset=array.offset)


def _in_whole_buffer(array: Any) -> tuple[Any, int]:
    """The user's buffer may be a sub-buffer already, and those cannot be divided again."""
    if isinstance(array.buffer, cl.Buffer) and (whole := array.buffer.associated_memobject):
        return whole, array.buffer.offset + array.offset
    return array.buffer, array.offset


def _require_apart(at: int, arrays: dict[int, Any], written: set[Any], alignment: int) -> None:
    array = arrays[at]
    whole, start = _in_whole_buffer(array)
    for other_at, other in arrays.items():
        other_whole, other_start = _in_whole_buffer(other)
        overlaps = whole == other_whole and -other.nbytes < other_start - start < array.nbytes
        if overlaps and other != array and written & {array, other}:
            raise ValueError(
                f"argument {at} starts {start} bytes into its buffer, which is no multiple of"
                f" {alignment}, so OpenCL needs a copy of it. But it overlaps argument {other_at},"
                " and the kernel may write one of the two"
            )


def _copy(queue: Any, target: Any, source: Any, nbytes: int, **offset: int) -> None:
    # A user's queue may be out of order.
    cl.enqueue_barrier(queue)
    cl.enqueue_copy(queue, target, source, byte_count=nbytes, **offset)
    cl.enqueue_barrier(queue)
