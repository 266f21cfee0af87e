"""The variants of `moe`: a sort, two grouped GEMMs, and the weighted sum."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from warpwave.core import (
    NULL,
    Arguments,
    Cost,
    Kernel,
    Plan,
    Pointer,
    Target,
    Tensor,
    Tensors,
    Variant,
    ceil_div,
)
from warpwave.core.dtypes import accumulator_dtype
from warpwave.core.hardware import hardware_of
from warpwave.core.variant import ranked
from warpwave.ops.common.axes import Access, Operand, access
from warpwave.ops.common.repack import repack, with_one_stride
from warpwave.ops.common.streaming import block_size, launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.grouped import scheduling
from warpwave.ops.gemm.grouped.families import GROUPED_FAMILIES
from warpwave.ops.gemm.grouped.family import GroupedFamily, grouping_of
from warpwave.ops.gemm.grouped.problems import EXPERT_OUTPUTS, HIDDEN, MoeProblem
from warpwave.ops.gemm.grouped.scheduling import PLACES, SOURCES, Schedule
from warpwave.ops.gemm.layouts import Matrix, as_matrix
from warpwave.ops.gemm.problem import Gemm

_COMBINE = Path(__file__).with_name("combine.cl")
_THREADS, _VECTOR = 128, 8


@dataclass(frozen=True)
class MoeLayer(Variant[MoeProblem]):
    """The two GEMMs share their row tiles. Its name is theirs, joined by a plus."""

    gate_up: GroupedFamily
    down: GroupedFamily

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.gate_up.family

    @property
    def name(self) -> str:
        return f"{self.gate_up.name}+{self.down.name}"

    @classmethod
    def space(cls) -> dict[str, tuple[int, ...]]:
        return {"gate_up": (), "down": ()}

    @classmethod
    def parse(cls, name: str) -> Self | None:
        parts = [
            next(filter(None, (family.parse(part) for family in GROUPED_FAMILIES)), None)
            for part in name.split("+", 2)
        ]
        return cls(parts[0], parts[1]) if len(parts) == 2 and parts[0] and parts[1] else None

    @classmethod
    def candidates(cls, problem: MoeProblem, target: Target) -> Iterable[Self]:
        """For each height of row tiles, either GEMM's best beside each variant of the other."""
        firsts, seconds = (_by_row_tiles(gemm, target) for gemm in problem.gemms)
        for key, own in firsts.items():
            alike = (others for other, others in seconds.items() if other[1] == key[1])
            if others := seconds.get(key) or next(alike, None):
                yield from (cls(first, others[0]) for first in own)
                yield from (cls(own[0], second) for second in others[1:])

    def fits(self, problem: MoeProblem, target: Target) -> bool:
        return self.gate_up.heights == self.down.heights and all(
            part.runs_on(target) and part.serves(gemm) and part.fits(gemm, target)
            for part, gemm in zip((self.gate_up, self.down), problem.gemms, strict=True)
        )

    def neighbours(self) -> Iterable[Self]:
        firsts, seconds = list(self.gate_up.neighbours()), list(self.down.neighbours())
        yield from (replace(self, gate_up=first) for first in firsts)
        yield from (replace(self, down=second) for second in seconds)
        for first, second in itertools.product(firsts, seconds):
            if first.heights == second.heights != self.down.heights:
                yield replace(self, gate_up=first, down=second)

    def costs(self, problem: MoeProblem, target: Target) -> Sequence[Cost]:
        (first, second), hardware = problem.gemms, hardware_of(target)
        terms = second.a.nbytes(second.M * second.N) / hardware.memory_bytes / target.compute_units
        small = [hardware.pdl_launch_us + terms, *[hardware.launch_us] * self._sorts(problem)]
        gemms = (*self.gate_up.costs(first, target), *self.down.costs(second, target))
        return (*gemms, *map(Cost.unfitted, small))

    def plan(self, problem: MoeProblem, tensors: Tensors, target: Target) -> Plan:
        return self.plan_in(problem.dtype, problem, tensors, target)

    def plan_in(self, dtype: str, problem: MoeProblem, tensors: Tensors, target: Target) -> Plan:
        """With intermediate results of that type."""
        (first, second), rows = problem.gemms, problem.tokens * problem.top_k
        plan, ids = scheduling.contiguous(Operand("expert_ids", tensors["expert_ids"]), target)
        hidden = Operand(HIDDEN, Tensor.dense((rows, problem.intermediate), dtype))
        terms = Operand(EXPERT_OUTPUTS, Tensor.dense((rows, problem.hidden), dtype))
        schedule = Schedule(rows, ids.pointer, id_words=ids.tensor.itemsize // 4)
        if rows and self._sorts(problem):
            plan += scheduling.by_sorting(ids, grouping_of(first), self.down.heights, target)
            schedule = Schedule(self.down.most_row_tiles(second), sources=SOURCES)
        if hidden.tensor.size:
            views = _views(first, tensors["x"], tensors)
            plan += hidden.as_scratch
            plan += self.gate_up.scheduled_plan(first, views, hidden, schedule, target)
        else:
            second = replace(second, a=replace(second.a, name="x"))  # of which nothing is read
        if rows:
            views = _views(second, hidden.tensor, tensors)
            settled = replace(schedule, sources=NULL, is_settled=bool(hidden.tensor.size))
            plan += terms.as_scratch
            plan += self.down.scheduled_plan(second, views, terms, settled, target)
        return plan + _combine(problem, terms, schedule, tensors, target)

    def _sorts(self, problem: MoeProblem) -> bool:
        """One token's ids serve as they are, since they name different experts."""
        return problem.tokens > 1 or not (self.gate_up.takes_ids and self.down.takes_ids)


def _by_row_tiles(gemm: Gemm, target: Target) -> dict[tuple[str, object], list[GroupedFamily]]:
    """By family and heights."""
    found: dict[tuple[str, object], list[GroupedFamily]] = {}
    for variant in ranked(GROUPED_FAMILIES, gemm, target):
        found.setdefault((variant.family, variant.heights), []).append(variant)
    return found


def _views(gemm: Gemm, a: Tensor, tensors: Tensors) -> Tensors:
    bias = {"bias": tensors[gemm.epilogue.bias]} if gemm.epilogue.bias else {}
    return {**tensors, "a": a, "b": tensors[gemm.b.name], **bias}


def _combine(
    problem: MoeProblem, terms: Operand, schedule: Schedule, tensors: Tensors, target: Target
) -> Plan:
    before = after = Plan(())
    given = {}
    for name in filter(tensors.__contains__, ("expert_weights", "residual")):
        copying, given[name] = with_one_stride(Operand(name, tensors[name]), target)
        before += copying
    given["out"] = result = Operand("out", tensors["out"])
    if as_matrix(result.tensor) is None:
        given["out"] = dense = result.dense("packed_out")
        before, after = before + dense.as_scratch, repack(dense, result, target)
    weights, out = Matrix.of(*given["expert_weights"]), Matrix.of(*given["out"])
    residual = Matrix.of(*given.get("residual", given["out"]))
    vector, threads = 1 if problem.hidden % _VECTOR else _VECTOR, block_size(_THREADS, target)
    accesses = (
        access(given[name].tensor, vector, matrix.col_stride, [matrix.row_stride])
        for name, matrix in (("out", out), ("residual", residual))
        if name in given
    )
    kernel = Kernel.of(
        _COMBINE,
        "combine_experts",
        THREADS=threads,
        VEC_SIZE=vector,
        ACCESS=min(accesses, default=Access.ALIGNED),
        SORTED=not schedule.id_words,
        HAS_RESIDUAL=problem.residual,
        REAL=accumulator_dtype(out.dtype),
        INPUT=terms.tensor.dtype,
        WEIGHT=weights.dtype,
        RESIDUAL=residual.dtype,
        OUTPUT=out.dtype,
    )
    span = problem.hidden if target.is_cpu else threads * vector
    matrices = {"weights": weights, "residual": residual, "out": out}
    layout = packed_struct(
        _COMBINE,
        "Combine",
        **{name: {"row": one.row_stride, "col": one.col_stride} for name, one in matrices.items()},
        columns=problem.hidden,
        span=span,
        top_k=problem.top_k,
        groups=problem.experts,
        id_words=schedule.id_words,
    )
    routed: tuple[Pointer, ...] = (NULL,) * 3
    if problem.top_k:
        routed = terms.pointer, schedule.listing if schedule.id_words else PLACES, weights.pointer
    blocks = problem.tokens * ceil_div(problem.hidden, span)
    arguments: Arguments = *routed, residual.pointer, out.pointer, layout
    return before + launched(kernel, blocks, threads, target, *arguments) + after
