"""The launches that write a quantised operand out in floating point."""

from pathlib import Path

from warpwave.core import (
    NULL,
    Kernel,
    Plan,
    Pointer,
    Target,
    Tensor,
    Tensors,
    ceil_div,
    power_of_two,
)
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import repack
from warpwave.ops.common.streaming import launched
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.gemm.layouts import Matrix, as_matrix
from warpwave.ops.quantization.operand import grid_of
from warpwave.ops.quantization.scheme import Scheme

_SOURCE = Path(__file__).with_name("dequantize.cl")
_VECTOR = 8


def dequantize_plan(
    scheme: Scheme, tensors: Tensors, name: str, out: Operand, target: Target, threads: int = 0
) -> Plan:
    """Of the operand of that name. A single stride must step through the rows of `out`."""
    shape, values, plan = out.tensor.shape, Operand(name, tensors[name]), Plan(())
    if not out.tensor.size:
        return plan
    if as_matrix(values.tensor) is None:
        copy = Operand(f"packed_{name}", Tensor.dense(values.tensor.shape, scheme.stored_dtype))
        plan, values = copy.as_scratch + repack(values, copy, target), copy
    (copies_scales, scales), (copies_zero_points, zero_points) = (
        grid_of(f"{name}_{part}", tensors, scheme, shape, target)
        for part in ("scale", "zero_point")
    )
    source, result, columns = Matrix.of(*values), Matrix.of(*out), shape[-1]
    is_regular = not (columns % _VECTOR or scheme.block.x % _VECTOR or scheme.is_reordered)
    threads = threads or (1 if target.is_cpu else 128)
    kernel = Kernel.of(
        _SOURCE,
        "dequantize",
        ELEMENT=result.dtype,
        REAL="float64" if result.dtype == "float64" else "float32",
        THREADS=threads,
        VECTORS=is_regular and source.aligned and result.aligned,
        REORDERS=scheme.is_reordered,
        **scheme.macros(""),
    )
    rows, lanes = out.tensor.size // columns, min(power_of_two(columns // _VECTOR), threads)
    order = f"{name}_order"
    layout = packed_struct(
        _SOURCE,
        "Dequantize",
        row_stride=source.row_stride,
        col_stride=source.col_stride,
        out_row_stride=result.row_stride,
        out_col_stride=result.col_stride,
        order_stride=tensors[order].strides[0] if scheme.is_reordered else 0,
        rows=rows,
        columns=columns,
        lanes=lanes,
    )
    arguments = (
        *(source.pointer, *scales.arguments, *zero_points.arguments),
        *(Pointer(order) if scheme.is_reordered else NULL, result.pointer, layout),
    )
    launch = launched(kernel, ceil_div(rows, threads // lanes), threads, target, *arguments)
    return plan + copies_scales + copies_zero_points + launch
