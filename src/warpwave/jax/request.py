"""The static part of a call, as a primitive's parameter and as text in a compiled program."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Options, Problem, Tensor, Tensors, Values, kinds
from warpwave.core.arguments import requested_dtype
from warpwave.core.dtypes import numpy_dtype
from warpwave.ops import CORRELATE, HISTOGRAM, STENCIL, AnyOp, get_op
from warpwave.ops.histogram.binning import binning_for, measured
from warpwave.ops.histogram.op import Bins, type_of


class Description(NamedTuple):
    problem: Problem
    tensors: Tensors  # as the kernels will see them
    results: dict[str, Tensor]  # "out", the further outputs, and the inputs that are written
    numbers: Values
    constants: dict[str, NDArray[Any]]  # operands that follow from the request alone


@dataclass(frozen=True, eq=False)
class Request:
    """`options` and `values` are parsed, and hold no tracer.

    The weights of a filter and the edges of a histogram may be operands instead of values.
    """

    op: AnyOp
    options: Options
    values: Values = field(default_factory=dict)
    variant: str | None = None

    @classmethod
    def of(cls, op: AnyOp, *options: Any, **values: Any) -> Self:
        return cls(op, op.signature.parse_options(options), values)

    @classmethod
    def parse(cls, text: str) -> Self:
        name, options, values, variant = json.loads(text)
        op = get_op(name)
        parsed = op.signature.parse_options(_decoded(options))
        return cls(op, parsed, {key: _decoded(value) for key, value in values.items()}, variant)

    @functools.cached_property
    def text(self) -> str:
        """JSON, which also tells 1 from 1.0 and finds NaN equal to itself."""
        options = [
            requested_dtype(value) if one.kind is kinds.DTYPE and value is not None else value
            for one, value in zip(self.op.signature.options, self.options, strict=True)
        ]
        values = {name: _encoded(value) for name, value in self.values.items()}
        return json.dumps([self.op.name, _encoded(options), values, self.variant])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        named = {**self.options._asdict(), **self.values}
        return f"{self.op.name}({', '.join(f'{n}={v!r:.40}' for n, v in named.items())})"

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options._replace(**changes))

    def describe(self, operands: Tensors) -> Description:
        """Validates the call, as one on real arrays would."""
        op = self.op
        tensors, options, numbers, constants = self._bound(operands)
        problem = op.describe(tensors, options)
        shapes = op.signature.results(tensors, options)
        results = dict(zip(("out", *op.further_outputs), shapes, strict=False))
        arranged = op.arrange(results | tensors, options)
        results |= {name: tensors[name] for name in op.signature.written}
        return Description(problem, arranged, results, numbers, constants)

    def _bound(self, operands: Tensors) -> tuple[dict[str, Tensor], Options, Values, Any]:
        op, values = self.op, dict(self.values)
        arrays = {name: _StandIn(tensor) for name, tensor in operands.items()}
        if op is HISTOGRAM and (dtype := type_of(arrays["x"])):
            return _bound_histogram(operands, dtype, values)
        if op is CORRELATE:
            values["weights"] = arrays["weights"]
        if op is STENCIL and "weights" in operands:  # any of them may be other than zero
            values["weights"] = np.ones(operands["weights"].shape)
        inputs = tuple(arrays.get(one.name) for one in op.signature.inputs)
        views, options, numbers = op.bind(inputs, self.options, values)
        bound = {name: one.tensor for name, one in zip(op.inputs, views, strict=True) if one}
        return {**operands, **bound}, options, numbers, {}


def _bound_histogram(
    operands: Tensors, dtype: str, values: Mapping[str, Any]
) -> tuple[dict[str, Tensor], Options, Values, Any]:
    if edges := operands.get("edges"):  # the kernels search them, and need to know nothing else
        numbers = measured(dtype, np.zeros(1, edges.dtype)).numbers
        return dict(operands), Bins(edges.size, edges.dtype, "uneven"), numbers, {}
    binning = binning_for(dtype, values["bins"], values["range"])
    tensors = {**operands, "edges": Tensor.dense(binning.edges.shape, binning.edges.dtype.name)}
    # A step of 0 keeps the first kernel from writing the edges, which are XLA's constant.
    return tensors, Bins.of(binning), binning.numbers | {"step": 0}, {"edges": binning.edges}


@dataclass(frozen=True)
class _StandIn:
    """As much of an array as `bind` looks at. Its transpose is a view."""

    tensor: Tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.tensor.dtype)

    @property
    def ndim(self) -> int:
        return len(self.tensor.shape)

    @property
    def mT(self) -> "_StandIn":
        return _StandIn(self.tensor.transposed())


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):  # NumPy's types decide that of a bin's edges
        return {"dtype": value.dtype.name, "shape": value.shape, "hex": _native(value).hex()}
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if isinstance(value, tuple | list):
        return list(map(_encoded, value))
    return value if isinstance(value, str | int | None) else float(value)


def _native(value: Any) -> bytes:
    return np.asarray(value, numpy_dtype(value.dtype.name)).tobytes()


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if "real" in value:
        return complex(value["real"], value["imag"])
    flat = np.frombuffer(bytes.fromhex(value["hex"]), numpy_dtype(value["dtype"]))
    return flat.reshape(value["shape"])[()]
