"""The weights and the gate of a module of experts, as our operations take them.

Such a module is one that transformers has decorated with `use_experts_implementation`. Once it is
quantised, it has a subclass of ours, and two `QuantizedWeight` children in place of its parameters.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from warpwave.api import Quantized
from warpwave.arrays.torch_internals import constant_under_dynamo
from warpwave.ops.gemm.epilogue import SWIGLU_ALPHA, SWIGLU_LIMIT
from warpwave.ops.gemm.grouped.scheduling import MAX_GROUPS
from warpwave.torch.quantization.layer import QuantizedWeight
from warpwave.torch.serving import is_dense

INTERFACE_MODULE = "transformers.integrations.moe"
# The children of a quantised module. In the first, the gate's rows always come before the others.
QUANTIZED_NAMES = ("gate_up", "down")

_ACTIVATIONS = {
    ("transformers.activations", "SiLUActivation"): "silu",
    ("transformers.activations", "GELUActivation"): "gelu",
    ("transformers.activations", "GELUTanh"): "gelu_tanh",
    ("transformers.activations", "NewGELUActivation"): "gelu_tanh",
    ("torch.nn.modules.activation", "SiLU"): "silu",
    ("torch.nn.modules.activation", "ReLU"): "relu",
}
# The gates that are "swiglu_oai" if the two attributes named here have its constants.
_CLAMPED_GATES = {
    "GptOssExperts._apply_gate": ("alpha", "limit"),
    "OpenAIPrivacyFilterExperts._apply_gate": ("alpha", "limit"),
    "MiniMaxM3VLExperts._apply_gate": ("swiglu_alpha", "swiglu_limit"),
}


class Projection(NamedTuple):
    weight: Tensor | Quantized  # (E, N, K)
    bias: Tensor | None


class MoeArguments(NamedTuple):
    gate_up: Tensor | Quantized
    down: Tensor | Quantized
    options: dict[str, Any]  # of `ww.moe`


def is_experts(module: nn.Module) -> bool:
    """Whether transformers' experts interface dispatches its calls, or did before quantising."""
    kind: type = type(module)
    interface = dispatch_of(kind).get("experts_interface")
    return type(interface).__module__ == INTERFACE_MODULE  # its FP8 experts have another one


@functools.cache
def dispatch_of(kind: type) -> Mapping[str, Any]:
    """The `experts_interface` and `original_forward` of a decorated class, or nothing."""
    for base in kind.__mro__:
        forward = vars(base).get("forward")
        if inspect.isfunction(forward) and forward.__globals__.get("__name__") == INTERFACE_MODULE:
            return inspect.getclosurevars(forward).nonlocals
    return {}


def is_quantized(experts: nn.Module) -> bool:
    return isinstance(getattr(experts, QUANTIZED_NAMES[1], None), QuantizedWeight)


def dense_experts(model: nn.Module) -> list[Any]:
    return [one for one in model.modules() if is_experts(one) and not is_quantized(one)]


def weight_names(experts: Any) -> tuple[str, str]:
    """Of the parameters of a module that is not quantised. A bias adds "_bias" to its weight's."""
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def parameter_names(experts: Any) -> list[str]:
    """With those of the biases."""
    suffixes = ("", "_bias") if experts.has_bias else ("",)
    return [name + suffix for name in weight_names(experts) for suffix in suffixes]


def projections(experts: Any) -> list[Projection]:
    """The first and the second, over the parameters themselves."""
    if is_quantized(experts):
        children = [getattr(experts, name) for name in QUANTIZED_NAMES]
        return [Projection(child.quantized, child.bias) for child in children]
    return [
        Projection(
            getattr(experts, name).mT if experts.is_transposed else getattr(experts, name),
            getattr(experts, f"{name}_bias") if experts.has_bias else None,
        )
        for name in weight_names(experts)
    ]


def weights_obstacle(experts: Any) -> str | None:
    """Why neither of our operations should be given these weights, on any device."""
    if is_quantized(experts):
        return None
    for name in weight_names(experts):
        weight: Any = getattr(experts, name, None)
        if not is_dense(weight):
            return "the experts' weights are sparse, or a tensor subclass such as a sharded one"
        if weight.ndim != 3 or weight.numel() == 0:
            return "the experts' weights are empty, or not stacks of matrices"
        if weight.shape[0] > MAX_GROUPS:
            return f"a layer has more than {MAX_GROUPS} experts"
        if weight.stride(1 if experts.is_transposed else 2) != 1:
            return (
                "the experts' weights are not contiguous along K, and would be copied in each call"
            )
    return None


def moe_arguments(module: Any) -> MoeArguments | str:
    """For a module that `is_experts`, or why `ww.moe` cannot compute it.

    They are views, so they outlast a move of the model. The device and the type are not checked.
    """
    if reason := weights_obstacle(module):
        return reason
    if not module.has_gate:
        return "the experts have no gate"
    if getattr(module, "has_post_expert_norm", False):
        return "each expert ends in a norm"
    if (activation := _fused_gate(module)) is None:
        return "the experts' gate is not one of ours"
    if not (module.is_concatenated or is_quantized(module)):
        return "the rows of the experts' gate and up projections alternate"
    (gate_up, gate_up_bias), (down, down_bias) = projections(module)
    if gate_up.dtype != down.dtype:
        return "the experts' two weights differ in their formats"
    options: dict[str, Any] = {"activation": activation}
    if gate_up_bias is not None and down_bias is not None:
        options["gate_up_bias"], options["down_bias"] = gate_up_bias.data, down_bias.data
    return MoeArguments(_view(gate_up), _view(down), options)


def _fused_gate(experts: Any) -> str | None:
    """Our name for what its `_apply_gate` computes."""
    if "_apply_gate" in experts.__dict__:
        return None
    gate = _gate_name(type(experts))
    if gate in _CLAMPED_GATES:
        alpha, limit = [getattr(experts, name) for name in _CLAMPED_GATES[gate]]
        return "swiglu_oai" if alpha == SWIGLU_ALPHA and limit == SWIGLU_LIMIT else None
    if gate != "_default_apply_gate" or not experts.is_concatenated:
        return None
    if experts.act_fn is functional.silu:
        return "silu"
    return activation_name(type(experts.act_fn))


@constant_under_dynamo
def _gate_name(kind: Any) -> str | None:
    gate = kind._apply_gate
    return (
        gate.__qualname__ if getattr(gate, "__module__", "").startswith("transformers.") else None
    )


@constant_under_dynamo
def activation_name(kind: type) -> str | None:
    """Ours for a module of that class, if we have one."""
    return _ACTIVATIONS.get((kind.__module__, kind.__name__))


def _view(weight: Tensor | Quantized) -> Tensor | Quantized:
    if not isinstance(weight, Quantized):
        return weight.data
    weight.values, weight.scale = weight.values.data, weight.scale.data
    weight.zero_point = None if weight.zero_point is None else weight.zero_point.data
    return weight
