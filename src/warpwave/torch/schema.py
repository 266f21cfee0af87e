"""An operation's signature as a PyTorch schema, and the arguments of a call in its terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from warpwave.arrays.torch_internals import constant_under_dynamo
from warpwave.core import Input, Signature
from warpwave.core.arguments import requested_dtype
from warpwave.core.signature import REQUIRED

_INTEGERS = (int, torch.SymInt)
_REALS = (bool, int, float, torch.SymInt, torch.SymFloat)


class _Unfit:
    """For a value that a slot cannot hold. Dynamo 2.11 cannot apply `is` to a symbol and this."""


_UNFIT = _Unfit()


class Slot(NamedTuple):
    """An argument of the operator. A parameter whose kind is a union has one for each type."""

    name: str
    type: str
    default: Any
    parameter: str

    def __str__(self) -> str:
        declared = f"{self.type}{'?' * (self.default is None)} {self.name}"
        if self.default is REQUIRED:
            return declared
        default = list(self.default) if isinstance(self.default, tuple) else self.default
        return f"{declared}={default!r}"


class Schema:
    """The released parameters, then `device` and `variant`, then those that were added later."""

    def __init__(self, signature: Signature) -> None:
        self.slots = (
            *(slot for parameter in signature.released for slot in _slots(parameter)),
            *(Slot(name, "str", None, name) for name in ("device", "variant")),
            *(slot for parameter in signature.added for slot in _slots(parameter)),
        )
        results = ", ".join(f"Tensor {name}" for name in signature.outputs)
        returns = f"({results})" if len(signature.outputs) > 1 else "Tensor"
        self.text = f"({', '.join(map(str, self.slots))}) -> {returns}"

    def encode(self, arguments: dict[str, Any]) -> tuple[list[Any], str | None]:
        """The operator's arguments, and the name of a parameter whose value fits none of them."""
        encoded, waiting = [], dict(arguments)
        for slot in self.slots:
            value = _UNFIT
            if slot.parameter in waiting:
                value = waiting[slot.parameter]
                if value is not None or slot.default is not None:
                    value = _converted(slot.type, value)
            if isinstance(value, _Unfit):
                value = slot.default
            else:
                del waiting[slot.parameter]
            encoded.append(value)
        return encoded, next(iter(waiting), None)

    def decode(self, encoded: Sequence[Any]) -> dict[str, Any]:
        """By parameter. The dispatcher leaves out the last arguments if they are defaults."""
        arguments: dict[str, Any] = {}
        for at, slot in enumerate(self.slots):
            value = encoded[at] if at < len(encoded) else slot.default
            if value is not None or slot.name == slot.parameter:
                arguments[slot.parameter] = tuple(value) if isinstance(value, list) else value
        return arguments


def _slots(parameter: Any) -> list[Slot]:
    name = parameter.name
    if isinstance(parameter, Input):
        return [Slot(name, "Tensor" + f"({name}!)" * parameter.is_written, parameter.default, name)]
    first, *others = parameter.kind.types
    slots = [Slot(name, first, parameter.default, name)]
    for other in others:
        slots.append(Slot(f"{name}_{'list' if '[' in other else other.lower()}", other, None, name))
    return slots


def _converted(schema_type: str, value: Any) -> Any:
    """Dynamo traces this, with the values as the caller wrote them."""
    if schema_type == "Tensor":
        return value if isinstance(value, torch.Tensor) else _host_tensor(value)
    if schema_type.startswith("Tensor"):  # which is written to
        return value
    if schema_type == "float":
        return float(value) if type(value) in _REALS else _UNFIT
    if schema_type == "ScalarType":
        is_constant = isinstance(value, str | torch.dtype | np.dtype | type)
        return (is_constant and torch_dtype(value)) or _UNFIT
    if schema_type == "str":
        return value if isinstance(value, str) else _UNFIT
    if schema_type == "bool":
        return bool(value) if type(value) in (bool, int) else _UNFIT
    if schema_type == "int":
        return value if type(value) in _INTEGERS else _UNFIT
    if schema_type == "Scalar":
        return value if type(value) in (*_REALS, complex) else _UNFIT
    if type(value) in _INTEGERS and schema_type in ("int[1]", "int[2]"):
        return [value] * int(schema_type[4])
    allowed = _REALS if schema_type == "Scalar[]" else _INTEGERS
    is_list = isinstance(value, tuple | list | range | set | frozenset)
    return list(value) if is_list and all(type(one) in allowed for one in value) else _UNFIT


@constant_under_dynamo
def torch_dtype(dtype: Any) -> torch.dtype | None:
    try:
        return getattr(torch, requested_dtype(dtype), None)
    except ValueError:
        return None


def _host_tensor(value: Any) -> Any:
    """A CPU tensor with the dtype that NumPy would give the values."""
    if isinstance(value, np.ndarray) and is_dynamo_compiling():
        return torch.from_numpy(value)  # an input of the graph, so later values are read anew
    if is_dynamo_compiling():
        types = _leaf_types(value) if isinstance(value, tuple | list | range) else [None]
        if not all(one in (bool, int, float) for one in types):
            return _UNFIT
        dtype = torch.float64 if float in types or not types else torch.int64
        return torch.tensor(value, dtype=dtype, device="cpu")
    try:
        array = np.array(value, order="C")
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    except (TypeError, ValueError):
        return _UNFIT


def _leaf_types(value: Any) -> list[Any]:
    if not isinstance(value, tuple | list | range):
        return [type(value)]
    return [one for part in value for one in _leaf_types(part)]
