"""Joins the weights of layers that read the same input, in memory that the layers then share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from warpwave.api import Quantized
from warpwave.arrays.torch_internals import state_dict_hooks
from warpwave.torch.quantization.grids import common_grids
from warpwave.torch.quantization.layer import PARTS, QuantizedLinear


def merge_obstacle(layers: Sequence[Any]) -> str | None:
    if len({one.bias is None for one in layers}) > 1:
        return "only some of the layers that would be merged have a bias"
    if len(set(map(_scheme, layers))) > 1:
        return "the layers that would be merged are not quantised alike"
    first, *others = [one.weight_order if _scheme(one) else None for one in layers]
    if first is not None and not all(torch.equal(first, order) for order in others):
        return "the layers that would be merged have their columns in different orders"
    return None


def merged(layers: Sequence[Any]) -> tuple[Tensor | Quantized, Tensor | None]:
    """The weight and the bias, of layers without a `merge_obstacle`."""
    for layer in layers if len(layers) > 1 else ():
        if _separate_storages not in state_dict_hooks(layer).values():
            layer.register_state_dict_post_hook(_separate_storages)
    bias = None if layers[0].bias is None else _joined([layer.bias for layer in layers])
    if isinstance(layers[0], QuantizedLinear):
        return _joined_quantized(layers), bias
    return _joined([layer.weight for layer in layers]), bias


def separate(layer: nn.Module) -> None:
    """Gives each parameter that is a part of a merged one its own storage again."""
    for one in layer.parameters():
        if type(one) is nn.Parameter and one.untyped_storage().nbytes() > one.nbytes:
            with torch.inference_mode(one.is_inference()):
                one.data = one.data.clone()


def remove_hooks(model: nn.Module) -> None:
    for hooks in map(state_dict_hooks, model.modules()):
        for key in [key for key, hook in hooks.items() if hook is _separate_storages]:
            del hooks[key]


def _scheme(layer: Any) -> tuple[object, ...] | None:
    """All that must be equal. Blocks' rows and zero points can be made so."""
    if not isinstance(layer, QuantizedLinear):
        return None
    columns, is_in_order = min(layer.block[1], layer.in_features), layer.weight_order is None
    return layer.format, columns, layer.weight_scale.dtype, is_in_order, layer.quantizes_input


def _joined_quantized(layers: Sequence[QuantizedLinear]) -> Quantized:
    if len(layers) > 1:
        with torch.inference_mode(layers[0].weight_values.is_inference()):
            _give_one_grid(layers)
    whole = layers[0].quantized
    whole.shape = sum(layer.out_features for layer in layers), layers[0].in_features
    whole.values, whole.scale, whole.zero_point = (
        None if arrays[0] is None else _joined(arrays)
        for arrays in ([getattr(layer, name) for layer in layers] for name in PARTS[:3])
    )
    whole.order = None if whole.order is None else whole.order.data
    return whole


def _give_one_grid(layers: Sequence[QuantizedLinear]) -> None:
    rows, grids = common_grids([layer.quantized for layer in layers], are_joined=True)
    for layer, (scale, zero_point) in zip(layers, grids, strict=True):
        # Every `generate` comes here, and assigning a buffer is slow.
        if scale is not layer.weight_scale or zero_point is not layer.weight_zero_point:
            layer.block = rows, layer.block[1]
            layer.weight_scale, layer.weight_zero_point = scale, zero_point


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """All their rows as one tensor. If they do not follow each other in memory, they are moved."""
    if len(parts) == 1:
        return parts[0].data
    first, sizes = parts[0], [len(part) for part in parts]
    storage, end = first.untyped_storage().data_ptr(), first.data_ptr()
    for part in parts:
        place = part.untyped_storage().data_ptr(), part.data_ptr()
        if place != (storage, end) or not part.is_contiguous():
            break
        end += part.nbytes
    else:
        flat = first.data.as_strided((sum(part.numel() for part in parts),), (1,))
        return flat.view(sum(sizes), *first.shape[1:])
    # Or a `generate` in inference mode would leave weights that cannot be trained.
    with torch.inference_mode(first.is_inference()):
        whole = torch.cat([part.data for part in parts])
        for part, rows in zip(parts, whole.split(sizes), strict=True):
            part.data = rows
    return whole


def _separate_storages(layer: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    """Gives each part in a `state_dict` a storage that spans only its own share of the memory.

    Savers take tensors with one storage for tied ones: accelerate's would keep only the first.
    """
    for name in ("weight", "bias", *PARTS):
        part: Any = state.get(prefix + name)
        if type(part) is Tensor and part.is_contiguous() and part is not layer._buffers.get(name):
            storage, start = part.untyped_storage(), part.storage_offset() * part.itemsize
            if storage.nbytes() > part.nbytes:
                own = storage[start : start + part.nbytes]
                state[prefix + name] = part.new_empty(0).set_(own, 0, part.shape, part.stride())
