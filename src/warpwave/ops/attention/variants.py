"""The kernel families of decode attention. No size but the head's selects a compiled kernel."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from warpwave.core import (
    NULL,
    Arguments,
    EarlyRead,
    Int32,
    Kernel,
    Launch,
    Number,
    Plan,
    Pointer,
    Scalar,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
    choice,
    round_up,
)
from warpwave.core.hardware import further_launch_us, hardware_of
from warpwave.ops.attention.problem import AttentionProblem
from warpwave.ops.common.streaming import MAX_BLOCKS, fits_threads, launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.sm90.cost_model import clusters_at_once
from warpwave.ops.gemm.sm90.family import MAX_CLUSTER

_FOLDER = Path(__file__).parent
_SPLITS = (*range(1, 9), 12, 16, 24, 32, 48, 64)
# As in tiled.cl and mma.cu.
_TILED_TILE, _MMA_TILE, _MMA_WARPS = 64, 16, 8
# Its loads of single elements reached under a third of an H100's bandwidth.
_TILED_HANDICAP = 3.2
_ROPE_INPUTS = ("rotary", "query_norm", "key_norm")


@dataclass(frozen=True)
class _Operands:
    """A call's tensors as attention.h has them."""

    problem: AttentionProblem
    tensors: Tensors
    splits: int
    query: str  # the name of that tensor

    @classmethod
    def of(cls, problem: AttentionProblem, tensors: Tensors, splits: int) -> Self:
        return cls(problem, tensors, splits, "qkv" if problem.appends else "query")

    def kernel(self, file: str, **macros: int) -> Kernel:
        problem = self.problem
        return Kernel.of(
            _FOLDER / file,
            f"attention_{Path(file).stem}",
            INPUT=problem.dtype,
            HEAD_SIZE=problem.head_size,
            LENGTH=problem.length_dtype,
            START=problem.start_dtype or problem.length_dtype,
            HAS_STARTS=bool(problem.start_dtype),
            QK_NORM="query_norm" in self.tensors,
            **macros,
        )

    @property
    def layout(self) -> Scalar:
        def strides(name: str, *axes: str) -> dict[str, int]:
            given = self.tensors[name].strides if name in self.tensors else ()
            unused = dict.fromkeys(("sequence", "head", "position", "element"), 0)
            return unused | dict(zip(axes, given, strict=False))

        def stride(name: str) -> int:
            return strides(name, "element")["element"]

        cache, token = ("sequence", "head", "position", "element"), ("sequence", "head", "element")
        return packed_struct(
            _FOLDER / "attention.h",
            "Layout",
            query=strides(self.query, *token),
            keys=strides("keys", *cache),
            values=strides("values", *cache),
            rotary=strides("rotary", "sequence", "element"),
            out=strides("out", *token),
            length_stride=stride("lengths"),
            start_stride=stride("starts"),
            query_norm_stride=stride("query_norm"),
            key_norm_stride=stride("key_norm"),
            kv_heads=self.problem.kv_heads,
            group=self.problem.group,
            positions=self.problem.positions,
            splits=self.splits,
        )

    def arguments(self, partials: Pointer = NULL, out: str = "out") -> Arguments:
        """For ATTENTION_PARAMETERS."""
        inputs = map(Pointer, (self.query, "keys", "values", "lengths", "starts"))
        return *inputs, partials, Pointer(out), self.layout, Number("scale", "float32")

    @property
    def rope_arguments(self) -> Arguments:
        if not self.problem.appends:
            return NULL, NULL, NULL, Scalar("f", 0)
        return *map(Pointer, _ROPE_INPUTS), Number("eps", "float32")

    def merging(self, target: Target) -> Plan:
        """With the scratch memory that the splits write to."""
        problem, threads = self.problem, 1 if target.is_cpu else 128
        blocks, kernel = problem.sequences * problem.heads, self.kernel("merge.cl", THREADS=threads)
        scratch = Plan.of_scratch("partials", blocks * self.splits * _partial_bytes(problem))
        arguments = Pointer("partials"), Pointer("out"), self.layout
        return scratch + launched(kernel, blocks, threads, target, *arguments)


def _partial_bytes(problem: AttentionProblem) -> int:
    return 4 * (problem.head_size + 4)


def _useful_splits(problem: AttentionProblem, positions: int) -> Iterable[int]:
    """Those of which each has some of the positions, if a block takes so many at once."""
    return (splits for splits in _SPLITS if (splits - 1) * positions < max(problem.positions, 1))


@dataclass(frozen=True)
class Tiled(Variant[AttentionProblem]):
    """The portable kernel. `splits` blocks share the positions of one query head."""

    family: ClassVar[str] = "tiled"

    threads: int = choice(1, 64)
    splits: int = choice(*_SPLITS)

    @classmethod
    def candidates(cls, problem: AttentionProblem, target: Target) -> Iterable[Self]:
        threads = 1 if target.is_cpu else 64
        return (cls(threads, splits) for splits in _useful_splits(problem, _TILED_TILE))

    def fits(self, problem: AttentionProblem, target: Target) -> bool:
        blocks = problem.sequences * problem.heads * self.splits
        return fits_threads(self.threads, target) and blocks <= MAX_BLOCKS

    def estimate(self, problem: AttentionProblem, target: Target) -> float:
        hardware, blocks = hardware_of(target), problem.sequences * problem.heads * self.splits
        waves = ceil_div(blocks, target.compute_units * (1 if target.is_cpu else 16))
        tiles = ceil_div(problem.positions, _TILED_TILE * self.splits)
        # A tile's loads wait for each other, and each query head loads its own.
        serial = waves * (tiles + 0.5) * problem.head_size / 16
        loading = problem.group * problem.cache_bytes / hardware.memory_bytes / target.compute_units
        loading *= 1 if target.is_cpu else _TILED_HANDICAP
        further = (problem.appends + (self.splits > 1)) * further_launch_us(target)
        return hardware.launch_us + further + max(serial, loading) + 0.01 * self.splits

    def plan(self, problem: AttentionProblem, tensors: Tensors, target: Target) -> Plan:
        operands, plan = _Operands.of(problem, tensors, self.splits), Plan(())
        if problem.appends:
            rotated = Tensor.dense(tensors["out"].shape, problem.dtype)
            plan = Plan.of_scratch("rotated", rotated.size * rotated.itemsize) + launched(
                operands.kernel("append.cl", THREADS=self.threads),
                *(math.prod(tensors["qkv"].shape[:2]), self.threads, target),
                *(*operands.arguments(out="rotated"), *operands.rope_arguments),
            )
            operands = replace(operands, tensors={**tensors, "rotated": rotated}, query="rotated")
        plan += launched(
            operands.kernel("tiled.cl", THREADS=self.threads, ALIGNED=problem.aligned),
            *(problem.sequences * problem.heads * self.splits, self.threads, target),
            *operands.arguments(Pointer("partials") if self.splits > 1 else NULL),
        )
        return plan + operands.merging(target) if self.splits > 1 else plan


@dataclass(frozen=True)
class Mma(Variant[AttentionProblem]):
    """`splits` blocks share the positions of one head of the caches."""

    family: ClassVar[str] = "mma"

    splits: int = choice(*_SPLITS)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.capability >= 80

    @classmethod
    def serves(cls, problem: AttentionProblem) -> bool:
        return problem.dtype != "float32" and problem.aligned and problem.head_size <= 256

    @classmethod
    def candidates(cls, problem: AttentionProblem, target: Target) -> Iterable[Self]:
        return map(cls, _useful_splits(problem, _MMA_TILE * _MMA_WARPS // 2))

    def fits(self, problem: AttentionProblem, target: Target) -> bool:
        queries = 2 * _MMA_WARPS * (round_up(problem.head_size, 64) + 32)
        has_room = queries + self._shared_bytes(problem, target) <= target.shared_bytes
        return has_room and self._items(problem) * self.splits <= MAX_BLOCKS

    def estimate(self, problem: AttentionProblem, target: Target) -> float:
        hardware, cluster = hardware_of(target), self._cluster(target)
        blocks, resident = self._items(problem) * self.splits, 2 if problem.head_size <= 64 else 1
        waves = ceil_div(blocks, clusters_at_once(cluster, resident, target) * cluster)
        per_sm = ceil_div(blocks, target.compute_units)
        rounds = ceil_div(problem.positions, _MMA_TILE * _MMA_WARPS * self.splits)
        limits = (
            problem.cache_bytes / (hardware.memory_bytes * target.compute_units),
            waves * rounds * hardware.load_latency_us,
            per_sm * 4 * problem.head_size * problem.positions / self.splits / hardware.most_bytes,
        )
        merging = 0 if self.splits == 1 else 0.4 if cluster > 1 else 1.5
        merging += 0.01 * max(self.splits, MAX_CLUSTER)  # a cluster's ranks merge side by side
        serial = hardware.pdl_launch_us + merging + 0.8 * waves
        return serial + max(limits) + 0.1 * sum(limits)

    def plan(self, problem: AttentionProblem, tensors: Tensors, target: Target) -> Plan:
        operands, cluster = _Operands.of(problem, tensors, self.splits), self._cluster(target)
        early = ("keys", "values", "lengths", "starts")
        arguments = (
            *operands.arguments(Pointer("partials") if self.splits > cluster else NULL),
            *(*operands.rope_arguments, Int32(cluster > 1)),
            *(EarlyRead(name) if name in tensors else Int32(1) for name in early),
        )
        launch = Launch(
            operands.kernel("mma.cu", APPENDS=problem.appends),
            *(self._items(problem) * self.splits, 32 * _MMA_WARPS, arguments),
            *(self._shared_bytes(problem, target), cluster),
            pdl=target.has_pdl,
            needs_l1=True,
        )
        plan = Plan((launch,))
        return plan + operands.merging(target) if self.splits > cluster else plan

    def _items(self, problem: AttentionProblem) -> int:
        return problem.sequences * problem.kv_heads * ceil_div(problem.group, _MMA_WARPS)

    def _cluster(self, target: Target) -> int:
        return self.splits if target.capability >= 90 and self.splits <= MAX_CLUSTER else 1

    def _shared_bytes(self, problem: AttentionProblem, target: Target) -> int:
        heads, cluster = min(problem.group, _MMA_WARPS), self._cluster(target)
        received = round_up(heads, cluster) * (cluster > 1)
        return (heads * (_MMA_WARPS + problem.appends) + received) * _partial_bytes(problem)
