"""The classes of swapped layers. Each decides on every call, so it may be moved or cast later."""

import functools
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting
from torch.nn import functional

from warpwave.arrays.torch_internals import has_function_mode
from warpwave.runtime.dispatch import guarded, observers
from warpwave.torch.serving import learn_bounds, overrides, serve


class Linear(nn.Linear):  # type: ignore[misc]
    """An `nn.Linear` whose calls run through `ww.linear` where that is faster."""

    _is_small_head = False  # see `policy.small_heads`
    # Of its bounds in `guarded`. Asking for the weight's identity instead costs ViT 1.5%.
    _bounds_key = cast(object, None)  # TorchScript refuses an attribute annotated as `object`

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not is_scripting():
            parameters = self._parameters  # `_weight_and_bias`, inline
            if "weight" in parameters and "bias" in parameters:
                weight, bias = parameters["weight"], parameters["bias"]
            else:
                weight, bias = self.weight, self.bias
            # Inside a model each question costs half a microsecond, and a layer of ViT 60 in all.
            # So the commonest refusal stands here, and asks as little as it can.
            if type(input) is Tensor and not (is_dynamo_compiling() or overrides or observers):
                if not has_function_mode():
                    least, most = guarded.get(self._bounds_key) or self._learn_bounds(weight)
                    elements = input.numel()  # a tensor under `jit.trace`
                    if type(elements) is int and not least <= elements <= most:
                        return functional.linear(input, weight, bias)
                if self._is_small_head and weight.is_cuda:
                    return functional.linear(input, weight, bias)
            result = serve(input, weight, bias, False)
            return functional.linear(input, weight, bias) if result is None else result
        return functional.linear(input, self.weight, self.bias)

    def _learn_bounds(self, weight: Any) -> tuple[Any, ...]:
        return learn_bounds(self.__dict__.setdefault("_bounds_key", object()), weight)

    # The bounds end with the weight's storage, but someone else may keep that when we let go of it.
    def _apply(self, *arguments: Any, **options: Any) -> Any:
        guarded.pop(self._bounds_key, None)
        return super()._apply(*arguments, **options)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        guarded.pop(self._bounds_key, None)
        super().register_parameter(name, param)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state.pop("_bounds_key", None)
        return state


class Transposed(nn.Module):  # type: ignore[misc]
    """Goes before `Conv1D`, whose weight is K×N and whose `nf` is N."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = _weight_and_bias(self)
        result = serve(x, weight, bias, True)
        if result is not None:
            return result
        shape = x.shape
        return torch.addmm(bias, x.view(-1, shape[-1]), weight).view(*shape[:-1], self.nf)


class _BiasApart(nn.Module):  # type: ignore[misc]
    """Goes before a class that rounds the product before it adds the bias."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not is_scripting():
            weight, bias = _weight_and_bias(self)
            result = serve(input, weight, bias, False)
            if result is not None:
                return result
        else:
            weight, bias = self.weight, self.bias
        product = functional.linear(input, weight)
        return product if bias is None else product + bias


# Other libraries' layers, by the names of their `forward`, so that we need not import them.
_FOREIGN = {
    ("transformers.pytorch_utils", "Conv1D.forward"): Transposed,
    ("transformers.models.falcon.modeling_falcon", "FalconLinear.forward"): _BiasApart,
}
# For each class that `swapped_class` has returned, the one that it stands for.
ORIGINALS: dict[type, type] = {Linear: nn.Linear}


def is_linear(kind: Any) -> bool:
    """Whether we know that the `forward` of this unswapped class computes `F.linear`."""
    is_torchs = issubclass(kind, nn.Linear) and kind.forward is nn.Linear.forward
    return is_torchs or _forward_name(kind) in _FOREIGN


def is_replaceable(kind: type) -> bool:
    """Whether this class, swapped or not, is a linear layer and no more than that."""
    kind = ORIGINALS.get(kind, kind)
    return kind is nn.Linear or (_forward_name(kind) in _FOREIGN and "forward" in vars(kind))


def is_transposed(kind: type) -> bool:
    return _FOREIGN.get(_forward_name(ORIGINALS.get(kind, kind))) is Transposed


@functools.cache
def swapped_class(original: Any) -> type:
    if original is nn.Linear:
        return Linear

    def reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
        # Pickle cannot find a class that is made here by its name.
        return _blank_layer, (original,), layer.__getstate__()

    ours = _FOREIGN.get(_forward_name(original))
    bases = (ours, original) if ours else (original, Linear)
    swapped = type(original.__name__, bases, {"__reduce_ex__": reduce})
    ORIGINALS[swapped] = original
    return swapped


def _weight_and_bias(layer: nn.Module) -> tuple[Any, Any]:
    # `nn.Module.__getattr__` takes longer than our decision, so skipping it pays for that.
    parameters = layer._parameters
    if "weight" in parameters and "bias" in parameters:
        return parameters["weight"], parameters["bias"]
    return layer.weight, layer.bias  # pruned, parametrised or replicated


def _forward_name(kind: Any) -> tuple[str, str]:
    forward = getattr(kind, "forward", None)  # a scripted module's class has none
    return getattr(forward, "__module__", ""), getattr(forward, "__qualname__", "")


def _blank_layer(original: type) -> object:
    return object.__new__(swapped_class(original))
