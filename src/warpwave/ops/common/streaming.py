"""What the memory-bound operations share."""

import importlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Argument,
    Kernel,
    Launch,
    Plan,
    Target,
    Tensor,
    Vendor,
    ceil_div,
)
from warpwave.core.dtypes import FLOAT_TYPES, numpy_dtype
from warpwave.core.hardware import hardware_of
from warpwave.core.variant import P

MAX_BLOCKS = 2**31 - 1
_SHARED_GRANULE = 128  # an SM hands out its shared memory in these
# The block sizes. A CPU runs a block on one core, where more than one thread only costs time.
THREAD_COUNTS = (1, 128, 256, 512)


class ArrayBaseline(Vendor[P]):
    """A routine of NumPy, CuPy or PyTorch."""

    def __init__(self, library: str, graphs: bool = True) -> None:
        self.library, self.graphs = library, graphs and library == "torch"

    @property
    def module(self) -> Any:
        return importlib.import_module(self.library)

    def label(self, target: Target) -> str:
        return {"numpy": "NumPy", "cupy": "CuPy", "torch": "PyTorch"}[self.library]


def block_size(wanted: int, target: Target) -> int:
    """For a kernel whose threads are no parameter of its variant."""
    return 1 if target.is_cpu else min(wanted, target.max_threads)


def fits_threads(threads: int, target: Target) -> bool:
    return threads <= target.max_threads and (threads > 1 or target.is_cpu)


def passes_us(passes: float, nbytes: int, threads: int, target: Target) -> float:
    """The estimated microseconds for `passes` passes over `nbytes` bytes."""
    handicap = 1 + abs(math.log2(threads / 256)) / 100
    if target.is_cpu:
        handicap = 1 if threads == 1 else 10 * handicap
    hardware = hardware_of(target)
    one_pass = hardware.launch_us + nbytes / (hardware.memory_bytes * target.compute_units)
    return handicap * passes * one_pass


def launched(
    kernel: Kernel, blocks: int, threads: int, target: Target, *arguments: Argument, shared: int = 0
) -> Plan:
    """A plan of one launch, with PDL where the target has it. The kernel must call `pdl_wait`."""
    launch = Launch(kernel, blocks, threads, arguments, shared)
    return Plan((replace(launch, pdl=target.has_pdl),) if blocks else ())


def spreading_bytes(blocks: int, resident: int, target: Target) -> int:
    """The shared memory that keeps an SM from taking more than its share of the blocks.

    Under PDL, blocks go to the SMs that the kernel before has left. If `resident` of them fit on
    each, those SMs fill up while others stay idle, which can double the time.
    """
    per_sm = ceil_div(blocks, target.compute_units)
    if not target.has_pdl or not 0 < per_sm < resident:
        return 0
    return target.shared_room(per_sm + 1) + _SHARED_GRANULE


def random_values(tensor: Tensor, scale: float = 1) -> NDArray[Any]:
    """Floats from -scale to scale, or integers from all of their range."""
    generator, dtype = np.random.default_rng(0), numpy_dtype(tensor.dtype)
    if tensor.dtype == "bool":
        return generator.integers(2, size=tensor.shape, dtype=np.bool_)
    if tensor.dtype in FLOAT_TYPES:
        values = generator.random(tensor.shape, np.float64 if dtype.itemsize == 8 else np.float32)
        values -= 0.5
        values *= 2 * scale
        return values.astype(dtype, copy=False)
    words = generator.bit_generator.random_raw(tensor.size * dtype.itemsize // 8 + 2)
    return words.view(np.uint8)[: tensor.size * dtype.itemsize].view(dtype).reshape(tensor.shape)
