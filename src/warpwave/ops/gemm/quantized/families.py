"""Every kernel family for quantised operands."""

from typing import Any

from warpwave.core import Variant
from warpwave.ops.gemm.amd import quantized as amd
from warpwave.ops.gemm.cpu import quantized as cpu
from warpwave.ops.gemm.quantized import portable
from warpwave.ops.gemm.quantized.dequantized import Dequantized

QUANTIZED_FAMILIES: tuple[type[Variant[Any]], ...] = (
    *amd.FAMILIES,
    *cpu.FAMILIES,
    *portable.FAMILIES,
    Dequantized,
)
