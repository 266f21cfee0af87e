"""What a gradient formula is, and what it needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

# A call's arguments by name, with parsed options, and its result as "out". An array that
# `Gradient.reads` does not name may have only a `shape` and a `dtype`.
Arguments = dict[str, Any]
Gradients = dict[str, Any]
# The cells before and after each of the last two axes.
Margins = Sequence[tuple[int, int]]


class Geometry(NamedTuple):
    """The options of `conv2d`, with numbers for its padding."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


class Framework(ABC):
    """What PyTorch and JAX spell differently. All of it is differentiable again."""

    xp: Any  # `torch` or `jax.numpy`, for the functions that they share
    # Whether a complex gradient goes through the conjugate transpose or through the transpose.
    conjugates: bool

    @abstractmethod
    def run(self, operation: str, **arguments: Any) -> Any:
        """One of our operations."""

    @abstractmethod
    def cast(self, array: Any, dtype: Any) -> Any: ...

    @abstractmethod
    def permuted(self, array: Any, order: Sequence[int]) -> Any: ...

    @abstractmethod
    def broadcast(self, array: Any, shape: Sequence[int]) -> Any: ...

    @abstractmethod
    def joined(self, arrays: Sequence[Any], axis: int) -> Any: ...

    @abstractmethod
    def zeros(self, like: Any, beside: Any) -> Any:
        """With the shape and type of `like`, on the device of `beside`."""

    @abstractmethod
    def pad(self, array: Any, margins: Margins, value: float = 0) -> Any:
        """A negative margin crops."""

    @abstractmethod
    def add_at(self, array: Any, index: tuple[Any, ...], values: Any) -> Any:
        """It may change `array` in place."""

    @abstractmethod
    def activated(self, activation: str | None, values: Any) -> Any: ...

    @abstractmethod
    def through(self, activation: str | None, values: Any, grad: Any) -> Any:
        """The gradient of `values`, given that of their activations."""

    @abstractmethod
    def conv2d_input(self, shape: Sequence[int], weight: Any, grad: Any, geometry: Geometry) -> Any:
        """The gradient of a batch of images that has this shape."""

    @abstractmethod
    def conv2d_weight(self, x: Any, shape: Sequence[int], grad: Any, geometry: Geometry) -> Any:
        """The gradient of filters that have this shape."""

    @abstractmethod
    def correlate_weights(self, padded: Any, shape: Sequence[int], grad: Any) -> Any:
        """The same for one filter, and one image that includes its ghost cells."""

    def accumulator_type(self, dtype: Any) -> Any:
        return self.xp.promote_types(dtype, self.xp.float32)

    def sum_to(self, grad: Any, like: Any) -> Any:
        """Undoes a broadcast of `like`, and rounds once."""
        shape = (1,) * (len(grad.shape) - len(like.shape)) + tuple(like.shape)
        if axes := tuple(axis for axis, size in enumerate(shape) if size != grad.shape[axis]):
            grad = grad.sum(axes, dtype=self.accumulator_type(grad.dtype))
        return self.cast(grad.reshape(like.shape), like.dtype)


class Gradient(ABC):
    """Most operations are linear in each of their `factors`, and then add their `addends`."""

    factors: tuple[str, ...] = ()
    addends: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # the remaining arrays that have a gradient

    @abstractmethod
    def backward(self, fw: Framework, call: Arguments, grad: Any, needed: Set[str]) -> Gradients:
        """At least the `needed` gradients, each with the shape and type of its array."""

    def gap(self, name: str, call: Arguments) -> str | None:
        """What there is no gradient for, in an error's words, if this argument has none."""
        return None if name in self.factors + self.addends + self.others else "it"

    def is_multilinear(self, call: Arguments) -> bool:
        return True

    def reads(self, call: Arguments, needed: Set[str]) -> Set[str]:
        """The arrays whose values `backward` needs."""
        return {
            one for name in self.factors if name in needed for one in self.factors if one != name
        }

    def linear_in(self, factor: str, call: Arguments) -> Arguments:
        """A multilinear call without the terms that do not depend on this factor."""
        return call | dict.fromkeys(self.addends)
