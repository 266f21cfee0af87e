"""A plan: the launches that compute one problem, with symbolic arguments."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Kernel:
    """One entry point of a source file, and the macros that configure it."""

    path: Path
    entry: str
    macros: tuple[tuple[str, int | str], ...] = ()

    @classmethod
    def of(cls, path: Path, entry: str, **macros: int | str) -> Self:
        plain = {name: v if isinstance(v, str) else int(v) for name, v in macros.items()}
        return cls(path, entry, tuple(sorted(plain.items())))


@dataclass(frozen=True)
class Pointer:
    """The first element of an operand or scratch buffer; null if the call omits that operand."""

    name: str


NULL = Pointer("")


@dataclass(frozen=True)
class Scalar:
    format: str  # in the codes of the struct module
    value: int | float | tuple[int, ...]  # a tuple for a struct

    @property
    def packed(self) -> bytes:
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return struct.pack(self.format, *values)


@dataclass(frozen=True)
class Number:
    """A scalar, or a struct of `count`, that each call gives anew: no value is another plan."""

    name: str
    dtype: str
    count: int = 1

    def packed(self, value: ArrayLike) -> bytes:
        with np.errstate(over="ignore"):
            return np.full(self.count, value, self.dtype).tobytes()


def Int32(value: int) -> Scalar:
    return Scalar("i", value)


def Int64(value: int) -> Scalar:
    return Scalar("q", value)


@dataclass(frozen=True)
class EarlyRead:
    """A 32-bit flag: whether the kernel may load that operand before its PDL wait."""

    name: str


def Divisor(value: int) -> Scalar:
    """The `Divisor` of divisor.h: the value, and its reciprocal rounded up to 33 bits."""
    magic = 2 ** (32 + (value - 1).bit_length()) // value + 1 - 2**32
    return Scalar("Q", magic << 32 | value)


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor of up to five axes. The last is contiguous, and so has no stride."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    box: tuple[int, ...]  # the shape of one copy
    swizzle: int = 128  # in bytes: 0, 32, 64 or 128
    l2_promotion: int = 128  # the bytes that L2 fetches at once: 128 or 256


@dataclass(frozen=True, kw_only=True)
class Im2colMap(TensorMap):
    """For (images, height, width, channels). A box is (windows, channels), at one tap of each."""

    first: tuple[int, int]  # y and x of the first window's corner
    last: tuple[int, int]  # the furthest corner, counted from the image's last pixel
    steps: tuple[int, int]  # from one window to the next


Argument = Pointer | Scalar | Number | EarlyRead | TensorMap
Arguments = tuple[Argument, ...]


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int  # one-dimensional, because a grid's y and z end at 65,535
    threads: int
    arguments: Arguments
    shared_bytes: int = 0  # dynamic shared memory
    cluster: int = 1
    # Programmatic dependent launch: the kernel itself waits for the one before it.
    pdl: bool = False
    needs_l1: bool = False  # for its loads in flight


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...]
    scratch: tuple[tuple[str, int], ...] = ()  # name and bytes; uninitialised on every call
    extents: tuple[tuple[str, tuple[int, int]], ...] = ()  # each operand's `Tensor.extent`
    written: tuple[str, ...] = ()  # the operands that it writes to, beside "out" and its scratch

    @classmethod
    def of_scratch(cls, name: str, nbytes: int) -> Self:
        return cls((), ((name, nbytes),))

    def __add__(self, then: "Plan") -> "Plan":
        return Plan(self.launches + then.launches, self.scratch + then.scratch)

    @property
    def kernels(self) -> list[Kernel]:
        return [launch.kernel for launch in self.launches]

    def without_pdl(self) -> "Plan":
        return replace(self, launches=tuple(replace(one, pdl=False) for one in self.launches))
