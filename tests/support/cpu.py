"""CPUs of other vector widths, and memory whose edges are watched."""

import copy
import ctypes
import dataclasses
import mmap

import numpy as np

from warpwave.core import Target


def cpu_target(lanes, units=2):
    return Target("opencl", f"cpu-{lanes}", compute_units=units, vector_floats=lanes)


def with_lanes(cpu, lanes):
    """The same device, which compiles for vectors of that many floats."""
    cpu.synchronize()  # creates the context, which the copy must share along with the kernels
    device = copy.copy(cpu)
    device.target = dataclasses.replace(cpu.target, vector_floats=lanes)
    return device


def between_forbidden_pages(values, at_end):
    """A copy that touches a page on which any read ends the process."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    placed = np.ndarray(values.shape, values.dtype, memory, page + at_end * (room - values.nbytes))
    placed[...] = values
    return placed
