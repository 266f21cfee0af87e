"""Reads the quantised experts of one layer, however a checkpoint lays them out."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from warpwave.api import Quantized
from warpwave.core import UnsupportedError
from warpwave.torch.experts.weights import QUANTIZED_NAMES, Projection, projections, weight_names
from warpwave.torch.quantization.checkpoints import (
    UNUSED,
    Mxfp4,
    Ours,
    Reader,
    naming,
    require_sound,
)
from warpwave.torch.quantization.experts import halves, reordered_bias, stacked
from warpwave.torch.quantization.layer import QuantizedWeight

# An expert's gate, up and down layers, in the checkpoints that have a module for each expert.
_LAYER_NAMES = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


class StoredExperts:
    """`tensors` are those below `prefix` in the checkpoint, by the rest of their names."""

    def __init__(
        self,
        experts: Any,
        prefix: str,
        tensors: Mapping[str, Callable[[], Tensor]],
        reader: Reader,
        device: torch.device,
    ) -> None:
        self._experts, self._prefix, self._reader, self._device = experts, prefix, reader, device
        self._unread = dict(tensors)
        self._wanted = projections(experts)  # without storage

    def read(self) -> list[Projection]:
        if isinstance(self._reader, Ours):
            layers = [self._ours(name) for name in QUANTIZED_NAMES]
        else:
            layers = self._mxfp4() if isinstance(self._reader, Mxfp4) else self._one_by_one()
            self._refuse_surplus()
        with naming(self._prefix):
            return [_checked(*pair) for pair in zip(layers, self._wanted, strict=True)]

    def _ours(self, name: str) -> Projection:
        tensors, owner = self._layer_tensors(name), f"{self._prefix}.{name}"
        with naming(owner):
            weight = self._reader.read(owner, QuantizedWeight, tensors).weight
            return Projection(weight, tensors["bias"] if self._experts.has_bias else None)

    def _mxfp4(self) -> list[Projection]:
        experts, layers = self._experts, []
        for at, name in enumerate(weight_names(experts)):
            with naming(self._prefix):
                blocks, scales = (self._take(f"{name}_{part}") for part in ("blocks", "scales"))
                if blocks.ndim != 4 or blocks.shape[:-1] != scales.shape:
                    shapes = f"{tuple(blocks.shape)} and {tuple(scales.shape)}"
                    raise ValueError(
                        f"the blocks and scales of {name} have shapes {shapes}:"
                        " expected (E, N, K/32, 16) and (E, N, K/32)"
                    )
                parts: list[Quantized] = []
                # One expert at a time, since repacking takes several times its size.
                for pair in zip(blocks, scales, strict=True):
                    moved = [one.to(self._device) for one in pair]
                    split = [[one] if at else halves(experts, one) for one in moved]
                    parts += map(Quantized.from_mxfp4, *split)
                bias = self._take(f"{name}_bias") if experts.has_bias else None
                if bias is not None:
                    bias = (bias if at else reordered_bias(experts, bias)).to(
                        self._device, copy=True
                    )
                layers.append(Projection(stacked(parts, len(blocks)), bias))
        return layers

    def _one_by_one(self) -> list[Projection]:
        experts, present = self._experts, {key.rpartition(".")[0] for key in self._unread}
        found = [names for names in _LAYER_NAMES if f"0.{names[-1]}" in present]
        if not found or experts.has_bias or not experts.is_concatenated:
            raise UnsupportedError(
                f"we cannot read the quantised experts of {self._prefix}: we read only those that"
                " are layers without biases, such as 0.down_proj or 0.w2"
            )
        gate, up, down = found[0]
        count, layers = self._wanted[0].weight.shape[0], []
        for names in ((gate, up) if experts.has_gate else (up,), (down,)):
            parts = [self._matrix(f"{expert}.{name}") for expert in range(count) for name in names]
            with naming(self._prefix):
                layers.append(Projection(stacked(parts, count), None))
        return layers

    def _matrix(self, name: str) -> Quantized:
        owner, plain = f"{self._prefix}.{name}", self._unread.get(f"{name}.weight")
        is_marked = any(f"{name}.{mark}" in self._unread for mark in self._reader.marks)
        if plain and not is_marked and plain().itemsize > 1:
            raise UnsupportedError(
                f"we cannot read a layer's experts unless all are quantised, and {owner} is not"
            )
        tensors = self._layer_tensors(name)
        with naming(owner):
            if "bias" in tensors and tensors["bias"].any():  # AutoGPTQ writes zeros for none
                raise ValueError("it has a bias, and the model's experts have none")
            return self._reader.read(owner, nn.Linear, tensors).weight

    def _layer_tensors(self, name: str) -> dict[str, Tensor]:
        return {
            part: self._take(f"{name}.{part}").to(self._device, copy=True)
            for part in (*self._reader.names, "bias")
            if f"{name}.{part}" in self._unread
        }

    def _take(self, key: str) -> Tensor:
        return self._unread.pop(key)()

    def _refuse_surplus(self) -> None:
        """transformers has loaded the module's children, such as a norm."""
        children = dict(self._experts.named_children())
        for key in self._unread:
            if key.partition(".")[0] not in children and key.rpartition(".")[2] not in UNUSED:
                kind = type(self._experts).__name__
                raise ValueError(f"{kind} has no place for the tensor {self._prefix}.{key}")


def _checked(layer: Projection, wanted: Projection) -> Projection:
    (weight, bias), shape = layer, tuple(wanted.weight.shape)
    assert isinstance(weight, Quantized)
    require_sound(weight, shape)
    if bias is None or wanted.bias is None:
        return layer
    if bias.shape != shape[:2]:
        raise ValueError(f"a bias has shape {tuple(bias.shape)}: expected {shape[:2]}")
    return Projection(weight, bias.to(wanted.bias.dtype))
