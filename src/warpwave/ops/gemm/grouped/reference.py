"""How `grouped_linear` and `moe` are checked: sample inputs, and the results in float64."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Cost, Launch, Plan, Reference, Target, Tensors, Tolerance, ceil_div
from warpwave.core.dtypes import numpy_dtype, unit_roundoff
from warpwave.core.reference import Routings
from warpwave.ops.gemm.grouped.family import GroupedFamily
from warpwave.ops.gemm.grouped.layer import MoeLayer
from warpwave.ops.gemm.grouped.problems import GroupedLinearProblem, MoeProblem
from warpwave.ops.gemm.grouped.scheduling import Heights
from warpwave.ops.gemm.linear.reference import activate, gate
from warpwave.ops.gemm.op import LARGEST_GATE, gemm_tolerance
from warpwave.ops.gemm.operands import Operands
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.reference import DEVIATIONS, WEIGHT_ROUNDINGS, sample_grid
from warpwave.ops.quantization.host import dequantized
from warpwave.ops.quantization.operand import NO_GRID

P = TypeVar("P", GroupedLinearProblem, MoeProblem)
_Inputs = Mapping[str, Any]
# A group's weight, as the GEMM multiplies it.
WeightOf = Callable[[Gemm, int, _Inputs, Any], NDArray[Any]]
_TILE = 64  # as in reference.cl
_TOKENS_AT_ONCE = 4096  # a score for every token and expert could take a gigabyte


def parts_of_group(name: str, group: int, inputs: _Inputs) -> _Inputs:
    """Its weight, and any scales and zero points."""
    parts = {key: inputs.get(key) for key in (name, f"{name}_scale", f"{name}_zero_point")}
    return {k: a[group] if a.ndim == 3 else a for k, a in parts.items() if a is not None}


def weight_on_host(gemm: Gemm, group: int, inputs: _Inputs, dtype: Any) -> NDArray[Any]:
    name, own = gemm.b.name, parts_of_group(gemm.b.name, group, inputs)
    if gemm.b.scheme:
        return dequantized(gemm.b.scheme, own, name, gemm.K, dtype)
    return np.asarray(own[name], dtype)


def expert_on_host(
    gemm: Gemm, group: int, rows: NDArray[Any], inputs: _Inputs, weight_of: WeightOf
) -> NDArray[Any]:
    """In the type of `rows`."""
    epilogue, dtype = gemm.epilogue, rows.dtype
    accum = rows @ weight_of(gemm, group, inputs, dtype).T
    if epilogue.bias:
        accum += inputs[epilogue.bias][group].astype(dtype)
    return (gate if epilogue.is_gated else activate)(accum, epilogue.activation)


@np.errstate(over="ignore", invalid="ignore")
def grouped_on_host(
    problem: GroupedLinearProblem, inputs: _Inputs, dtype: Any, weight_of: WeightOf = weight_on_host
) -> NDArray[Any]:
    result, start = np.zeros((problem.M, problem.N), dtype), 0
    for group, end in enumerate(inputs["offsets"].tolist()):
        if end > start:
            rows = inputs["x"][start:end].astype(dtype)
            result[start:end] = expert_on_host(*problem.gemms, group, rows, inputs, weight_of)
            start = end
    return result


@np.errstate(over="ignore", invalid="ignore")
def moe_on_host(
    problem: MoeProblem, inputs: _Inputs, dtype: Any, weight_of: WeightOf = weight_on_host
) -> NDArray[Any]:
    x = inputs["x"].reshape(problem.tokens, problem.hidden)
    ids, weights = (
        inputs[name].reshape(problem.tokens, problem.top_k)
        for name in ("expert_ids", "expert_weights")
    )
    result = np.zeros(x.shape, dtype)
    for expert in np.unique(ids[(ids >= 0) & (ids < problem.experts)]):
        tokens, slots = np.nonzero(ids == expert)
        rows = x[tokens].astype(dtype)
        for gemm in problem.gemms:
            rows = expert_on_host(gemm, expert, rows, inputs, weight_of)
        rows = rows * weights[tokens, slots, None].astype(dtype)
        if np.diff(tokens).all():
            result[tokens] += rows
        else:  # several times slower
            np.add.at(result, tokens, rows)
    result = result.reshape(inputs["x"].shape)
    return result + inputs["residual"].astype(dtype) if problem.residual else result


def random_ids(tokens: int, experts: int, top_k: int, seed: int = 0) -> NDArray[np.int32]:
    """A token's ids differ, unless there are too few experts for that."""
    random, ids = np.random.default_rng(seed), np.empty((tokens, top_k), np.int32)
    for start in range(0, tokens, _TOKENS_AT_ONCE):
        part = ids[start : start + _TOKENS_AT_ONCE]
        order = random.random((len(part), experts), np.float32).argsort(axis=1)
        part[...] = order[:, np.arange(top_k) % experts]
    return ids


def _random_counts(problem: GroupedLinearProblem) -> NDArray[Any]:
    shares = np.full(problem.groups, 1 / problem.groups)
    return np.random.default_rng(0).multinomial(problem.M, shares)


def _renamings(counts: NDArray[Any]) -> Iterator[NDArray[np.int32]]:
    """Permutations of the groups, the identity first. Each gives the rows to other groups."""
    order, active = np.argsort(counts == 0, kind="stable"), int(np.count_nonzero(counts)) or 1
    for turn in range(len(counts) // active):
        renaming = np.empty(len(counts), np.int32)
        renaming[order] = np.roll(order, -turn * active)
        yield renaming


class _GroupedReference(Reference[P]):
    def input_scale(self, problem: P, name: str) -> float:
        for weights in problem.weights:
            if name == weights.name:
                scheme = weights.scheme
                return DEVIATIONS[scheme.format] if scheme else max(weights.shape[-1], 1) ** -0.5
        return 1

    def sample_input(self, problem: P, name: str) -> NDArray[Any] | None:
        for weights in problem.weights:
            if weights.scheme and name != weights.name and name in weights.tensors:
                deviation = DEVIATIONS[weights.scheme.format] * max(weights.shape[-1], 1) ** 0.5
                return sample_grid(name, weights.tensors[name], deviation)
        return None

    def reference_plan(self, problem: P, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        tensors = self.operands(problem)
        tensors["out"] = replace(tensors["out"], dtype="float64")
        if isinstance(problem, MoeProblem):
            return MoeLayer(_Exact(), _Exact()).plan_in("float64", problem, tensors, target)
        return _Exact().plan(*problem.gemms, grouped_views(tensors), target)


class GroupedLinearReference(_GroupedReference[GroupedLinearProblem]):
    def reference(self, problem: GroupedLinearProblem, inputs: _Inputs) -> NDArray[Any]:
        return grouped_on_host(problem, inputs, np.float64)

    def sample_input(self, problem: GroupedLinearProblem, name: str) -> NDArray[Any] | None:
        if name != "offsets":
            return super().sample_input(problem, name)
        return _random_counts(problem).cumsum(dtype=np.int32)

    def routings(self, problem: GroupedLinearProblem) -> Routings:
        counts = _random_counts(problem)
        samples = [counts[one.argsort()].cumsum(dtype=np.int32) for one in _renamings(counts)]
        return Routings("offsets", samples, float(np.mean(counts > 0)))

    def tolerance(self, problem: GroupedLinearProblem) -> Tolerance:
        dense = gemm_tolerance(*problem.gemms)
        roundings = WEIGHT_ROUNDINGS * bool(problem.weight_format)
        error = roundings * unit_roundoff(problem.dtype) * (LARGEST_GATE if problem.gated else 1)
        return replace(dense, absolute=dense.absolute + error)


class MoeReference(_GroupedReference[MoeProblem]):
    def reference(self, problem: MoeProblem, inputs: _Inputs) -> NDArray[Any]:
        return moe_on_host(problem, inputs, np.float64)

    def sample_input(self, problem: MoeProblem, name: str) -> NDArray[Any] | None:
        if name == "expert_ids":
            return random_ids(problem.tokens, problem.experts, problem.top_k)
        if name != "expert_weights":
            return super().sample_input(problem, name)
        weights = np.random.default_rng(1).uniform(0.5, 1, (problem.tokens, problem.top_k))
        return (weights / math.sqrt(problem.top_k)).astype(numpy_dtype(problem.routing_dtype))

    def routings(self, problem: MoeProblem) -> Routings:
        ids = random_ids(problem.tokens, problem.experts, problem.top_k)
        counts = np.bincount(ids.ravel(), minlength=problem.experts)
        samples = [renaming[ids] for renaming in _renamings(counts)]
        return Routings("expert_ids", samples, float(np.mean(counts > 0)))

    def tolerance(self, problem: MoeProblem) -> Tolerance:
        """The results of both GEMMs are rounded to the type of x, and so may the weights be."""
        summing = sum(gemm_tolerance(gemm).absolute for gemm in problem.gemms)
        roundings = 2 * (8 + WEIGHT_ROUNDINGS * bool(problem.weight_format))
        absolute = summing + roundings * unit_roundoff(problem.dtype)
        return Tolerance(unit_roundoff(problem.out_dtype) + unit_roundoff(problem.dtype), absolute)


def grouped_views(tensors: Tensors) -> Tensors:
    return {**tensors, "a": tensors["x"], "b": tensors["weights"]}


@dataclass(frozen=True)
class _Exact(GroupedFamily):
    """Only ever planned."""

    @property
    def heights(self) -> Heights:
        return Heights(_TILE, _TILE)

    def gemm_cost(self, problem: Gemm, target: Target) -> Cost:
        return Cost.unfitted(math.inf)

    def gemm_plan(self, problem: Gemm, operands: Operands, target: Target) -> Plan:
        operands = replace(operands, grids=operands.grids or (NO_GRID,) * 3)
        kernel = operands.kernel("portable/reference.cl", NORMALIZES=0, A_SOURCE=operands.a.dtype)
        blocks = ceil_div(problem.M, _TILE) * ceil_div(problem.out_columns, _TILE)
        return Plan(
            (Launch(kernel, blocks, 256, (*operands.scale_arguments, *operands.arguments)),)
        )
