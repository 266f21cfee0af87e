"""The plain data that every other layer speaks: no device API is known here."""

from warpwave.core.op import EXACT, Op, Tolerance, Vendor
from warpwave.core.plan import (
    Argument,
    Arguments,
    Divisor,
    Int32,
    Int64,
    Kernel,
    Launch,
    Number,
    PdlOnly,
    Plan,
    Pointer,
    Scalar,
    TensorMap,
    WindowMap,
)
from warpwave.core.problem import FieldError, Problem, UnsupportedError
from warpwave.core.target import Target
from warpwave.core.tensor import Tensor, Tensors, ceil_div, power_of_two, round_up
from warpwave.core.variant import Variant, choice

__all__ = [
    "EXACT",
    "Argument",
    "Arguments",
    "Divisor",
    "FieldError",
    "Int32",
    "Int64",
    "Kernel",
    "Launch",
    "Number",
    "Op",
    "PdlOnly",
    "Plan",
    "Pointer",
    "Problem",
    "Scalar",
    "Target",
    "Tensor",
    "TensorMap",
    "Tensors",
    "Tolerance",
    "UnsupportedError",
    "Variant",
    "Vendor",
    "WindowMap",
    "ceil_div",
    "choice",
    "power_of_two",
    "round_up",
]
