"""How much of a model we serve, and why not the rest."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import is_parametrized

from warpwave.arrays.torch_internals import allows_tf32
from warpwave.torch import hooks, layers, policy
from warpwave.torch.experts import interface
from warpwave.torch.experts.weights import (
    dense_experts,
    is_experts,
    moe_arguments,
    weight_names,
)
from warpwave.torch.generation import architectures, models
from warpwave.torch.policy import Rule, Weight
from warpwave.torch.quantization.layer import (
    MOST_WEIGHT_ONLY_ROWS,
    NARROW_TYPES,
    QuantizedLinear,
    QuantizedWeight,
)
from warpwave.torch.serving import described, is_dense

_ELSEWHERE = {
    "cpu": "calls that torch.compile traces with dynamic sizes or with max-autotune",
    "cuda": "calls under autocast, calls that need a gradient, and compiled calls unless their"
    ' sizes are static and the mode is "reduce-overhead"',
}
_WITH_TF32 = "float32 calls while TF32 is allowed, "
_TF32_REFUSAL = "the weights are float32, and TF32 is allowed for PyTorch's matmul"
_EXPERTS_KEPT = "transformers keeps the experts' calls that run under autocast or need a gradient."
_FUSED = "greedy and sampled generate(), fused"
_NOT_FUSED = (
    "Beam search, assisted decoding, calls that return hidden states or attentions, and calls of"
    " the model itself take the ordinary path, as after swap_linears."
)
# The attribute that marks a model that `optimize` was given, whether or not we cover it.
OPTIMIZED = "_warpwave_optimized"


@dataclass(frozen=True)
class Report:
    """Counts the elements of the weights that a model multiplies by, so not of its embeddings."""

    served: dict[str, int]  # by the calls that we take
    left: dict[str, int]  # by the reason why PyTorch keeps all their calls
    exceptions: tuple[str, ...] = ()  # the calls of served layers that PyTorch keeps, at any size
    generation: tuple[str, ...] = ()  # after `optimize`, which calls take which path

    @property
    def share(self) -> float:
        """Of the matrix weights, those in layers of which we take at least some calls."""
        return sum(self.served.values()) / self._total

    @property
    def _total(self) -> int:
        return max(sum(self.served.values()) + sum(self.left.values()), 1)

    def __str__(self) -> str:
        lines = [f"warpwave serves {self.share:.1%} of the matrix weights."]
        for title, counts in (("Served", self.served), ("Left to PyTorch", self.left)):
            if counts:
                lines.append(f"{title}:")
                lines += [f"  {n / self._total:6.1%}  {text}" for text, n in counts.items()]
        for calls in self.exceptions:
            lines.append(f"PyTorch keeps the served layers' other sizes, and also {calls}.")
        return "\n".join([*lines, *self.generation])


def report(model: nn.Module) -> Report:
    """What we serve of the model as it stands, with the present threads, autocast and TF32."""
    require_module(model)
    generation = []
    if OPTIMIZED in vars(model):
        if not (reason := architectures.obstacle(model)):
            return _fused_report(model)
        generation.append(f"generate() takes the ordinary path, because {reason}.")
    swapped, rule_for = swapped_weights(model), functools.cache(_present_rule)
    # By identity. A tied weight counts once, as served if any of its layers is.
    rules: dict[int, tuple[int, Rule]] = {}
    elsewhere = bypassed(model)
    devices = hooks.execution_devices(model)
    for module in model.modules():
        if is_experts(module):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if _is_matrix(module, weight):
                rule = _rule(module, swapped if name.startswith("weight") else {}, rule_for)
                rule = Rule(refusal=elsewhere[module]) if module in elsewhere else rule
                if id(weight) not in rules or not rule.refusal:
                    rules[id(weight)] = weight.numel(), rule
    served, left = _quantized_sizes(model, "every call")
    for size, rule in rules.values():
        (left if rule.refusal else served)[rule.refusal or str(rule)] += size
    dense = _sizes_of_experts(model)
    refusals = [interface.refusal(experts, devices.get(experts)) for experts in dense]
    for (experts, size), reason in zip(dense.items(), refusals, strict=True):
        (left if reason else served)[reason or _experts_route(experts)] += size
    if not all(refusals):
        generation.append(_EXPERTS_KEPT)
    taken = [weight for weight in swapped.values() if not rule_for(weight).refusal]
    wide = {weight.device.type for weight in taken if weight.dtype == torch.float32}
    places = sorted({weight.device.type for weight in taken})
    exceptions = tuple(_WITH_TF32 * (place in wide) + _ELSEWHERE[place] for place in places)
    return Report(dict(served.most_common()), dict(left.most_common()), exceptions, (*generation,))


def present_inability(weight: Weight) -> str | None:
    """Why no call of such a layer reaches us now, not even under `always_serve`."""
    is_tf32 = weight.dtype == torch.float32 and allows_tf32()
    return policy.inability(weight) or (_TF32_REFUSAL if is_tf32 else None)


def _present_rule(weight: Weight) -> Rule:
    reason = present_inability(weight)
    return Rule(refusal=reason) if reason else policy.rule_for(weight)


def _fused_report(model: nn.Module) -> Report:
    weights = {
        id(weight): weight
        for module in model.modules()
        for weight in module.parameters(recurse=False)
        if _is_matrix(module, weight) and not is_experts(module)
    }
    served, generation = _quantized_sizes(model, _FUSED)[0], [_NOT_FUSED]
    served[_FUSED] += sum(weight.numel() for weight in weights.values())
    dense = _sizes_of_experts(model)
    served[_FUSED] += sum(dense.values())
    if not all(map(interface.refusal, dense)):
        generation.append("On that path too we compute the experts, in inference without autocast.")
    if reason := models.refusals.get(model):
        generation.append(f"The latest greedy or sampled call took it, because {reason}.")
    return Report(dict((+served).most_common()), {}, (), tuple(generation))


def _sizes_of_experts(model: nn.Module) -> dict[nn.Module, int]:
    """The number of weights of each dense module."""
    return {
        experts: sum(getattr(experts, name).numel() for name in weight_names(experts))
        for experts in dense_experts(model)
    }


def _experts_route(experts: nn.Module) -> str:
    reason = moe_arguments(experts)
    if isinstance(reason, str):
        return f"experts, through two calls of ww.grouped_linear, because {reason}"
    return "experts, through ww.moe"


def _quantized_sizes(model: nn.Module, calls: str) -> tuple[Counter[str], Counter[str]]:
    """What is served and what is left of the quantised layers."""
    served, left = Counter[str](), Counter[str]()
    for layer in model.modules():
        if isinstance(layer, QuantizedWeight):
            size, text = math.prod(layer.quantized.shape), f"{layer.format} weights"
            if isinstance(reason := policy.backend_of(layer.weight_values.device), str):
                left[reason] += size
            elif layer.dtype not in NARROW_TYPES:
                left[f"{text} are dequantised to {layer.dtype} in every call"] += size
            else:
                if isinstance(layer, QuantizedLinear) and layer.input_block:
                    text += f", and {layer.format} inputs beyond {MOST_WEIGHT_ONLY_ROWS} rows"
                served[f"{calls}, with {text}"] += size
    return served, left


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}: expected a torch.nn.Module")


def obstacle(layer: nn.Module) -> str | None:
    """Why a layer of a class that we know must not be swapped."""
    if not hooks.runs_its_class(layer):
        return "the layers' forward has been replaced"
    if isinstance(layer, LazyModuleMixin) or is_parametrized(layer):
        return "the layers are lazy or parametrised, and so change their own class"
    return None


def swapped_weights(model: nn.Module) -> dict[nn.Module, Weight]:
    """Those of the layers whose calls reach us."""
    devices = hooks.execution_devices(model)
    return {
        layer: described(layer.weight, isinstance(layer, layers.Transposed), devices.get(layer))
        for layer in model.modules()
        if type(layer) in layers.ORIGINALS
        and hooks.runs_its_class(layer)
        and is_dense(layer.weight)
    }


def _rule(
    module: nn.Module, swapped: dict[nn.Module, Weight], rule_for: Callable[[Weight], Rule]
) -> Rule:
    if module in swapped:
        if swapped[module].device.type == "cuda" and getattr(module, "_is_small_head", False):
            return Rule(refusal="a small head, such as a pooler, would gain less than a call costs")
        return rule_for(swapped[module])
    kind = type(module)
    if kind not in layers.ORIGINALS and not layers.is_linear(kind):
        what = "has a forward of its own" if isinstance(module, nn.Linear) else "is no linear layer"
        return Rule(refusal=f"{kind.__name__} {what}")
    if reason := obstacle(module):
        return Rule(refusal=reason)
    if kind not in layers.ORIGINALS:
        return Rule(refusal="the layers have not been swapped")
    return Rule(refusal="the weights are sparse, or a tensor subclass such as a quantised one")


def bypassed(model: nn.Module) -> dict[nn.Module, str]:
    """The modules that hold a weight for another one, which multiplies by it."""
    reasons: dict[nn.Module, str] = {}
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            reason = f"{type(module).__name__} multiplies by its weights without calling a layer"
            reasons |= dict.fromkeys(module.modules(), reason)
        elif is_parametrized(module):
            reasons |= dict.fromkeys(
                module.parametrizations.modules(), "the weights are parametrised"
            )
    return reasons


def _is_matrix(module: nn.Module, weight: torch.Tensor) -> bool:
    if isinstance(module, nn.Embedding | nn.EmbeddingBag | QuantizedWeight) or is_lazy(weight):
        return False
    return bool(weight.ndim >= 2)
