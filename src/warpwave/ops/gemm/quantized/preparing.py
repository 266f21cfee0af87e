"""What happens to `x` before the GEMM: RMSNorm, and the reordering of its columns."""

from dataclasses import replace
from pathlib import Path

from warpwave.core import Int32, Int64, Kernel, Plan, Pointer, Target, Tensor, Tensors, ceil_div
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.repack import with_one_stride
from warpwave.ops.common.streaming import block_size, launched
from warpwave.ops.gemm.layouts import Matrix
from warpwave.ops.gemm.normalizing import normalized_first
from warpwave.ops.gemm.problem import Gemm
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem
from warpwave.ops.quantization.dequantizing import dequantize_plan

_REORDER = Path(__file__).with_name("reorder.cl")
_SPAN = 1024  # the columns of one of its blocks


def prepared(
    problem: QuantizedLinearProblem, gemm: Gemm, views: Tensors, target: Target
) -> tuple[Plan, Gemm, Tensors]:
    """Those launches, and the GEMM that is left to do on their result."""
    plan = Plan(())

    def continue_with(x: Operand) -> tuple[Gemm, Tensors]:
        return replace(gemm, a=replace(gemm.a, name=x.name)), {**views, "a": x.tensor}

    if problem.rms_norm and problem.x_scheme:
        wide = Operand("wide_x", Tensor.dense(views["a"].shape, "float32"))
        plan += wide.as_scratch + dequantize_plan(problem.x_scheme, views, "x", wide, target)
        gemm, views = continue_with(wide)
    if problem.rms_norm:
        norm, gemm, views = normalized_first(gemm, views, target)
        plan += norm
    if problem.reordered and problem.K:
        x = Operand(gemm.a.name, views["a"])
        result = Operand("reordered", Tensor.dense(x.tensor.shape, gemm.dtype))
        plan += _reorder_plan(x, views["weight_order"], result, target)
        gemm, views = continue_with(result)
    return plan, gemm, views


def _reorder_plan(x: Operand, order: Tensor, result: Operand, target: Target) -> Plan:
    copying, x = with_one_stride(x, target)
    plan = result.as_scratch + copying
    source, columns, threads = Matrix.of(*x), x.tensor.shape[-1], block_size(256, target)
    return plan + launched(
        Kernel.of(_REORDER, "reorder", THREADS=threads),
        *(x.tensor.size // columns * ceil_div(columns, _SPAN), threads, target),
        *(source.pointer, Int64(source.row_stride), Int64(source.col_stride)),
        *(Pointer("weight_order"), Int64(order.strides[0]), result.pointer),
        *(Int32(columns), Int32(_SPAN)),
    )
