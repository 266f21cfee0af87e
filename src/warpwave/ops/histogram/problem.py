"""The problem of `histogram`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from warpwave.core import Problem
from warpwave.core.dtypes import FLOAT_TYPES, dtype_name, numpy_dtype
from warpwave.core.problem import field, parse_choice, parse_size

MAX_BINS = 2**27


@dataclass(frozen=True)
class HistogramProblem(Problem):
    op: ClassVar[str] = "histogram"

    length: int = field(parse_size)
    bins: int = field(parse_size, 256)
    dtype: str = field(dtype_name, "float32")
    edge_dtype: str = field(dtype_name, "")  # NumPy's for a range of Python numbers, if empty
    # Whether arithmetic can find the nearest edge, or it takes a search.
    spacing: str = field(parse_choice("even", "uneven"), "even")
    # What a check or a timing counts. A call's problem always has the first.
    values: str = field(parse_choice("uniform", "equal"), "uniform")

    def __post_init__(self) -> None:
        if not self.edge_dtype:
            object.__setattr__(self, "edge_dtype", natural_edge_type(self.dtype))

    @property
    def is_empty(self) -> bool:
        return not (self.length and self.bins)

    @property
    def number(self) -> str:
        return compared_type(self.dtype, self.edge_dtype)


def as_numpy_sees(dtype: str) -> str:
    return {"bfloat16": "float32", "bool": "uint8"}.get(dtype, dtype)


def natural_edge_type(dtype: str) -> str:
    return as_numpy_sees(dtype) if dtype in FLOAT_TYPES else "float64"


def compared_type(dtype: str, edge_dtype: str) -> str:
    """One that orders elements and edges as NumPy does."""
    common = np.result_type(*(numpy_dtype(as_numpy_sees(name)) for name in (dtype, edge_dtype)))
    if common.kind == "f":
        return "float64" if common.itemsize == 8 else "float32"
    return "uint64" if common.kind == "u" else "int64"
