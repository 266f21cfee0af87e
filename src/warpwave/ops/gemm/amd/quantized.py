"""The families for quantised operands on AMD's matrix cores."""

from warpwave.ops.gemm.quantized.family import QuantizedFamily

FAMILIES: tuple[type[QuantizedFamily], ...] = ()
