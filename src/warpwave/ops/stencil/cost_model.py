"""The cost model of the GPU kernels of `correlate` and `stencil`. Each family has its own fit."""

import math
from typing import NamedTuple

from warpwave.core import Target, ceil_div
from warpwave.core.cost import COMPUTE, Cost
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.core.target import REGISTERS_PER_SM
from warpwave.ops.stencil.window import Window

WARP = 32
# Of an H100's SM, as are its schedulers and limits.
_CYCLES_PER_US = 1755
_SCHEDULERS = 4
_MAX_THREADS, _MAX_BLOCKS = 2048, 32
# Two grids of this size together stay in its L2 cache from one pass to the next.
_CACHED_BYTES = 24 * 2**20
# DRAM is fastest when read in order. It loses this share for each doubling of a block's planes.
_DISORDER = 0.025


class Work(NamedTuple):
    """One pass over the grid."""

    blocks: int
    threads: int
    resident: int  # blocks per SM
    # Of one warp:
    fmas: float
    other_instructions: float
    l1_cycles: float  # for its loads and stores, global and shared
    round_trips: float  # to memory, one after the other
    # Of one block:
    cells_read: float
    planes: int  # or the rows of a 2-D grid: the distant parts of memory that it visits
    scattered_stores: float = 0  # cells stored in partial sectors
    tile: str = ""


def resident_blocks(threads: int, registers: int, shared_bytes: int, target: Target) -> int:
    by_registers = REGISTERS_PER_SM // (threads * registers)
    by_shared = target.shared_bytes // (shared_bytes + 1024)
    return max(min(by_registers, by_shared, _MAX_THREADS // threads, _MAX_BLOCKS), 1)


def passes_cost(family: str, work: Work, passes: int, problem: Window, target: Target) -> Cost:
    hardware, size = hardware_of(target), itemsize(problem.dtype)
    warps, per_sm = ceil_div(work.threads, WARP), ceil_div(work.blocks, target.compute_units)
    # A float64 FMA takes two issue slots.
    warp_us = (work.fmas * size / 4 + work.other_instructions) / _CYCLES_PER_US
    waiting_us = work.round_trips * hardware.load_latency_us
    nbytes = 2 * problem.cells * size
    uncached_share = 1 / max(passes, 1) if nbytes <= _CACHED_BYTES else 1
    dram_us = uncached_share * nbytes / (hardware.memory_bytes * target.compute_units)
    serial = {
        "start": hardware.pdl_launch_us if target.has_pdl else hardware.launch_us,
        # Nothing hides the first block's loads, nor the last block's arithmetic.
        "first_loads": waiting_us / 2,
        "last_block": warp_us,
        "dram_order": dram_us * _DISORDER * math.log2(max(work.planes, 1)),
    }
    limits = {
        "dram": dram_us,
        "l2": per_sm * (work.cells_read + work.scattered_stores) * size / hardware.l2_bytes,
        "l1": per_sm * warps * work.l1_cycles / _CYCLES_PER_US,
        COMPUTE: per_sm * warps * warp_us / _SCHEDULERS,
        "waves": max(per_sm / work.resident, 1) * (waiting_us + warp_us),
    }
    serial, limits = ({name: passes * us for name, us in one.items()} for one in (serial, limits))
    return Cost(f"window_{family}", serial, limits, work.tile)
