"""An operation's declared parameters and results.

Binding, the validation of options, the keys of warm calls and the PyTorch schema follow from it.
"""

import collections
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpwave.core.kinds import Kind
from warpwave.core.tensor import Tensor, Tensors

REQUIRED = inspect.Parameter.empty
# A named tuple of validated options.
Options = Any
# A call's `PerCall` values by name, or the values of its plan's `Number`s.
Values = Mapping[str, Any]
# Gives each output's shape, strides and dtype. Sizes and strides may be symbolic, so it uses only
# arithmetic and comparisons on them. It may assume a valid call.
ShapeRule = Callable[[Tensors, Options], Tensor | tuple[Tensor, ...]]
# A call's inputs, options and per-call values, as they were given.
Groups = tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]

_MAX_REMEMBERED = 1024


@dataclass(frozen=True)
class Input:
    """An array that the kernels read."""

    name: str
    optional: bool = False
    may_be_out: bool = False  # whether the very same array may be passed as `out`
    follows_autocast: bool = False
    is_written: bool = False  # whether the kernels also change it in place

    @property
    def default(self) -> Any:
        return None if self.optional else REQUIRED


@dataclass(frozen=True)
class _Value:
    name: str
    kind: Kind
    default: Any = REQUIRED  # if it is None, None is valid whatever the kind

    def parse(self, value: Any) -> Any:
        return None if value is None is self.default else self.kind.parse(self.name, value)


class Option(_Value):
    """Selects the kernel, so each value is another kind of call."""


class PerCall(_Value):
    """A number or a small array that is read on the host in every call, such as `alpha`."""


Parameter = Input | Option | PerCall


class Signature:
    """A call travels as three tuples: inputs, options and per-call values, each in this order.

    `added` is for keyword parameters that are newer than the operation's PyTorch operator. They
    come last in its schema, so that saved programs keep working.
    """

    def __init__(
        self,
        *positional: Parameter,
        keywords: Sequence[Parameter] = (),
        added: Sequence[Parameter] = (),
        outputs: tuple[str, ...] = ("out",),
        shape: ShapeRule,
    ) -> None:
        self.released, self.added = (*positional, *keywords), tuple(added)
        self.outputs, self._shape = outputs, shape
        parameters = (*self.released, *added)
        self.inputs = tuple(one for one in parameters if isinstance(one, Input))
        self.options = tuple(one for one in parameters if isinstance(one, Option))
        self.per_call = tuple(one for one in parameters if isinstance(one, PerCall))
        self.per_call_names = tuple(one.name for one in self.per_call)
        self._names = tuple(one.name for one in self.inputs + self.options + self.per_call)
        self.has_out_dtype = "out_dtype" in self._names
        self.may_be_out = frozenset(one.name for one in self.inputs if one.may_be_out)
        self.written = tuple(one.name for one in self.inputs if one.is_written)
        self.has_integer_options = any(one.kind.holds_integers for one in self.options)
        self._options_type: Any = collections.namedtuple(  # type: ignore[misc]
            "Options", [one.name for one in self.options]
        )
        self._parsed: dict[tuple[Any, ...], Options] = {}
        either, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        self._python = inspect.Signature(
            [
                inspect.Parameter(p.name, either if p in positional else keyword, default=p.default)
                for p in parameters
            ]
        )

    def split(self, *args: Any, **kwargs: Any) -> Groups:
        """The three tuples, from the arguments of the public function."""
        bound = self._python.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.grouped(bound.arguments)

    def grouped(self, arguments: Mapping[str, Any]) -> Groups:
        values = tuple(map(arguments.__getitem__, self._names))
        first, last = len(self.inputs), len(self.inputs) + len(self.options)
        return values[:first], values[first:last], values[last:]

    def named(
        self, arrays: tuple[Any, ...], options: tuple[Any, ...], per_call: tuple[Any, ...]
    ) -> dict[str, Any]:
        """The inverse of `grouped`."""
        return dict(zip(self._names, (*arrays, *options, *per_call), strict=True))

    def parse_options(self, given: tuple[Any, ...]) -> Options:
        """Validates and names them. Every call comes here, so the answers are remembered."""
        if type(given) is self._options_type:
            return given
        types = tuple(map(type, given))
        if tuple in types:
            types += tuple([type(part) for one in given if type(one) is tuple for part in one])
        try:
            return self._parsed[given, types]
        except (KeyError, TypeError):  # new, or unhashable
            pass
        pairs = zip(self.options, given, strict=True)
        options = self._options_type(*[option.parse(value) for option, value in pairs])
        if all(map(_is_constant, given)):
            if len(self._parsed) >= _MAX_REMEMBERED:
                self._parsed.clear()
            self._parsed[given, types] = options
        return options

    def parse_per_call(self, given: tuple[Any, ...]) -> Values:
        return {one.name: one.parse(value) for one, value in zip(self.per_call, given, strict=True)}

    def require_inputs(self, arrays: Sequence[Any]) -> None:
        for declared, array in zip(self.inputs, arrays, strict=False):
            if array is None and not declared.optional:
                raise TypeError(f"{declared.name}=None: expected an array")

    def results(self, tensors: Tensors, options: Options) -> tuple[Tensor, ...]:
        """One for each of `outputs`, without gaps in memory."""
        found = self._shape(tensors, options)
        return found if isinstance(found, tuple) else (found,)


def dense_like(name: str) -> ShapeRule:
    return lambda tensors, options: Tensor.dense(tensors[name].shape, tensors[name].dtype)


def _is_constant(value: Any) -> bool:
    """A tensor or a generator is hashable too, but need not give the same value twice."""
    if type(value) is tuple:
        return all(type(part) is int for part in value)
    is_dtype = isinstance(value, np.dtype | type) or type(value).__name__ == "dtype"
    return is_dtype or isinstance(value, str | int | float | np.integer | None)
