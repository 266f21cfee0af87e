"""The quantised checkpoints that we read: what their configurations allow, and their layers.

The tensors say which layers are quantised, so most lists of exceptions need not be read.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from warpwave.api import Quantized
from warpwave.core import UnsupportedError
from warpwave.ops.quantization.host import E8M0_NAN
from warpwave.torch.quantization.layer import PARTS, saved_weight
from warpwave.torch.quantization.quantizing import METHOD

Settings = Mapping[str, Any]  # a `quantization_config`, or a part of one
Tensors = Mapping[str, Tensor]  # of one layer, by their last names

# Calibrated scales of activations and of the KV cache. We measure the former in each call, and keep
# the latter in 16 bits.
UNUSED = (
    *("input_scale", "input_zero_point", "activation_scale", "output_scale", "output_zero_point"),
    *("q_scale", "k_scale", "v_scale", "kv_scale", "q_zero_point", "k_zero_point", "v_zero_point"),
)
_BYTE_FORMATS = {torch.float8_e4m3fn: "fp8", torch.int8: "int8"}


class Stored(NamedTuple):
    weight: Quantized
    quantizes_input: bool = False


class Reader(Protocol):
    marks: tuple[str, ...]  # a layer with any of these tensors is quantised
    names: tuple[str, ...]  # of all its weight's tensors

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored: ...


def reader_for(settings: Settings) -> Reader:
    """Raises for a scheme that we lack, before any weights are downloaded."""
    method = str(settings.get("quant_method")).lower()
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = "bitsandbytes"
    if method not in _READERS:
        raise _lacking(f"the method {method!r}", "fp8, compressed-tensors, gptq, awq and mxfp4")
    return _READERS[method](settings)


@contextlib.contextmanager
def naming(owner: str) -> Iterator[None]:
    """Says which layer's tensors an error is about."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"the checkpoint lacks {owner}.{error.args[0]}") from None
    except (TypeError, ValueError) as error:
        raise type(error)(f"{owner}: {error}") from error


def require_sound(weight: Quantized, shape: tuple[int, ...]) -> None:
    """`shape` is the one that the model needs."""
    if weight.shape != shape:
        raise ValueError(f"its weight has shape {weight.shape}: the model needs {shape}")
    is_bad = weight.scale == E8M0_NAN if weight.dtype == "mxfp4" else ~weight.scale.isfinite()
    if is_bad.any():
        raise ValueError("its scales have NaN or infinity")


class Ours:
    marks: tuple[str, ...] = PARTS[:1]
    names: tuple[str, ...] = ("weight", *PARTS)

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        return Stored(*saved_weight(tensors))


class Mxfp4:
    """gpt-oss's, in which only the experts are quantised, with all of a layer's in one tensor."""

    marks: tuple[str, ...] = ("gate_up_proj_blocks", "down_proj_blocks")
    names: tuple[str, ...] = ()

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        raise _lacking("MXFP4 with quantised linear layers", "its experts")


class _Fp8:
    marks: tuple[str, ...] = ("weight_scale_inv", "weight_scale")
    names: tuple[str, ...] = ("weight", *marks)

    def __init__(self, settings: Settings) -> None:
        _require(settings, "FP8", "fmt", "e4m3")
        _require(settings, "FP8", "expert_dtype", "fp8")
        _require(settings, "FP8", "activation_scheme", "dynamic", "static")
        # transformers' default. Files with a single scale for each layer often omit it too.
        self.block = settings.get("weight_block_size", (128, 128))

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        # Despite its name, it multiplies.
        scale = tensors["weight_scale_inv" if "weight_scale_inv" in tensors else "weight_scale"]
        is_blocked = self.block and "weight_scale_inv" in tensors and scale.ndim == 2
        return Stored(_bytes(tensors["weight"], "fp8", scale, is_blocked and self.block), True)


class _Gptq:
    marks: tuple[str, ...] = ("qweight",)
    names: tuple[str, ...] = ("qweight", "qzeros", "scales", "g_idx")

    def __init__(self, settings: Settings) -> None:
        _require(settings, "GPTQ", "bits", 4)
        _require(settings, "GPTQ", "pack_dtype", "int32")
        _require(settings, "GPTQ", "is_marlin_format", False)
        for addition in ("adapter", "rotation"):
            _require(settings, "GPTQ", addition)
        keys = ("checkpoint_format", "format")
        formats = {_require(settings, "GPTQ", key, "gptq", "gptq_v2") for key in keys} - {None}
        if len(formats) > 1:
            raise ValueError("the checkpoint's format and checkpoint_format contradict each other")
        self.version = 2 if "gptq_v2" in formats else 1
        # "dynamic" overrides settings by layer. Each layer's tensors show its own.
        self.group_size = None if settings.get("dynamic") else settings.get("group_size")
        self.needs_order = settings.get("desc_act") and not settings.get("static_groups")

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        arrays = tensors["qweight"], tensors["qzeros"], tensors["scales"]
        is_needed = self.needs_order and len(tensors["scales"]) > 1
        g_idx = tensors["g_idx"] if is_needed else tensors.get("g_idx")
        return Stored(Quantized.from_gptq(*arrays, g_idx, self.version, group_size=self.group_size))


class _Awq:
    marks: tuple[str, ...] = ("qweight",)
    names: tuple[str, ...] = ("qweight", "qzeros", "scales")

    def __init__(self, settings: Settings) -> None:
        for key in ("bits", "w_bit"):
            _require(settings, "AWQ", key, 4)
        for key in ("version", "format", "checkpoint_format"):
            _require(settings, "AWQ", key, "gemm")
        _require(settings, "AWQ", "zero_point", True)
        if "llm" in str(settings.get("backend")).lower():  # which packs in another way
            raise _lacking(f"AWQ with backend={settings['backend']!r}", "AutoAWQ's")
        self.group_size = settings.get("group_size")

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        arrays = [tensors[part] for part in self.names]
        return Stored(Quantized.from_awq(*arrays, group_size=self.group_size))


class _CompressedTensors:
    marks: tuple[str, ...] = ("weight_packed", "weight_scale")
    names: tuple[str, ...] = ("weight", *marks, "weight_zero_point", "weight_g_idx", "weight_shape")
    _NAME = "compressed-tensors"
    _FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "pack-quantized")

    def __init__(self, settings: Settings) -> None:
        if (settings.get("transform_config") or {}).get("config_groups"):
            raise _lacking(f"{self._NAME} with a transform_config", "those without rotations")
        _require(settings.get("sparsity_config") or {}, f"sparse {self._NAME}", "format", "dense")
        if settings.get("moe_sparsity_config"):
            raise _lacking(f"{self._NAME} with a moe_sparsity_config", "those without one")
        self.ignored = settings.get("ignore") or ()
        self.groups: dict[str, Settings] = {}  # by their targets
        for label, group in (settings.get("config_groups") or {}).items():
            if not isinstance(group, Mapping):
                raise _lacking(f"{self._NAME} with the preset {label!r}", "spelt-out groups")
            if group.get("weights"):
                self._check({"format": group.get("format") or settings.get("format")}, group)
                self.groups |= dict.fromkeys(group["targets"], group)

    def _check(self, format: Settings, group: Settings) -> None:
        weights = group["weights"]
        _require(format, self._NAME, "format", *self._FORMATS, "mixed-precision")
        kind = _kind(weights)
        if kind not in ("float8", "int8", "int4"):
            raise _lacking(f"{self._NAME} with {kind} weights", "float8, int8 and int4")
        if kind != "int4" and not weights.get("symmetric", True):
            raise _lacking(f"{self._NAME} with asymmetric {kind} weights", "symmetric ones")
        _require(weights, self._NAME, "strategy", "tensor", "channel", "group", "block")

    def read(self, name: str, kind: type, tensors: Tensors) -> Stored:
        group = self._group(name, kind)
        weights, scale = group["weights"], tensors["weight_scale"]
        size = weights.get("group_size") if weights.get("strategy") in ("group", None) else None
        if _kind(weights) == "int4":
            if "weight_packed" not in tensors:
                raise _lacking(f"{self._NAME} with unpacked int4 weights", "pack-quantized ones")
            is_symmetric = weights.get("symmetric", True)
            has_order = size and weights.get("actorder") in ("group", "dynamic", True)
            weight = Quantized.from_compressed_tensors(
                *(tensors["weight_packed"], scale),
                None if is_symmetric else tensors["weight_zero_point"],
                weight_g_idx=tensors["weight_g_idx"] if has_order else tensors.get("weight_g_idx"),
                weight_shape=tensors.get("weight_shape"),
                group_size=size,
            )
            return Stored(weight)
        if "weight_g_idx" in tensors and (tensors["weight_g_idx"].diff() < 0).any():
            raise _lacking(f"{self._NAME} with reordered 8-bit weights", "reordered int4")
        block = weights.get("block_structure") if weights.get("strategy") == "block" else None
        block = tuple(map(int, block.split("x"))) if isinstance(block, str) else block
        format = "fp8" if _kind(weights) == "float8" else "int8"
        weight = _bytes(_values(tensors), format, scale, (1, size) if size and size > 0 else block)
        inputs = group.get("input_activations")
        return Stored(weight, inputs is not None and _kind(inputs) == _kind(weights))

    def _group(self, name: str, kind: type) -> Settings:
        """A name counts before a regular expression, and that before a class."""
        classes = [base.__name__ for base in kind.__mro__]

        def is_named(target: str) -> bool:
            return bool(re.match(target[3:], name)) if target.startswith("re:") else target == name

        targets = sorted(self.groups, key=lambda target: (target.startswith("re:"), target))
        found = [*filter(is_named, targets), *(one for one in targets if one in classes)]
        if not found or any(is_named(one) or one in classes for one in self.ignored):
            raise ValueError("it has scales, but the quantization_config leaves it out")
        return self.groups[found[0]]


def _kind(arguments: Settings) -> str:
    return f"{str(arguments.get('type', 'int')).lower()}{arguments.get('num_bits', 8)}"


def _values(tensors: Tensors) -> Tensor:
    """Packed ones are four to a word, each plus 128."""
    if "weight_packed" not in tensors:
        return tensors["weight"]
    columns = int(tensors["weight_shape"][-1])
    return (tensors["weight_packed"].view(torch.uint8)[:, :columns] ^ 128).view(torch.int8)


def _bytes(values: Tensor, format: str, scale: Tensor, block: Any) -> Quantized:
    if _BYTE_FORMATS.get(values.dtype) != format:
        raise _lacking(f"{format} weights that are stored as {values.dtype}", "e4m3fn and int8")
    if scale.dtype == torch.float8_e8m0fnu:
        scale = scale.float()
    if scale.numel() == 1:
        scale, block = scale.reshape(1, 1), None
    return Quantized(values, scale, tuple(block) if block else None)


def _require(settings: Settings, scheme: str, key: str, *allowed: object) -> object:
    """The setting may also be absent."""
    value = settings.get(key)
    value = value.lower() if isinstance(value, str) else value
    if value is not None and value not in allowed:
        raise _lacking(f"{scheme} with {key}={value!r}", ", ".join(map(repr, allowed or [None])))
    return value


def _lacking(scheme: str, instead: str) -> UnsupportedError:
    return UnsupportedError(f"we cannot read checkpoints of {scheme}: we read only {instead}")


_READERS: dict[str, Callable[[Settings], Reader]] = {
    METHOD: lambda settings: Ours(),
    "mxfp4": lambda settings: Mxfp4(),
    "fp8": _Fp8,
    "gptq": _Gptq,
    "awq": _Awq,
    "compressed-tensors": _CompressedTensors,
}
