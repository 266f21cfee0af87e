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

from warpwave import api
from warpwave.core import UnsupportedError
from warpwave.torch import layers
from warpwave.torch.experts.weights import is_experts, parameter_names
from warpwave.torch.quantization.checkpoints import (
    UNUSED,
    Reader,
    Stored,
    naming,
    reader_for,
    require_sound,
)
from warpwave.torch.quantization.expert_checkpoints import StoredExperts
from warpwave.torch.quantization.experts import take_over
from warpwave.torch.quantization.layer import NARROW_TYPES, QuantizedLinear
from warpwave.torch.quantization.quantizing import METHOD, ROUTERS, mark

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
        # By the checkpoint's name for each: the model's, and the module without storage.
        self._layers: dict[str, tuple[str, nn.Module]] = {}
        self._routers: dict[str, tuple[str, nn.Module]] = {}
        self._experts: dict[str, tuple[str, nn.Module]] = {}
        known = model._keys_to_ignore_on_load_unexpected or ()
        self._vacate(model, known)
        ours, single = (*self._reader.names, "bias"), self._layers | self._routers
        taken = {f"{owner}.{one}" for owner in single for one in ours}
        below_experts = tuple(f"{prefix}." for prefix in self._experts)
        for key in self._tensors.keys() - taken:
            if not key.endswith(("weight", "_proj")) or key.startswith(below_experts):
                continue
            if (dtype := self._tensors[key]().dtype) not in _PLAIN_TYPES and not _is_in(key, known):
                if key.endswith("_proj"):
                    raise UnsupportedError(
                        f"the checkpoint has {key} in {dtype}: we read quantised experts that share"
                        " one tensor only in gpt-oss's MXFP4"
                    )
                raise ValueError(f"the checkpoint has {key} in {dtype}, but no scales for it")
        patterns = [f"^{re.escape(name)}\\.({'|'.join(ours)})$" for name in _names(single)]
        patterns += [f"^{re.escape(name)}\\." for name in _names(self._experts)]
        patterns.append(f"\\.({'|'.join(UNUSED)})$")
        model._keys_to_ignore_on_load_unexpected = {*known, *patterns}

    def _vacate(self, model: Any, unused: Iterable[str]) -> None:
        """Finds the quantised modules, and takes their weights out of transformers' sight."""
        renamings = [
            one for one in get_model_conversion_mapping(model) if isinstance(one, WeightRenaming)
        ]
        seen = set()
        for key in self._tensors:
            owner, _, last = key.rpartition(".")
            if last not in self._reader.marks or owner in seen:
                continue
            seen.add(owner)
            if any(one in self._experts for one in _ancestors(owner)):
                continue
            if not (found := _module_named(model, owner, renamings)):
                if _is_in(key, unused):  # such as DeepSeek's layer for multi-token prediction
                    continue
                raise UnsupportedError(
                    f"the checkpoint quantises {owner}, which is no linear layer, router or expert"
                    f" of {type(model).__name__}: we cannot read quantised embeddings, or mixtures"
                    " of experts that lack transformers' experts interface"
                )
            prefix, name, module = found
            if is_experts(module):
                self._experts[prefix] = name, module
                _hide(module, parameter_names(module))
            elif layers.is_replaceable(type(module)):
                self._layers[owner] = name, module
                model.set_submodule(name, _Vacancy(module))
            else:
                self._routers[owner] = name, module
                _hide(module, ["weight"])

    def fill(self, model: nn.Module, device: torch.device) -> int:
        """Returns the number of modules that stay quantised."""
        for owner, (name, layer) in self._layers.items():
            with naming(owner):
                model.set_submodule(name, self._layer(name, layer, self._read(owner, device)))
        for owner, (name, router) in self._routers.items():
            with naming(owner):
                weight, _ = self._weight(name, nn.Linear, router, self._read(owner, device))
            # The router multiplies by its weight itself, and that is small.
            router.weight = nn.Parameter(api.dequantize(weight, router.weight.dtype))
        for prefix, (_, experts) in self._experts.items():
            below = {
                key[len(prefix) + 1 :]: read
                for key, read in self._tensors.items()
                if key.startswith(f"{prefix}.")
            }
            stored = StoredExperts(experts, prefix, below, self._reader, device).read()
            take_over(experts, stored, experts.down_proj.dtype)
        return len(self._layers) + len(self._experts)

    def _read(self, owner: str, device: torch.device) -> dict[str, Tensor]:
        return {
            one: self._tensors[key]().to(device, copy=True)  # and so no longer the file's
            for one in (*self._reader.names, "bias")
            if (key := f"{owner}.{one}") in self._tensors
        }

    def _weight(self, name: str, kind: type, module: Any, tensors: dict[str, Tensor]) -> Stored:
        weight, _ = stored = self._reader.read(name, kind, tensors)
        shape = tuple(module.weight.shape)[:: -1 if layers.is_transposed(kind) else 1]
        require_sound(weight, shape)
        has_bias = "bias" in tensors and tensors["bias"].any()  # AutoGPTQ writes zeros for none
        if has_bias and getattr(module, "bias", None) is None:
            raise ValueError("it has a bias, and the model's layer has none")
        return stored

    def _layer(self, name: str, layer: Any, tensors: dict[str, Tensor]) -> nn.Module:
        weight, quantizes_input = self._weight(name, type(layer), layer, tensors)
        shape = weight.shape
        if layer.bias is not None:
            if (bias := tensors["bias"]).shape != shape[:1]:
                raise ValueError(f"its bias has shape {tuple(bias.shape)}: expected {shape[:1]}")
            layer.bias = nn.Parameter(bias.to(layer.weight.dtype))
        ours = QuantizedLinear.take_over(layer, weight, quantizes_input, layer.weight.dtype)
        return ours.eval()


def _module_named(model: Any, owner: str, renamings: list[Any]) -> tuple[str, str, Any] | None:
    """The module that holds this weight, after its names in the checkpoint and in the model.

    transformers renames some models' layers, and a body's checkpoint lacks the body's name.
    """
    key = f"{owner}.weight"
    for renaming in renamings:
        key, _ = renaming.rename_source_key(key)
    renamed = key.removesuffix(".weight")
    for whole in (renamed, f"{model.base_model_prefix}.{renamed}", owner):
        for prefix, name in zip(_ancestors(owner), _ancestors(whole), strict=False):
            try:
                module = model.get_submodule(name)
            except AttributeError:
                continue
            is_layer = layers.is_replaceable(type(module)) or _is_router(name, module)
            if is_experts(module) or (name == whole and is_layer):
                return prefix, name, module
    return None


def _ancestors(name: str) -> list[str]:
    """With itself, and as far up as from `experts.0.down_proj` to `experts`."""
    return [name.rsplit(".", steps)[0] for steps in range(3)]


def _is_router(name: str, module: nn.Module) -> bool:
    return name.rpartition(".")[2] in ROUTERS and "weight" in module._parameters


def _hide(module: nn.Module, names: Iterable[str]) -> None:
    """As in a `_Vacancy`, but transformers still loads the rest of the module."""
    vars(module).update({name: module._parameters.pop(name) for name in names})


def _names(modules: dict[str, tuple[str, nn.Module]]) -> set[str]:
    return {*modules, *(name for name, _ in modules.values())}


def _is_in(key: str, patterns: Iterable[str]) -> bool:
    return any(re.search(pattern, key) for pattern in patterns)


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
