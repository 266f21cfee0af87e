"""Registers each operation as `torch.ops.warpwave.<name>`, from its signature."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from warpwave.arrays.torch_checks import gradient_refusal
from warpwave.arrays.torch_internals import example_value, no_autocast
from warpwave.core import Arrays, Options, Tensor
from warpwave.core.dtypes import numpy_dtype
from warpwave.ops import AnyOp, all_ops
from warpwave.torch import fast_path
from warpwave.torch.gradients import GRADIENTS, Arguments
from warpwave.torch.schema import Schema

# All but a call's arrays: the operation, parsed options, per-call values, device and variant.
Call = tuple[AnyOp, Options, tuple[Any, ...], object, str | None]


class Operator:
    def __init__(self, op: AnyOp) -> None:
        self.op, self.schema, self.gradient = op, Schema(op.signature), GRADIENTS.get(op.name)
        saved = self.gradient.saved if self.gradient else ()
        self._is_saved = [one.name in saved for one in op.signature.inputs]
        # A result's layout may follow its input's, so Inductor must not change that.
        tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
        if any("Tensor" in one.kind.types for one in op.signature.per_call):
            tags.append(torch.Tag.cudagraph_unsafe)  # a replay would not read the host again
        name = f"warpwave::{op.name}"
        torch.library.define(name, self.schema.text, tags=tags)
        torch.library.impl(name, "default", self._run)
        torch.library.register_fake(name, self._infer)
        if not op.signature.written:  # PyTorch takes no formula for those, not even a refusal
            torch.library.register_autograd(name, self._backward, setup_context=self._set_up)
        self.overload = getattr(torch.ops.warpwave, op.name).default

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
        arguments = self.schema.decode(inputs)
        if self.gradient is None:
            name = next(n for n, v in arguments.items() if getattr(v, "requires_grad", False))
            raise ValueError(gradient_refusal(name, self.op.name))
        arrays, options, per_call = self.op.signature.grouped(arguments)
        options = self.op.signature.parse_options(options)
        call = self.op, options, per_call, arguments["device"], arguments["variant"]
        self.save(ctx, call, arrays, output)

    def _backward(self, ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return self.differentiate(ctx, [slot.name for slot in self.schema.slots], grad)

    def save(self, ctx: Any, call: Call, arrays: Arrays, result: torch.Tensor) -> None:
        assert self.gradient
        kept = result if self.gradient.needs_result(call[1], *arrays) else None
        ctx.save_for_backward(kept, *itertools.compress(arrays, self._is_saved))
        ctx.call = call

    def differentiate(
        self, ctx: Any, names: Sequence[str], grad: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        """`names` are those of the forward call's arguments, which may have left out the last."""
        assert self.gradient
        (result, *saved), (op, options, per_call, device, variant) = ctx.saved_tensors, ctx.call
        arrays = tuple(saved.pop(0) if is_saved else None for is_saved in self._is_saved)
        arguments = op.signature.named(arrays, options, per_call)
        arguments |= {"device": device and str(device), "variant": variant}
        wanted = list(zip(names, ctx.needs_input_grad, strict=False))
        needed = {name for name, is_needed in wanted if is_needed}
        grads = self.gradient.backward(arguments, result, grad, needed)
        return tuple(grads[name] if is_needed else None for name, is_needed in wanted)


class FastPathFunction(torch.autograd.Function):  # type: ignore[misc]
    """Gives the fast path an operator's gradient, at a fraction of the dispatcher's cost."""

    @staticmethod
    def forward(ctx: Any, call: Call, *arrays: Any) -> torch.Tensor:
        # Here gradients and autocast are off, so the call is like any other on plain tensors.
        op, options, per_call, device, variant = call
        result = fast_path.call(op, arrays, options, per_call, None, device, variant)
        OPERATORS[op.name].save(ctx, call, arrays, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        op = ctx.call[0]
        return OPERATORS[op.name].differentiate(ctx, ("call", *op.inputs), grad)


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
