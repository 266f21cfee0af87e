"""Reads quantised layers within transformers' `from_pretrained`, which does all the rest.

Our quantizer has a name that no checkpoint uses, so registering it changes no one else's loads.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoModelForCausalLM
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpwave.core import UnsupportedError
from warpwave.torch import layers
from warpwave.torch.quantization.checkpoints import UNUSED, Reader, reader_for
from warpwave.torch.quantization.layer import NARROW_TYPES, QuantizedLinear
from warpwave.torch.quantization.quantizing import METHOD, mark

_NAME = "warpwave-reader"
# A tensor of any other type is a part of a quantised weight, or an index.
_PLAIN_TYPES = (torch.float64, torch.float32, *NARROW_TYPES)


def load_quantized(
    path: str, config: Any, settings: dict[str, Any], device: torch.device, options: dict[str, Any]
) -> Any:
    """Its quantised layers are on the device, and the rest on the CPU."""
    reader_for(settings)
    for name in ("device_map", "quantization_config", "ignore_mismatched_sizes"):
        if options.get(name):
            raise ValueError(f"{name} cannot be given for a quantised checkpoint")
    kind: Any = AutoModelForCausalLM
    if settings["quant_method"] == METHOD:  # any model may have been quantised and saved
        kind = getattr(transformers, (config.architectures or [""])[0], kind)
    elif options.get("dtype") in (None, "auto"):
        options["dtype"] = config.dtype if config.dtype in NARROW_TYPES else torch.bfloat16
    config = copy.deepcopy(config)
    vars(config.get_text_config(decoder=True)).pop("quantization_config", None)
    config.quantization_config = {"quant_method": _NAME, "settings": settings}
    model, found = kind.from_pretrained(path, config=config, output_loading_info=True, **options)
    loader = model.hf_quantizer
    for fault, keys in (("lacks", "missing_keys"), ("has no place for", "unexpected_keys")):
        if names := sorted(found[keys]):
            subject = "the checkpoint" if keys == "missing_keys" else type(model).__name__
            raise ValueError(f"{subject} {fault} {len(names)} tensors, such as {names[0]}")
    for name in ("hf_quantizer", "is_quantized", "quantization_method"):
        vars(model).pop(name, None)
    for module in model.modules():
        for name in ("quantization_config", "_is_quantized"):
            getattr(vars(module).get("config"), "__dict__", {}).pop(name, None)
    if loader.fill(model, device):
        mark(model)
    return model


@register_quantization_config(_NAME)
class _Settings(QuantizationConfigMixin):
    def __init__(self, settings: dict[str, Any], quant_method: Any = _NAME) -> None:
        self.quant_method, self.settings = quant_method, settings


class _Vacancy(nn.Module):  # type: ignore[misc]
    """Stands for a quantised layer while transformers loads, so that it allocates no weight."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        # Some models initialise these by name. They are on the meta device, and not registered.
        self.__dict__.update(weight=layer.weight, bias=layer.bias)


@register_quantizer(_NAME)
class _Loader(HfQuantizer):
    is_trainable = False

    def is_serializable(self) -> bool:
        return False

    def _process_model_before_weight_loading(self, model: Any, **context: Any) -> None:
        settings: Any = self.quantization_config
        self._reader: Reader = reader_for(settings.settings)
        self._tensors = _tensors_in(context["checkpoint_files"])
        # By the checkpoint's name for each: the model's, and the layer without storage.
        self._layers: dict[str, tuple[str, nn.Module]] = {}
        renamings = [
            one for one in get_model_conversion_mapping(model) if isinstance(one, WeightRenaming)
        ]
        for key in self._tensors:
            owner, _, last = key.rpartition(".")
            if last in self._reader.marks and owner not in self._layers:
                name, layer = self._layers[owner] = _linear_named(model, owner, renamings)
                model.set_submodule(name, _Vacancy(layer))
        taken = {
            f"{owner}.{one}" for owner in self._layers for one in (*self._reader.names, "bias")
        }
        for key in self._tensors.keys() - taken:
            if key.endswith("weight") and (dtype := self._tensors[key]().dtype) not in _PLAIN_TYPES:
                raise ValueError(f"the checkpoint has {key} in {dtype}, but no scales for it")
        ours = (*self._reader.names, "bias")
        names = {*self._layers, *(name for name, _ in self._layers.values())}
        patterns = [f"^{re.escape(name)}\\.({'|'.join(ours)})$" for name in names]
        patterns.append(f"\\.({'|'.join(UNUSED)})$")
        known = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*known, *patterns}

    def fill(self, model: nn.Module, device: torch.device) -> int:
        """Returns the number of quantised layers."""
        for owner, (name, layer) in self._layers.items():
            keys = {one: f"{owner}.{one}" for one in (*self._reader.names, "bias")}
            tensors = {
                one: self._tensors[key]().to(device, copy=True)  # and so no longer the file's
                for one, key in keys.items()
                if key in self._tensors
            }
            try:
                model.set_submodule(name, self._layer(name, layer, tensors))
            except KeyError as error:
                raise ValueError(f"the checkpoint lacks {owner}.{error.args[0]}") from None
            except (TypeError, ValueError) as error:
                raise type(error)(f"{owner}: {error}") from error
        return len(self._layers)

    def _layer(self, name: str, layer: Any, tensors: dict[str, Tensor]) -> nn.Module:
        weight, quantizes_input = self._reader.read(name, layer, tensors)
        shape = tuple(layer.weight.shape)[:: -1 if layers.is_transposed(type(layer)) else 1]
        if weight.shape != shape:
            raise ValueError(f"its weight has shape {weight.shape}: the model needs {shape}")
        if not weight.scale.isfinite().all():
            raise ValueError("its scales have NaN or infinity")
        if layer.bias is not None:
            if (bias := tensors["bias"]).shape != shape[:1]:
                raise ValueError(f"its bias has shape {tuple(bias.shape)}: expected {shape[:1]}")
            layer.bias = nn.Parameter(bias.to(layer.weight.dtype))
        elif "bias" in tensors and tensors["bias"].any():  # AutoGPTQ writes zeros for none
            raise ValueError("it has a bias, and the model's layer has none")
        ours = QuantizedLinear.take_over(layer, weight, quantizes_input, layer.weight.dtype)
        return ours.eval()


def _linear_named(model: Any, owner: str, renamings: list[Any]) -> tuple[str, nn.Module]:
    """transformers renames some models' layers, and a body's checkpoint lacks the body's name."""
    key = f"{owner}.weight"
    for renaming in renamings:
        key, _ = renaming.rename_source_key(key)
    renamed = key.removesuffix(".weight")
    for name in (renamed, f"{model.base_model_prefix}.{renamed}", owner):
        try:
            layer = model.get_submodule(name)
        except AttributeError:
            continue
        if layers.is_replaceable(type(layer)):
            return name, layer
    raise UnsupportedError(
        f"the checkpoint quantises {owner}, which is no linear layer of {type(model).__name__}:"
        " we cannot read quantised embeddings or mixtures of experts"
    )


def _tensors_in(files: Iterable[str]) -> dict[str, Callable[[], Tensor]]:
    """Each is mapped into memory, and so read only when it is used."""
    tensors: dict[str, Callable[[], Tensor]] = {}
    for path in files:
        if path.endswith(".safetensors"):
            file: Any = safe_open(path, "pt")
            tensors |= {key: functools.partial(file.get_tensor, key) for key in file.keys()}  # noqa: SIM118
        else:
            state = torch.load(path, "cpu", weights_only=True, mmap=True)
            tensors |= {key: functools.partial(state.get, key) for key in state}
    return tensors
