"""The families for quantised operands on the CPU."""

from warpwave.ops.gemm.quantized.family import QuantizedFamily

FAMILIES: tuple[type[QuantizedFamily], ...] = ()
