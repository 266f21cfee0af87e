"""The cost model of patch.cl."""

from warpwave.core import Cost, Target, ceil_div
from warpwave.core.dtypes import itemsize
from warpwave.core.hardware import hardware_of
from warpwave.ops.conv2d import costs, splitting
from warpwave.ops.conv2d.costs import CYCLES, WARP_INSTRUCTIONS
from warpwave.ops.conv2d.patch.tiling import THREADS, VECTOR_BYTES, WARPS, Work
from warpwave.ops.conv2d.problem import Conv2dProblem


def of(work: Work, problem: Conv2dProblem, target: Target) -> list[Cost]:
    launches = [_convolution(work, problem, target)]
    if work.split_k > 1:
        launches.append(splitting.reduction_cost(work.split_k, problem, target))
    return launches


def _convolution(work: Work, problem: Conv2dProblem, target: Target) -> Cost:
    memory, box, size = work.memory, work.memory.box, itemsize(problem.dtype)
    per_sm = ceil_div(work.blocks, target.compute_units)
    waves, latency = ceil_div(per_sm, work.resident), hardware_of(target).load_latency_us
    vectors = memory.vectors * (box.patch_pixels * memory.groups + memory.filters * problem.taps)
    is_planar, length = problem.layout != "nhwc", VECTOR_BYTES // size
    pieces = (
        length
        if is_planar
        else length // min(problem.group_channels & -problem.group_channels, length)
    )
    trips = 1 if work.is_async else ceil_div(vectors, 4 * THREADS)
    waits = work.chunks * trips if memory.stages == 1 else 1
    loads = per_sm * work.chunks * vectors / 32
    k_vectors = work.split_vectors * problem.taps
    if work.on_tensor_cores:
        steps = ceil_div(k_vectors, 2 * memory.slices)
        reads = work.warp_m / 16 + ceil_div(work.warp_n, 16)
        step = max(4.5 * reads, work.warp_m * work.warp_n / 100) / CYCLES
    else:
        steps = ceil_div(k_vectors, memory.slices)
        reads = work.warp_m / 8 + work.warp_n / 4
        step = (length * work.warp_m * work.warp_n / 32 + 3 * reads + 6) / WARP_INSTRUCTIONS
    stores = per_sm * box.pixels * memory.out_vectors / 32
    is_vector = not is_planar and memory.filters % 4 == 0
    compute = per_sm * WARPS * steps * step
    serial = {
        "start": costs.start_us(target),
        # The next launch's tables hide behind this one, but its blocks may land unevenly.
        "late_trigger": 0.5 * (not work.triggers_early and work.split_k == 1),
        "early_trigger": 0.2 * compute * work.triggers_early,
        "waves": 0.4 * waves,
        "tables": per_sm * (WARPS * 250 + box.patch_pixels * 2) / WARP_INSTRUCTIONS,
        "latency": waves * waits * latency,
        "chunks": 0.05 * waves * work.chunks,
        "vectors": loads * 22 / WARP_INSTRUCTIONS,
        "pieces": loads * (pieces - 1) * 4 / CYCLES,
        "stores": stores * (40 + 8 * memory.slices) / WARP_INSTRUCTIONS,
        "scattered_stores": stores * 8 * (not is_vector) / CYCLES,
        "step_latency": waves * steps * 0.02,
    }
    limits = {
        "compute": compute,
        "memory": costs.memory_us(costs.least_bytes(problem), target),
        "l2": costs.l2_us(work.blocks * work.chunks * vectors * VECTOR_BYTES, target),
    }
    model = "conv_patch_mma" if work.on_tensor_cores else "conv_patch"
    return Cost(model, serial, limits, f"{work.warp_m}x{work.warp_n}")
