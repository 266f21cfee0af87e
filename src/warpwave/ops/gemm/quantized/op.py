"""`linear` on quantised operands, as the registry sees it."""

from dataclasses import replace
from typing import Any

from warpwave.core import (
    Arrays,
    Input,
    Op,
    Option,
    Options,
    Plan,
    Signature,
    Target,
    Tensor,
    Tensors,
    UnsupportedError,
    Values,
    Variant,
    kinds,
)
from warpwave.core.meaning import Bound
from warpwave.ops.gemm.epilogue import ACTIVATIONS
from warpwave.ops.gemm.layouts import matrix_in_layout
from warpwave.ops.gemm.linear.op import LinearPolicy, dense_operands
from warpwave.ops.gemm.linear.problem import output_types, result_shape
from warpwave.ops.gemm.op import GemmMeaning
from warpwave.ops.gemm.problem import NARROW_TYPES
from warpwave.ops.gemm.quantized.baselines import NumPyQuantizedLinear, TorchQuantizedLinear
from warpwave.ops.gemm.quantized.families import QUANTIZED_FAMILIES
from warpwave.ops.gemm.quantized.preparing import prepared
from warpwave.ops.gemm.quantized.problem import QuantizedLinearProblem, describe, result_type
from warpwave.ops.gemm.quantized.reference import QuantizedReference
from warpwave.ops.quantization.scheme import BLOCK_KIND, FORMATS, SCALE_TYPES, scale_types
from warpwave.ops.rms_norm.op import DEFAULT_EPS

_Problem = QuantizedLinearProblem


def _result(tensors: Tensors, options: Options) -> Tensor:
    return Tensor.dense(result_shape(tensors, options), result_type(tensors, options))


class _Policy(LinearPolicy[_Problem]):
    families = QUANTIZED_FAMILIES
    vendors = (NumPyQuantizedLinear(), TorchQuantizedLinear())
    vendor_may_serve = False
    cold = ("weight", "weight_scale", "weight_zero_point")

    def kernel_plan(
        self, variant: Variant[Any], problem: _Problem, tensors: Tensors, target: Target
    ) -> Plan:
        first, gemm, views = prepared(
            problem, self.kernel_problem(problem), problem.views(tensors), target
        )
        return first + variant.plan(gemm, views, target)

    def lookup_key(self, problem: _Problem) -> str:
        """By the GEMM, which has a 16-bit `x` after a norm."""
        schemes = (problem.gemm.a.scheme, problem.gemm.b.scheme)
        formats = " ".join(f"{one.format} {one.block}" for one in schemes if one)
        return f"{super().lookup_key(problem)} {formats}"

    def distance(self, problem: _Problem, other: _Problem, target: Target) -> float | None:
        """No kernel fuses the norm, so it makes no difference."""
        return super().distance(
            problem, replace(other, rms_norm=problem.rms_norm, wide_x=False), target
        )

    def ladder(self, problem: _Problem, target: Target) -> list[tuple[str, Variant[Any]]]:
        return []


class QuantizedLinear(_Policy, QuantizedReference, GemmMeaning[_Problem], Op[_Problem]):
    name = "quantized_linear"
    signature = Signature(
        Input("x", follows_autocast=True),
        Input("weight"),
        Input("weight_scale"),
        Option("weight_format", kinds.one_of(*FORMATS)),
        keywords=(
            Input("weight_zero_point", optional=True),
            Input("weight_order", optional=True),
            Input("x_scale", optional=True),
            Input("bias", optional=True, follows_autocast=True),
            Input("residual", optional=True, may_be_out=True),
            Input("rms_weight", optional=True, follows_autocast=True),
            Option("weight_block", BLOCK_KIND, None),
            Option("x_block", BLOCK_KIND, None),
            Option("activation", kinds.one_of(*ACTIVATIONS), None),
            Option("out_dtype", kinds.DTYPE, None),
            Option("gated", kinds.FLAG, False),
            Option("rms_eps", kinds.NON_NEGATIVE, DEFAULT_EPS),
        ),
        shape=_result,
    )
    typical = _Problem(16, 4096, 4096)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        return arrays, options, values if arrays[-1] is None else {"rms_eps": options.rms_eps}

    def describe(self, tensors: Tensors, options: Options) -> _Problem:
        return describe(tensors, options)

    def allowed_types(self, problem: _Problem) -> dict[str, tuple[str, ...]]:
        return {
            "dtype": NARROW_TYPES,
            "out_dtype": output_types(problem.dtype),
            "weight_scale_dtype": scale_types(problem.weight_format),
            "x_scale_dtype": SCALE_TYPES,
        }

    def require_supported(self, problem: _Problem) -> None:
        if problem.refusal:
            raise UnsupportedError(problem.refusal)
        super().require_supported(problem)

    def arithmetic(self, problem: _Problem) -> str:
        return "8-bit" if problem.gemm.a.scheme else "16-bit"

    def operands(self, problem: _Problem) -> dict[str, Tensor]:
        tensors = dense_operands(problem)
        for name, scheme, layout in (
            ("x", problem.x_scheme, problem.x_layout),
            ("weight", problem.weight_scheme, problem.weight_layout),
        ):
            if scheme:
                tensors |= scheme.tensors(name, tensors[name].shape)
                rows, columns = tensors[name].shape
                tensors[name] = matrix_in_layout(rows, columns, scheme.stored_dtype, layout)
        return tensors
