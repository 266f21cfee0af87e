"""Every kernel family for quantised operands."""

from typing import Any

from warpwave.core import Variant
from warpwave.ops.gemm.amd import quantized as amd
from warpwave.ops.gemm.cpu import quantized as cpu
from warpwave.ops.gemm.quantized import portable
from warpwave.ops.gemm.quantized.dequantized import Dequantized
from warpwave.ops.gemm.sm80 import quantized as sm80
from warpwave.ops.gemm.sm90 import quantized as sm90

QUANTIZED_FAMILIES: tuple[type[Variant[Any]], ...] = (
    *sm90.FAMILIES,
    *sm80.FAMILIES,
    *amd.FAMILIES,
    *cpu.FAMILIES,
    *portable.FAMILIES,
    Dequantized,
)
