"""The launches that write a quantised operand out in floating point."""

import math
from pathlib import Path

from warpwave.core import (
    NULL,
    Int32,
    Int64,
    Kernel,
    Plan,
    Pointer,
    Target,
    Tensors,
    ceil_div,
    power_of_two,
)
from warpwave.core.dtypes import accumulator_dtype
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import with_one_stride
from warpwave.ops.common.streaming import block_size, launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.quantization.operand import grid_of
from warpwave.ops.quantization.scheme import Scheme

_SOURCE = Path(__file__).with_name("dequantize.cl")
_VECTOR, SIMD = 8, 16


def dequantize_plan(
    scheme: Scheme, tensors: Tensors, name: str, out: Operand, target: Target, threads: int = 0
) -> Plan:
    """Of the operand of that name. A single stride must step through the rows of `out`.

    A column that the operand's order does not name exactly once becomes NaN.
    """
    if not out.tensor.size:
        return Plan(())
    shape = out.tensor.shape
    plan, values = with_one_stride(Operand(name, tensors[name]), target)
    (copies_scales, scales), (copies_zero_points, zero_points) = (
        grid_of(f"{name}_{part}", tensors, scheme, shape, target)
        for part in ("scale", "zero_point")
    )
    source, result, columns = Matrix.of(*values), Matrix.of(*out), shape[-1]
    threads = threads or block_size(128, target)
    # So many neighbours are sure to share a scale.
    run = 1 if scheme.is_reordered else math.gcd(columns, scheme.block.x)
    is_contiguous = source.col_stride == result.col_stride == 1
    simd = simd_width(threads, result.dtype) if is_contiguous and run % SIMD == 0 else 1
    kernel = Kernel.of(
        _SOURCE,
        "dequantize",
        ELEMENT=result.dtype,
        REAL=accumulator_dtype(result.dtype),
        THREADS=threads,
        WW_SIMD=simd,
        VECTORS=simd == 1 and run % _VECTOR == 0 and source.aligned and result.aligned,
        REORDERS=scheme.is_reordered,
        **scheme.macros(""),
    )
    rows, lanes = out.tensor.size // columns, min(power_of_two(columns // _VECTOR), threads)
    sources = NULL
    if scheme.is_reordered:
        sources = Pointer(f"{name}_sources")
        plan += _inverse_plan(Operand(f"{name}_order", tensors[f"{name}_order"]), sources, target)
    layout = packed_struct(
        _SOURCE,
        "Dequantize",
        row_stride=source.row_stride,
        col_stride=source.col_stride,
        out_row_stride=result.row_stride,
        out_col_stride=result.col_stride,
        rows=rows,
        columns=columns,
        lanes=lanes,
    )
    arguments = (
        *(source.pointer, *scales.arguments, *zero_points.arguments),
        *(sources, result.pointer, layout),
    )
    launch = launched(kernel, ceil_div(rows, threads // lanes), threads, target, *arguments)
    return plan + copies_scales + copies_zero_points + launch


def simd_width(threads: int, dtype: str) -> int:
    """WW_SIMD of simd.h. Only a CPU runs a block of one thread."""
    return SIMD if threads == 1 and dtype != "float64" else 1


def _inverse_plan(order: Operand, sources: Pointer, target: Target) -> Plan:
    (columns,), (stride,) = order.tensor.shape, order.tensor.strides
    threads = block_size(256, target)
    kernel = Kernel.of(_SOURCE.with_name("invert_order.cl"), "invert_order", THREADS=threads)
    arguments = order.pointer, Int64(stride), sources, Int32(columns)
    scratch = Plan.of_scratch(sources.name, 8 * columns)
    return scratch + launched(kernel, 1, threads, target, *arguments)
