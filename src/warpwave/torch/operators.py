"""Registers each operation as `torch.ops.warpwave.<name>`, from its signature."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from warpwave.arrays.torch_checks import tangent_refusal
from warpwave.arrays.torch_internals import (
    FUNC_TRANSFORM_KEY,
    example_value,
    in_func_derivative,
    no_autocast,
)
from warpwave.core import Options, Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.gradients import Arguments
from warpwave.ops import AnyOp, all_ops
from warpwave.torch import fast_path, gradients
from warpwave.torch.schema import Schema

# All but a call's arrays: the operation, parsed options, device and variant.
Call = tuple[AnyOp, Options, object, str | None]
_LIBRARY = torch.library.Library("warpwave", "IMPL")


class Operator:
    def __init__(self, op: AnyOp) -> None:
        self.op, self.schema = op, Schema(op.signature)
        self.names = tuple(slot.parameter for slot in self.schema.slots)
        # A result's layout may follow its input's, so Inductor must not change that.
        tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
        if any("Tensor" in one.kind.types for one in op.signature.per_call):
            tags.append(torch.Tag.cudagraph_unsafe)  # a replay would not read the host again
        name = f"warpwave::{op.name}"
        torch.library.define(name, self.schema.text, tags=tags)
        torch.library.impl(name, "default", self._run)
        torch.library.register_fake(name, self._infer)
        if not op.signature.written:  # PyTorch takes no formula for those, not even a refusal
            torch.library.register_autograd(name, _backward, setup_context=self._set_up)
            self._transform = torch.library.get_kernel(name, FUNC_TRANSFORM_KEY)
            _LIBRARY.impl(op.name, self._transformed, FUNC_TRANSFORM_KEY, with_keyset=True)
        self.overload = getattr(torch.ops.warpwave, op.name).default

    def _transformed(self, keys: Any, *encoded: Any) -> Any:
        if not in_func_derivative():
            return self._transform.call_boxed(keys, *encoded)
        # `vmap` would take a list of numbers for several arguments.
        tensors = [one if isinstance(one, torch.Tensor) else None for one in encoded]
        return _TransformedFunction.apply(_Constants(self, encoded), *tensors)

    def _run(self, *encoded: Any) -> Any:
        arguments = self.schema.decode(encoded)
        placement = None, arguments["device"], arguments["variant"]
        # Where PyTorch's own routine serves, autocast would round its float32 steps.
        with no_autocast():
            found = fast_path.call(self.op, *self.op.signature.grouped(arguments), *placement)
        return self._padded(found) if self.op.further_outputs else found

    def _padded(self, results: Sequence[torch.Tensor | None]) -> tuple[torch.Tensor, ...]:
        """An operator returns an empty tensor for a result that its call omits."""
        given = [one for one in results if one is not None]
        return *given, *(given[0].new_empty(0) for _ in self.op.signature.outputs[len(given) :])

    def _infer(self, *encoded: Any) -> Any:
        """Validates the call with the sizes of this trace, and applies the shape rule to symbols.

        Validating the symbols themselves would tie the graph to those sizes.
        """
        op, signature = self.op, self.op.signature
        arguments = self.schema.decode(encoded)
        arrays, options, per_call = signature.grouped(arguments)
        self._require_one_device(arguments)
        values = signature.parse_per_call(tuple(map(_example, per_call)))
        arrays, options, _ = op.bind(arrays, signature.parse_options(options), values)
        named = zip(op.inputs, arrays, strict=True)
        tensors = {name: _described(array) for name, array in named if array is not None}
        examples = {name: _with_example_sizes(tensor) for name, tensor in tensors.items()}
        if not any(None in example.shape + example.strides for example in examples.values()):
            op.describe(examples, options)
        results = tuple(
            arrays[0].new_empty_strided(one.shape, one.strides, dtype=getattr(torch, one.dtype))
            for one in signature.results(tensors, options)
        )
        return self._padded(results) if len(results) > 1 else results[0]

    def _require_one_device(self, arguments: Arguments) -> None:
        """What is read on the host may lie anywhere, as long as it has values."""
        first, on_host = self.op.inputs[0], self.op.signature.per_call_names
        home = arguments[first].device
        for name, value in arguments.items():
            is_elsewhere = isinstance(value, torch.Tensor) and value.device != home
            if is_elsewhere and (value.is_meta or name not in on_host):
                raise ValueError(f"{first} is on the device {home} but {name} is on {value.device}")

    def _set_up(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        self.save(ctx, self.names, inputs, output)
        if ctx.refusal:
            raise ValueError(ctx.refusal)

    def save(self, ctx: Any, names: Sequence[str], encoded: Sequence[Any], output: Any) -> None:
        """`names` are those of the autograd function's arguments."""
        arguments, operation = self.schema.decode(encoded), self.op.name
        wanted = itertools.compress(names, ctx.needs_input_grad)
        reasons = (gradients.refusal(operation, name, arguments) for name in wanted)
        ctx.refusal = next(filter(None, reasons), None)
        if any(ctx.needs_input_grad) and not ctx.refusal:
            options = self.op.signature.parse_options(self.op.signature.grouped(arguments)[1])
            gradients.save(ctx, operation, names, arguments | options._asdict() | {"out": output})


def _backward(ctx: Any, grad: torch.Tensor, *_: Any) -> Any:
    if ctx.refusal:
        raise ValueError(ctx.refusal)
    return gradients.differentiate(ctx, grad)


class FastPathFunction(torch.autograd.Function):  # type: ignore[misc]
    """Gives the fast path an operator's gradient, at a fraction of the dispatcher's cost."""

    @staticmethod
    def forward(ctx: Any, call: Call, *arrays: Any) -> torch.Tensor:
        # Here gradients and autocast are off, so the call is like any other on plain tensors.
        op, options, device, variant = call
        result = fast_path.call(op, arrays, options, (), None, device, variant)
        arguments = op.signature.named(arrays, options, ())
        arguments |= {"out": result, "device": device, "variant": variant}
        gradients.save(ctx, op.name, ("call", *op.inputs), arguments)
        return result

    backward = staticmethod(gradients.differentiate)


class _TransformedFunction(torch.autograd.Function):  # type: ignore[misc]
    """An operator under `torch.func.grad` or `jvp`, which cannot use its registered formula.

    They refuse it for a gradient, and take a tangent for zero.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(constants: "_Constants", *tensors: Any) -> Any:
        return constants.operator.overload(*constants.among(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        constants, *tensors = inputs
        operator = constants.operator
        operator.save(ctx, ("constants", *operator.names), constants.among(tensors), output)
        ctx.operation = operator.op.name

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ValueError(tangent_refusal("an argument", ctx.operation))


class _Constants:
    """An operator, and those of a call's arguments that are no tensors."""

    def __init__(self, operator: Operator, encoded: Sequence[Any]) -> None:
        self.operator = operator
        self._values = [None if isinstance(one, torch.Tensor) else one for one in encoded]

    def among(self, tensors: Sequence[Any]) -> list[Any]:
        pairs = zip(tensors, self._values, strict=True)
        return [value if tensor is None else tensor for tensor, value in pairs]


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _described(tensor: torch.Tensor) -> Tensor:
    return Tensor(tuple(tensor.shape), tensor.stride(), _dtype(tensor))


def _with_example_sizes(tensor: Tensor) -> Tensor:
    shape, strides = (tuple(map(example_value, sizes)) for sizes in (tensor.shape, tensor.strides))
    return Tensor(shape, strides, tensor.dtype)


def _example(value: Any) -> Any:
    """Stands in for a per-call value. An array's shape selects the kernel, so it is guarded."""
    if isinstance(value, torch.Tensor):
        if not value.ndim:
            return _Unreadable()
        return np.zeros(tuple(map(int, value.shape)), numpy_dtype(_dtype(value)))
    if isinstance(value, tuple):
        return tuple(map(_example, value))
    example = example_value(value)
    return 1 if example is None and value is not None else example


class _Unreadable:
    """A tensor without axes might be a count, and so decide the result's shape. None accepts it."""

    def __repr__(self) -> str:
        return "<a tensor without axes, whose value a traced call cannot read>"


OPERATORS = {op.name: Operator(op) for op in all_ops()}
