"""Our entry in transformers' experts interface: which calls it takes, and how a model gets it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from warpwave.arrays.torch_internals import (
    constant_under_dynamo,
    in_forward_mode,
    in_func_transform,
    is_any_autocast_enabled,
    is_jit_tracing,
)
from warpwave.ops.gemm.layouts import VECTOR
from warpwave.torch import policy
from warpwave.torch.experts.computing import compute, needs_gradient
from warpwave.torch.experts.weights import (
    dense_experts,
    dispatch_of,
    is_experts,
    parameter_names,
    weight_names,
    weights_obstacle,
)
from warpwave.torch.serving import is_dense

NAME = "warpwave"
_FORMER = "_warpwave_former"
_ID_TYPES = (torch.int32, torch.int64)
_FACTOR_TYPES = (torch.float32, torch.bfloat16, torch.float16)


class _Former:
    """The implementation that a module had, which keeps the calls that we do not take."""

    def __init__(self, kind: type, implementation: str | None) -> None:
        self.kind, self.implementation = kind, implementation
        dispatch = dispatch_of(kind)
        interface = dispatch["experts_interface"]
        interface.register(NAME, experts_forward)  # here, so that loading a pickle does it too
        self.forward = interface.get(implementation, dispatch["original_forward"])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Former, (self.kind, self.implementation)


def experts_forward(
    self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """It has the signature of transformers' own implementations."""
    if _takes(self, hidden_states, top_k_index, top_k_weights):
        return compute(self, hidden_states, top_k_index, top_k_weights)
    # A model that was built from an optimised one's configuration has had no other.
    former = getattr(self, _FORMER, None) or _Former(type(self), "eager")
    return former.forward(self, hidden_states, top_k_index, top_k_weights)


def install(model: nn.Module) -> None:
    # One configuration names the implementation of all its modules, and others have none of ours.
    kinds: dict[Any, type] = {one: type(one) for one in model.modules()}
    foreign = [one.config for one in kinds if dispatch_of(kinds[one]) and not is_experts(one)]
    chosen = [one for one in dense_experts(model) if not any(one.config is c for c in foreign)]
    for experts in chosen:
        if (present := experts.config._experts_implementation) != NAME:
            vars(experts)[_FORMER] = _Former(type(experts), present)
        elif _FORMER not in vars(experts):
            vars(experts)[_FORMER] = _Former(type(experts), "eager")
        _lay_out(experts, 1)
    for experts in chosen:
        _choose(experts, NAME)


def uninstall(model: nn.Module) -> None:
    for experts in dense_experts(model):
        if former := vars(experts).pop(_FORMER, None):
            _lay_out(experts, 2)
            if experts.config._experts_implementation == NAME:  # or the user has chosen since
                _choose(experts, former.implementation)


def refusal(experts: Any, device: torch.device | None = None) -> str | None:
    """Why we take none of a dense module's calls, on its own device or the one it is loaded to."""
    if (present := experts.config._experts_implementation) != NAME:
        return f"the experts' implementation is {present!r}, and only optimize makes it ours"
    if reason := weights_obstacle(experts):
        return reason
    down = experts.down_proj
    if is_any_autocast_enabled():
        return "under autocast, the experts stay with transformers"
    return policy.experts_inability(down.dtype, device or down.device, _is_aligned(experts))


def _takes(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> bool:
    if is_any_autocast_enabled() or in_forward_mode() or in_func_transform() or _is_exported():
        return False
    if not (is_dense(x) and is_dense(ids) and is_dense(weights)) or weights_obstacle(experts):
        return False
    if needs_gradient(experts, x, weights) or not _can_run(x.dtype, x.device, _is_aligned(experts)):
        return False
    for name in parameter_names(experts):
        parameter = getattr(experts, name)
        if parameter.dtype != x.dtype or parameter.device != x.device:
            return False
    return (
        x.ndim == ids.ndim == 2
        and ids.shape == weights.shape
        and ids.dtype in _ID_TYPES
        and weights.dtype in _FACTOR_TYPES
        and ids.device == weights.device == x.device
    )


@constant_under_dynamo
def _is_exported() -> bool:
    """Dynamo 2.11 would trace `is_exporting` as always true."""
    return bool(is_exporting() or is_jit_tracing())


@constant_under_dynamo
def _can_run(dtype: torch.dtype, device: torch.device, is_aligned: bool) -> bool:
    return policy.experts_inability(dtype, device, is_aligned) is None


def _is_aligned(experts: Any) -> bool:
    """Each of these two sizes is the K of one weight."""
    _, rows, columns = experts.down_proj.shape
    return not (rows % VECTOR or columns % VECTOR)


def _choose(experts: Any, implementation: str | None) -> None:
    # A plain name would also be given to the configurations within this one.
    experts.config._experts_implementation = {"": implementation}


def _lay_out(experts: Any, axis: int) -> None:
    """Makes that axis of the transposed (E, K, N) weights contiguous, and keeps their shape."""
    for name in weight_names(experts) if experts.is_transposed else ():
        weight = experts._parameters.get(name)
        if is_dense(weight) and weight.ndim == 3 and not weight.is_meta:
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.transpose(axis, 2).contiguous().transpose(axis, 2)
