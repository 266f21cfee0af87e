"""The problem of `correlate`."""

from dataclasses import dataclass
from typing import ClassVar

from warpwave.core.dtypes import dtype_name
from warpwave.core.problem import Pair, field, parse_choice, parse_pair, parse_size
from warpwave.ops.stencil.window import MODES, Triple, Window

IMAGE_MODES = MODES[:5]
MAX_FILTER = 31


@dataclass(frozen=True)
class CorrelateProblem(Window):
    op: ClassVar[str] = "correlate"
    steps: ClassVar[int] = 1
    pattern: ClassVar[None] = None  # the weights may be on the device

    height: int = field(parse_size)
    width: int = field(parse_size)
    window: str = field(parse_pair, "3x3")
    dtype: str = field(dtype_name, "float32")
    mode: str = field(parse_choice(*IMAGE_MODES), "reflect")

    @property
    def sides(self) -> Triple:
        return Triple(1, self.height, self.width)

    @property
    def extent(self) -> Triple:
        return Triple(1, *Pair.of(self.window))
