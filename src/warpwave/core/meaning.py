"""What an operation computes, whichever kernel runs it."""

import functools
from abc import ABC, abstractmethod
from typing import Any, Generic

from warpwave.core.signature import Options, Signature, Values
from warpwave.core.tensor import Tensor, Tensors
from warpwave.core.variant import P

Arrays = tuple[Any, ...]
# The arrays of `inputs`, the options for `describe`, and the values of the plan's `Number`s.
Bound = tuple[Arrays, Options, Values]


class Meaning(ABC, Generic[P]):
    name: str
    signature: Signature
    typical: P  # what the command line runs when it is given no problem
    extra_inputs: tuple[str, ...] = ()  # the arrays that `bind` adds to the signature's
    # What a plan writes beside "out", for the signature's later results. A call returns them all,
    # with None for the last ones if its shape rule leaves them out.
    further_outputs: tuple[str, ...] = ()

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the arrays that a plan may read."""
        return (*(one.name for one in self.signature.inputs), *self.extra_inputs)

    @functools.cached_property
    def operand_names(self) -> tuple[str, ...]:
        """Those of all arrays that a plan may be given, in the order of their addresses."""
        return (*self.inputs, *self.further_outputs, "out")

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        """A hook for what depends on the arrays themselves or on per-call values.

        It may return views of the arrays, and a named tuple of its own in place of the options.
        """
        return arrays, options, values

    @abstractmethod
    def describe(self, tensors: Tensors, options: Options) -> P:
        """Validates the operands of a call, and returns its problem."""

    def arrange(self, tensors: Tensors, options: Options) -> Tensors:
        """Views of a call's operands that make its options, such as an axis, plain to `plan`."""
        return tensors

    @abstractmethod
    def operands(self, problem: P) -> dict[str, Tensor]:
        """Operands, "out" included and without negative strides, that pose this problem."""

    def require_supported(self, problem: P) -> None:
        """Raises UnsupportedError for a problem that no kernel computes."""

    @abstractmethod
    def flops(self, problem: P) -> int: ...

    def arithmetic(self, problem: P) -> str:
        """Names the units that do its `flops`. Each kind has a peak rate of its own."""
        return "float32"

    def bytes_moved(self, problem: P) -> int:
        """The least traffic: every operand read or written once."""
        return sum(tensor.size * tensor.itemsize for tensor in self.operands(problem).values())
