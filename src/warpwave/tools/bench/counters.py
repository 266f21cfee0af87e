"""The few figures that matter among Nsight Compute's thousands, and which limit binds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

SHARED_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
BANK_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_OCCUPANCY_LIMIT = re.compile(r"launch__occupancy_limit_(\w+)")
_PIPE = re.compile(r"sm__pipe_(fma|alu|fp64|tensor)_cycles_active\.avg\.pct_of_peak_sustained_\w+")
_PIPE_NAMES = {"fma": "FMA units", "alu": "integer units", "fp64": "float64 units"}
_TOP_STALLS = 3
# Below this share of every peak, Nsight Compute's own advice also blames latency.
_BUSY_PERCENT = 60
STALL_MEANINGS = {
    "barrier": "waiting for the block's other warps",
    "branch_resolving": "waiting for a branch's target",
    "dispatch_stall": "the dispatcher held an instruction back",
    "drain": "finishing stores after the exit",
    "gmma": "waiting for wgmma",
    "imc_miss": "a miss in the constant cache",
    "lg_throttle": "the queue of global accesses is full",
    "long_scoreboard": "waiting for global memory, or at an mbarrier",
    "math_pipe_throttle": "an arithmetic unit is busy",
    "membar": "waiting at a fence",
    "mio_throttle": "the queue of shared accesses is full",
    "no_instruction": "fetching instructions",
    "not_selected": "ready, but another warp went first",
    "short_scoreboard": "waiting for shared memory or a special function",
    "sleeping": "asleep",
    "tex_throttle": "the texture queue is full",
    "wait": "an instruction's fixed latency",
}


@dataclass(frozen=True)
class LaunchFigures:
    """None where this GPU has no such counter. A percentage is of the hardware's peak."""

    kernel: str
    blocks: int | None
    threads: int | None
    registers: int | None
    shared_bytes: int | None
    us: float | None
    dram_gb_per_s: float | None
    memory_percent: float | None  # the busiest part of the memory system
    memory_parts: dict[str, float]
    compute_percent: float | None  # the busiest part of the SMs
    tensor_percent: float | None
    occupancy_percent: float | None
    allowed_occupancy_percent: float | None
    occupancy_limit: str | None
    bank_conflicts: int | None
    shared_wavefronts: int | None  # including those that bank conflicts cause
    stalls: dict[str, float]  # the commonest, in percent of the warps' cycles
    bound: str | None  # "memory", "compute" or "latency"
    bound_detail: str


class _Metrics:
    def __init__(self, row: Mapping[str, str]) -> None:
        self._numbers = {
            name: float(text.replace(",", ""))
            for name, text in row.items()
            if re.fullmatch(r"[0-9][0-9,]*(\.[0-9]+)?", text or "")
        }

    def real(self, name: str, scale: float = 1) -> float | None:
        return self._numbers[name] * scale if name in self._numbers else None

    def whole(self, name: str) -> int | None:
        return round(self._numbers[name]) if name in self._numbers else None

    def family(self, pattern: re.Pattern[str]) -> dict[str, float]:
        matches = ((pattern.fullmatch(name), value) for name, value in self._numbers.items())
        return {match[1]: value for match, value in matches if match}


def figures_of(row: Mapping[str, str]) -> LaunchFigures:
    metrics = _Metrics(row)
    memory = metrics.real("gpu__compute_memory_throughput" + _OF_PEAK)
    compute = metrics.real("sm__throughput" + _OF_PEAK)
    parts, limits = _memory_parts(metrics), metrics.family(_OCCUPANCY_LIMIT)
    fewest = [name for name, blocks in limits.items() if blocks == min(limits.values())]
    bound, detail = _bound(metrics, memory, compute, parts)
    return LaunchFigures(
        kernel=row["Kernel Name"],
        blocks=metrics.whole("launch__grid_size"),
        threads=metrics.whole("launch__block_size"),
        registers=metrics.whole("launch__registers_per_thread"),
        shared_bytes=metrics.whole("launch__shared_mem_per_block"),
        us=metrics.real("gpu__time_duration.sum", 1e-3),
        dram_gb_per_s=metrics.real("dram__bytes.sum.per_second", 1e-9),
        memory_percent=memory,
        memory_parts=parts,
        compute_percent=compute,
        tensor_percent=metrics.real("sm__pipe_tensor_cycles_active" + _OF_PEAK),
        occupancy_percent=metrics.real("sm__warps_active.avg.pct_of_peak_sustained_active"),
        allowed_occupancy_percent=metrics.real("sm__maximum_warps_per_active_cycle_pct"),
        occupancy_limit=" and ".join(fewest).replace("shared_mem", "shared memory") or None,
        bank_conflicts=metrics.whole(BANK_CONFLICTS),
        shared_wavefronts=metrics.whole(SHARED_WAVEFRONTS),
        stalls=_stalls(metrics.family(_STALL)),
        bound=bound,
        bound_detail=detail,
    )


def _memory_parts(metrics: _Metrics) -> dict[str, float]:
    # The first level's share counts only the cycles in which its SM had work.
    active, elapsed = map(metrics.real, ("sm__cycles_active.avg", "gpc__cycles_elapsed.max"))
    at_work = active / elapsed if active and elapsed else 1
    parts = {
        "DRAM": metrics.real("gpu__dram_throughput" + _OF_PEAK),
        "L2": metrics.real("lts__throughput" + _OF_PEAK),
        "L1 and shared": metrics.real(
            "l1tex__throughput.avg.pct_of_peak_sustained_active", at_work
        ),
    }
    return {name: percent for name, percent in parts.items() if percent is not None}


def _stalls(warps: dict[str, float]) -> dict[str, float]:
    total = sum(warps.values())
    stalled = [name for name, count in warps.items() if count and name != "selected"]
    ranked = sorted(stalled, key=warps.__getitem__, reverse=True)
    return {name: 100 * warps[name] / total for name in ranked[:_TOP_STALLS]}


def _bound(
    metrics: _Metrics, memory: float | None, compute: float | None, parts: dict[str, float]
) -> tuple[str | None, str]:
    if memory is None or compute is None:
        return None, "the report lacks the throughputs"
    if max(memory, compute) < _BUSY_PERCENT:
        blocks = metrics.whole("launch__grid_size")
        sms = metrics.whole("device__attribute_multiprocessor_count")
        idle = f"no unit reaches {_BUSY_PERCENT}% of its peak"
        if blocks and sms and blocks < sms:
            idle += f", and the grid fills only {blocks} of {sms} SMs"
        return "latency", idle
    if memory >= compute:
        busiest = max(parts, key=parts.__getitem__, default="the memory system")
        return "memory", f"{busiest} at {memory:.0f}% of the peak"
    pipes = metrics.family(_PIPE)
    if not pipes or max(pipes.values()) < _BUSY_PERCENT:
        return "compute", f"issuing instructions at {compute:.0f}% of the peak"
    busiest = _PIPE_NAMES.get(max(pipes, key=pipes.__getitem__), "tensor cores")
    return "compute", f"the {busiest} at {compute:.0f}% of the peak"
