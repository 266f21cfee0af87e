"""The plain data that every other layer speaks: no device API is known here."""

from warpwave.core.cost import Cost
from warpwave.core.meaning import Arrays, Bound, Meaning
from warpwave.core.op import Op
from warpwave.core.plan import (
    NULL,
    Argument,
    Arguments,
    Divisor,
    EarlyRead,
    Im2colMap,
    Int32,
    Int64,
    Kernel,
    Launch,
    Number,
    Plan,
    Pointer,
    Scalar,
    TensorMap,
)
from warpwave.core.policy import TuningPolicy
from warpwave.core.problem import FieldError, Problem, UnsupportedError
from warpwave.core.reference import EXACT, Reference, Tolerance
from warpwave.core.signature import Input, Option, Options, PerCall, Signature, Values
from warpwave.core.target import Target
from warpwave.core.tensor import Tensor, Tensors, ceil_div, power_of_two, round_up
from warpwave.core.variant import Variant, choice
from warpwave.core.vendor import Vendor

__all__ = [
    "EXACT",
    "NULL",
    "Argument",
    "Arguments",
    "Arrays",
    "Bound",
    "Cost",
    "Divisor",
    "EarlyRead",
    "FieldError",
    "Im2colMap",
    "Input",
    "Int32",
    "Int64",
    "Kernel",
    "Launch",
    "Meaning",
    "Number",
    "Op",
    "Option",
    "Options",
    "PerCall",
    "Plan",
    "Pointer",
    "Problem",
    "Reference",
    "Scalar",
    "Signature",
    "Target",
    "Tensor",
    "TensorMap",
    "Tensors",
    "Tolerance",
    "TuningPolicy",
    "UnsupportedError",
    "Values",
    "Variant",
    "Vendor",
    "ceil_div",
    "choice",
    "power_of_two",
    "round_up",
]
