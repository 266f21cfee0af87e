"""The baselines of `grouped_linear` and `moe`. They are for reports, and never serve a call.

What is timed is the whole operation, on weights that were converted beforehand. It leaves out the
copy into `out`. Every id must name an expert, and the last offset must be M.
"""

import functools
import importlib
import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from warpwave.core import Target, Vendor
from warpwave.core.dtypes import itemsize
from warpwave.ops.gemm.baselines import TorchBaseline
from warpwave.ops.gemm.grouped.family import grouping_of
from warpwave.ops.gemm.grouped.problems import GroupedLinearProblem, MoeProblem
from warpwave.ops.gemm.grouped.reference import (
    grouped_on_host,
    moe_on_host,
    parts_of_group,
    weight_on_host,
)
from warpwave.ops.gemm.linear.baselines import activated_by_torch, gated_by_torch
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.baselines import capability_of, dequantized_by_torch

_Problem = GroupedLinearProblem | MoeProblem
_Arrays = Mapping[str, Any]
_T = TypeVar("_T")
# Takes rows in the order of their groups, and each group's end row.
_GroupedMm = Callable[[Any, Any], Any]

GROUPED_MM = "torch._grouped_mm"
# Elsewhere it reads the offsets on the host and loops, which no graph can capture.
_GROUPED_MM_CAPABILITIES = range(90, 110)
_GROUPED_MM_GROUPS = range(1024)
_VECTOR = 8  # its rows are aligned to 16 bytes


def moe_by_grouped_mm(x: Any, gate_up: Any, down: Any, ids: Any, weights: Any) -> Any:
    """`ww.moe` in PyTorch, for a matrix `x`. In bfloat16 on Hopper it never synchronises."""
    return _moe(x, ids, weights, len(down), _by_grouped_mm(gate_up), _by_grouped_mm(down))


def has_grouped_mm(problem: _Problem, capability: int) -> bool:
    """Whether PyTorch has one kernel for each of its grouped GEMMs."""
    return capability in _GROUPED_MM_CAPABILITIES and all(
        gemm.a.dtype == "bfloat16"
        and grouping_of(gemm).groups in _GROUPED_MM_GROUPS
        and gemm.K % _VECTOR == gemm.N % _VECTOR == 0
        and gemm.a.layout == "rows"
        and (gemm.b.scheme or gemm.b.layout in ("rows", "columns"))
        for gemm in problem.gemms
    )


class _GroupedBaseline(Vendor[Any]):
    def __init__(self, is_sharing: bool = False) -> None:
        self._shared: dict[object, Any] | None = {} if is_sharing else None

    def sharing(self) -> Vendor[Any]:
        return type(self)(is_sharing=True)

    def prepared_bytes(self, problem: _Problem, target: Target) -> int:
        elements = sum(grouping_of(gemm).active * gemm.N * gemm.K for gemm in problem.gemms)
        return round(elements * itemsize(self._weight_type(problem)))

    def run(self, problem: _Problem, arrays: _Arrays) -> None:
        with np.errstate(over="ignore"):
            arrays["out"][...] = self._prepared(problem, arrays)()

    def strict_baseline(self, problem: _Problem, arrays: _Arrays) -> Callable[[], object]:
        prepare = functools.cache(lambda: self._prepared(problem, arrays))
        return lambda: prepare()()

    @abstractmethod
    def _weight_type(self, problem: _Problem) -> str: ...

    @abstractmethod
    def _prepared(self, problem: _Problem, arrays: _Arrays) -> Callable[[], Any]: ...

    def _once(self, key: object, convert: Callable[[], _T]) -> _T:
        """The routings of a timing share their weights, whose address is in the key."""
        if self._shared is None:
            return convert()
        if key not in self._shared:
            self._shared[key] = convert()
        converted: _T = self._shared[key]
        return converted


class NumPyGrouped(_GroupedBaseline):
    """It converts only the experts that get rows."""

    library = "numpy"

    def label(self, target: Target) -> str:
        return "float32 NumPy"

    def _weight_type(self, problem: _Problem) -> str:
        return "float32"

    def _prepared(self, problem: _Problem, arrays: _Arrays) -> Callable[[], Any]:
        def weight_of(gemm: Gemm, group: int, inputs: _Arrays, dtype: Any) -> Any:
            key = inputs[gemm.b.name].ctypes.data, group
            return self._once(key, lambda: weight_on_host(gemm, group, inputs, dtype))

        wide = {**arrays, "x": np.asarray(arrays["x"], np.float32)}
        if isinstance(problem, MoeProblem):
            return functools.partial(moe_on_host, problem, wide, np.float32, weight_of)
        return functools.partial(grouped_on_host, problem, wide, np.float32, weight_of)


class TorchGrouped(_GroupedBaseline, TorchBaseline[Any]):
    """Without a grouped kernel it loops over groups whose sizes the host was told beforehand."""

    def label(self, target: Target) -> str:
        return f"{super().label(target)} per expert"

    def label_for(self, problem: _Problem, target: Target) -> str:
        routine = GROUPED_MM if has_grouped_mm(problem, target.capability) else self.label(target)
        return f"16-bit {routine}" if problem.weight_format else routine

    def labels(self, target: Target) -> tuple[str, ...]:
        routines = self.label(target), *[GROUPED_MM] * bool(target.capability)
        return *routines, *(f"16-bit {routine}" for routine in routines)

    def _weight_type(self, problem: _Problem) -> str:
        return problem.dtype

    def _prepared(self, problem: _Problem, arrays: _Arrays) -> Callable[[], Any]:
        if has_grouped_mm(problem, capability_of(arrays["x"])):
            gemms = [_by_grouped_mm(self._weights(gemm, arrays)) for gemm in problem.gemms]
        else:
            gemms = [self._by_loop(gemm, arrays) for gemm in problem.gemms]
        if isinstance(problem, GroupedLinearProblem):
            return functools.partial(_grouped_linear, problem, arrays, *gemms)
        routed = arrays["x"], arrays["expert_ids"], arrays["expert_weights"], problem.experts
        biases = arrays.get("gate_up_bias"), arrays.get("down_bias")

        def moe() -> Any:
            result = _moe(*routed, gemms[0], gemms[1], problem.activation, biases)
            return result + arrays["residual"] if problem.residual else result

        return moe

    def _weights(self, gemm: Gemm, arrays: _Arrays) -> Any:
        given = arrays[gemm.b.name]

        def dequantized() -> Any:
            weights = arrays["x"].new_empty(len(given), gemm.N, gemm.K)
            for group in range(len(given)):  # one at a time, since it goes through float32
                weights[group] = _weight(gemm, group, arrays)
            return weights

        return self._once(given.data_ptr(), dequantized) if gemm.b.scheme else given

    def _by_loop(self, gemm: Gemm, arrays: _Arrays) -> _GroupedMm:
        torch, address = importlib.import_module("torch"), arrays[gemm.b.name].data_ptr()
        spans = [
            (rows, self._once((address, group), functools.partial(_weight, gemm, group, arrays)))
            for group, rows in enumerate(_rows_of_groups(grouping_of(gemm).groups, arrays))
            if rows.stop > rows.start
        ]

        def multiply(a: Any, ends: Any) -> Any:
            result = a.new_empty(len(a), gemm.N)
            for rows, weight in spans:
                torch.mm(a[rows], weight.t(), out=result[rows])
            return result

        return multiply


def _moe(
    x: Any,
    ids: Any,
    weights: Any,
    experts: int,
    gate_up: _GroupedMm,
    down: _GroupedMm,
    activation: str | None = "silu",
    biases: Sequence[Any] = (None, None),
) -> Any:
    """The steps of transformers' "grouped_mm" experts, with fewer launches and passes."""
    torch, (tokens, top_k) = importlib.import_module("torch"), ids.shape
    sorted_ids, order = ids.flatten().sort()
    counting = torch.arange(max(experts, len(order)), dtype=ids.dtype, device=ids.device)
    ends = torch.searchsorted(sorted_ids, counting[:experts], right=True, out_int32=True)
    hidden = _biased(gate_up(x.index_select(0, order // top_k), ends), biases[0], sorted_ids)
    terms = _biased(down(gated_by_torch(hidden, activation), ends), biases[1], sorted_ids)
    # Gathering rows is vectorised, and scattering them is not.
    places = torch.empty_like(sorted_ids).scatter_(0, order, counting[: len(order)])
    terms = terms.index_select(0, places).view(tokens, top_k, x.shape[1])
    return torch.bmm(weights.to(x.dtype).unsqueeze(1), terms).squeeze(1)


def _grouped_linear(problem: GroupedLinearProblem, arrays: _Arrays, gemm: _GroupedMm) -> Any:
    torch, ends = importlib.import_module("torch"), arrays["offsets"]
    result = gemm(arrays["x"], ends)
    if problem.bias:
        rows = torch.arange(problem.M, dtype=ends.dtype, device=ends.device)
        result = _biased(result, arrays["bias"], torch.searchsorted(ends, rows, right=True))
    return (gated_by_torch if problem.gated else activated_by_torch)(result, problem.activation)


def _by_grouped_mm(weights: Any) -> _GroupedMm:
    grouped_mm = importlib.import_module("torch")._grouped_mm
    return lambda a, ends: grouped_mm(a, weights.mT, offs=ends)


def _biased(values: Any, bias: Any, groups: Any) -> Any:
    return values if bias is None else values.add_(bias.index_select(0, groups))


def _weight(gemm: Gemm, group: int, arrays: _Arrays) -> Any:
    name, own = gemm.b.name, parts_of_group(gemm.b.name, group, arrays)
    if not gemm.b.scheme:
        return own[name]
    return dequantized_by_torch(gemm.b.scheme, own, name, gemm.K).to(arrays["x"].dtype)


def _rows_of_groups(groups: int, arrays: _Arrays) -> list[slice]:
    if "offsets" in arrays:
        ends = arrays["offsets"]
    else:
        ends = arrays["expert_ids"].flatten().bincount(minlength=groups).cumsum(0)
    return list(itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()])))
