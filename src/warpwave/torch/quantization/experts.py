"""The modules of experts whose weights are quantised."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from warpwave.api import Quantized
from warpwave.arrays.torch_internals import is_any_autocast_enabled
from warpwave.core import UnsupportedError
from warpwave.torch import hooks
from warpwave.torch.autocast import autocast_type
from warpwave.torch.experts.computing import compute, compute_in_steps, needs_gradient
from warpwave.torch.experts.weights import (
    QUANTIZED_NAMES,
    Projection,
    parameter_names,
    projections,
)
from warpwave.torch.quantization.grids import common_grids
from warpwave.torch.quantization.layer import NARROW_TYPES, QuantizedWeight


class QuantizedExperts(nn.Module):  # type: ignore[misc]
    """Goes before a class of transformers' experts, whose gate and norm it keeps.

    Its weights are the children `gate_up` and `down`. No other implementation could read them, so
    it ignores the one that the configuration names.
    """

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        x, routing = hidden_states, (top_k_index, top_k_weights)
        is_plain = x.dtype in NARROW_TYPES and not is_any_autocast_enabled()
        if is_plain and not needs_gradient(self, x, top_k_weights):
            return compute(self, x, *routing)
        dtype = autocast_type(x)
        layers = [
            Projection(weight, None if bias is None else bias.to(dtype))
            for weight, bias in projections(self)
        ]
        return compute_in_steps(self, layers, x.to(dtype), *routing).to(x.dtype)


def take_over(experts: Any, layers: Sequence[Projection], dtype: torch.dtype) -> None:
    """Gives the module these quantised weights, and keeps its hooks and references."""
    for name in parameter_names(experts):
        delattr(experts, name)
    kind: type = type(experts)
    hooks.change_class(experts, _quantized_class(kind))
    for name, (weight, bias) in zip(QUANTIZED_NAMES, layers, strict=True):
        assert isinstance(weight, Quantized)
        experts.add_module(name, QuantizedWeight(weight, bias, dtype).train(experts.training))
    # transformers refuses a saved model for this shape, where it would only warn of missing
    # experts and make up random ones. Its savers split the first axis.
    values = experts.down.weight_values
    placeholder = values.new_zeros((len(values), 1, 1), dtype=dtype)
    experts.down_proj = nn.Parameter(placeholder, requires_grad=False)


def halves(experts: Any, rows: Tensor) -> list[Tensor]:
    """Of one expert's first weight or bias, the parts in the order in which we store them."""
    return [rows] if experts.is_concatenated or not experts.has_gate else [rows[::2], rows[1::2]]


def reordered_bias(experts: Any, bias: Tensor) -> Tensor:
    """The first projection's (E, N) bias, with the gate's columns first."""
    return torch.cat(halves(experts, bias.T)).T.contiguous()


def stacked(parts: Sequence[Quantized], count: int) -> Quantized:
    """The weight of `count` experts, each of which has as many of these matrices' rows."""
    first, columns = parts[0], parts[0].shape[1]
    if any(one.order is not None for one in parts):
        raise UnsupportedError(
            "we cannot read experts whose columns are reordered, as by desc_act or actorder"
        )
    if len({(one.dtype, one.shape, min(one.block[1], columns)) for one in parts}) > 1:
        raise UnsupportedError("we cannot read a layer's experts unless they are quantised alike")
    block_rows, grids = common_grids(parts, are_joined=len(parts) > count)
    values, scale, zero_point = (
        None if arrays[0] is None else torch.cat(arrays).unflatten(0, (count, -1))
        for arrays in ([one.values for one in parts], *zip(*grids, strict=True))
    )
    shape = count, first.shape[0] * len(parts) // count, columns
    block = block_rows, first.block[1]
    return Quantized.from_packed(first.dtype, shape, block, values, scale, zero_point)


@functools.cache
def _quantized_class(original: Any) -> type:
    def reduce(experts: nn.Module, protocol: int) -> tuple[Any, ...]:
        # Pickle cannot find a class that is made here by its name.
        return _blank_experts, (original,), experts.__getstate__()

    name = f"Quantized{original.__name__}"
    return type(name, (QuantizedExperts, original), {"__reduce_ex__": reduce})


def _blank_experts(original: type) -> object:
    return object.__new__(_quantized_class(original))
