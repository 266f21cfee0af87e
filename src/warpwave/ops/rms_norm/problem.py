"""The problem of `rms_norm`."""

from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import Problem
from warpwave.core.dtypes import accumulator_dtype, dtype_name, itemsize
from warpwave.core.problem import field, parse_flag, parse_size


@dataclass(frozen=True)
class RmsNormProblem(Problem):
    op: ClassVar[str] = "rms_norm"

    rows: int = field(parse_size)
    width: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")
    wide_x: bool = field(parse_flag, False)  # whether x is float32 beside a 16-bit weight

    def __post_init__(self) -> None:
        object.__setattr__(self, "wide_x", self.wide_x and itemsize(self.dtype) == 2)

    @property
    def accum_dtype(self) -> str:
        return accumulator_dtype(self.dtype)
