"""The problem of `rms_norm`."""

from dataclasses import dataclass
from typing import ClassVar

from warpwave.core import Problem
from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import field, parse_size


@dataclass(frozen=True)
class RmsNormProblem(Problem):
    op: ClassVar[str] = "rms_norm"

    rows: int = field(parse_size)
    width: int = field(parse_size)
    dtype: str = field(dtype_name, "bfloat16")

    @property
    def accum_dtype(self) -> str:
        return "float64" if self.dtype == "float64" else "float32"
