"""Which models the fused path covers, and why it cannot run one as it stands."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn
from torch.torch_version import TorchVersion

from warpwave.arrays.torch_internals import forward_hooks, has_global_hooks
from warpwave.ops.attention.problem import MAX_HEAD_SIZE, TYPES
from warpwave.ops.top_experts.problem import MAX_EXPERTS
from warpwave.torch import hooks, layers, policy
from warpwave.torch.experts.weights import (
    activation_name,
    dispatch_of,
    is_experts,
    is_quantized,
    moe_arguments,
)
from warpwave.torch.generation.merging import merge_obstacle
from warpwave.torch.quantization.experts import QuantizedExperts
from warpwave.torch.quantization.layer import NARROW_TYPES, QuantizedLinear, QuantizedWeight
from warpwave.torch.serving import is_dense


@dataclass(frozen=True)
class Architecture:
    """How it differs from Llama, whose modules' names it shares. Biases are found by looking.

    So is a mixture of experts, whose `mlp` has `experts` and a softmax router called `gate`.
    """

    qk_norm: Literal["each head", "all heads"] | None = None  # what one mean spans
    window: str | None = None  # the path from an attention module to its sliding window
    clip: str | None = None  # and to the bound on its queries, keys and values


# Older ones do not say whether a cache is the caller's, who expects it to be filled.
_OLDEST_TRANSFORMERS = "5.17.0"
_MODELS = "transformers.models."
ARCHITECTURES = {
    "llama.modeling_llama.LlamaForCausalLM": Architecture(),
    "mistral.modeling_mistral.MistralForCausalLM": Architecture(window="config.sliding_window"),
    "qwen2.modeling_qwen2.Qwen2ForCausalLM": Architecture(window="sliding_window"),
    "qwen3.modeling_qwen3.Qwen3ForCausalLM": Architecture("each head", "sliding_window"),
    "mixtral.modeling_mixtral.MixtralForCausalLM": Architecture(window="config.sliding_window"),
    "qwen3_moe.modeling_qwen3_moe.Qwen3MoeForCausalLM": Architecture("each head", "sliding_window"),
    "olmoe.modeling_olmoe.OlmoeForCausalLM": Architecture("all heads", clip="config.clip_qkv"),
}
_QUANTIZED_MODULES = (QuantizedLinear, QuantizedWeight)
_TORCH_MODULES = (nn.Linear, layers.Linear, *_QUANTIZED_MODULES, nn.Embedding, nn.ModuleList)
_PLAIN_ATTENTION = ("eager", "sdpa", "flash_attention", "flex_attention")
# Once a call has asked for hidden states, transformers leaves these hooks in place, doing nothing.
_IDLE_HOOKS = "transformers.utils.output_capturing"


def architecture_of(model: nn.Module) -> Architecture | None:
    kind = type(model)
    return ARCHITECTURES.get(f"{kind.__module__}.{kind.__qualname__}".removeprefix(_MODELS))


def is_mixture(mlp: nn.Module) -> bool:
    return hasattr(mlp, "experts")


def merged_layers(block: Any) -> list[list[nn.Linear]]:
    """The groups of a transformer block's layers that read the same input: QKV, and gate and up."""
    attention, mlp = block.self_attn, block.mlp
    qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
    return [qkv] if is_mixture(mlp) else [qkv, [mlp.gate_proj, mlp.up_proj]]


def obstacle(model: Any) -> str | None:
    if not architecture_of(model):
        known = ", ".join(name.rpartition(".")[2] for name in ARCHITECTURES)
        return f"{type(model).__name__} is none of {known}"
    if TorchVersion(version := sys.modules["transformers"].__version__) < _OLDEST_TRANSFORMERS:
        return f"transformers {version} is older than {_OLDEST_TRANSFORMERS}"
    if has_global_hooks():
        return "a hook is registered for all modules"
    weights, quantized, home = [], [], type(model).__module__
    for name, module in model.named_modules():
        if reason := _module_obstacle(module, home, name.endswith("act_fn")):
            return f"{name or 'the model'} {reason}"
        weights += module.parameters(recurse=False)
        if type(module) in _QUANTIZED_MODULES:
            quantized.append(module.weight_values)
    return _weights_obstacle(weights, quantized) or _settings_obstacle(model)


def _module_obstacle(module: nn.Module, home: str, is_activation: bool) -> str | None:
    kind = type(module)
    if kind.__bases__[0] is QuantizedExperts and kind.forward is QuantizedExperts.forward:
        kind = kind.__bases__[-1]  # the class that it had
    if is_activation:
        is_known = activation_name(kind) is not None
    else:
        is_known = kind in _TORCH_MODULES or kind.__module__ == kind.forward.__module__ == home
    if not is_known:
        return f"is a {kind.__module__}.{kind.__name__}, or its class has been patched"
    if "_hf_hook" in vars(module):
        return "has a hook of accelerate"
    if not hooks.runs_its_class(module):
        return "has had its forward replaced"
    if any(getattr(hook, "__module__", "") != _IDLE_HOOKS for hook in forward_hooks(module)):
        return "has a hook"
    return "has a max_norm" if kind is nn.Embedding and module.max_norm else None


def _weights_obstacle(weights: list[torch.Tensor], quantized: list[torch.Tensor]) -> str | None:
    if not all(map(is_dense, weights)):
        return "some weights are sparse, or a tensor subclass such as a quantised one"
    (dtype, device), *others = {(weight.dtype, weight.device) for weight in weights}
    if others or any(values.device != device for values in quantized):
        return "the weights have several types, or lie on several devices"
    if (name := str(dtype).removeprefix("torch.")) not in TYPES:
        return f"the weights are {name}, and none of {', '.join(TYPES)}"
    if quantized and dtype not in NARROW_TYPES:
        return f"the model is {name}, and quantised kernels take only 16-bit inputs"
    backend = policy.backend_of(device)
    if isinstance(backend, str):
        return backend
    if not (backend.target.is_cpu or backend.target.has_tensor_cores):
        return f"we have no tensor-core kernel for {backend.target.arch}"
    return None


def _settings_obstacle(model: Any) -> str | None:
    config = model.config
    if not str(config._attn_implementation).startswith(_PLAIN_ATTENTION):
        return f"the attention is {config._attn_implementation!r}"
    if not getattr(config, "is_causal", True):
        return "the attention is not causal"
    if getattr(config, "output_router_logits", False):
        return "the configuration has output_router_logits"
    for block in model.model.layers:
        attention = block.self_attn
        if attention.training and attention.attention_dropout:
            return "the attention has dropout, since the model is in training mode"
        if attention.head_dim > MAX_HEAD_SIZE or attention.head_dim % 2:
            return f"the heads have {attention.head_dim} elements"
        for group in merged_layers(block):
            if reason := merge_obstacle(group):
                return reason
        if is_mixture(block.mlp) and (reason := _mixture_obstacle(block.mlp)):
            return reason
    return None


def _mixture_obstacle(mlp: Any) -> str | None:
    if mlp.training and getattr(mlp, "jitter_noise", 0):
        return "the routers have jitter noise, since the model is in training mode"
    experts, router = mlp.experts, mlp.gate
    if not is_experts(experts):
        return f"the experts are a {type(experts).__name__}"
    if not (is_quantized(experts) or _has_plain_implementation(experts)):
        return f"the experts' implementation is {experts.config._experts_implementation!r}"
    if isinstance(arguments := moe_arguments(experts), str):
        return arguments
    if (count := arguments.down.shape[0]) != len(router.weight):
        return f"a router chooses among {len(router.weight)} experts, but its layer has {count}"
    if not 1 <= router.top_k <= count <= MAX_EXPERTS:
        return f"a router chooses {router.top_k} of {count} experts"
    return None


def _has_plain_implementation(experts: Any) -> bool:
    """One that a user has registered may compute anything."""
    kind: type = type(experts)
    dispatch, name = dispatch_of(kind), experts.config._experts_implementation
    forward = dispatch["experts_interface"].get(name, dispatch["original_forward"])
    return str(getattr(forward, "__module__", "")).startswith(("transformers.", "warpwave."))
