"""`grouped_linear` and `moe` as the registry sees them."""

from warpwave.core import (
    Input,
    Op,
    Option,
    Options,
    Signature,
    Tensor,
    Tensors,
    UnsupportedError,
    kinds,
)
from warpwave.core.arguments import requested_dtype
from warpwave.core.problem import MAX_SIZE
from warpwave.ops.gemm.epilogue import GATES
from warpwave.ops.gemm.grouped.baselines import NumPyGrouped, TorchGrouped
from warpwave.ops.gemm.grouped.families import GROUPED_FAMILIES
from warpwave.ops.gemm.grouped.family import grouping_of
from warpwave.ops.gemm.grouped.layer import MoeLayer
from warpwave.ops.gemm.grouped.problems import (
    GroupedLinearProblem,
    MoeProblem,
    describe_grouped_linear,
    describe_moe,
)
from warpwave.ops.gemm.grouped.reference import (
    GroupedLinearReference,
    MoeReference,
    P,
    grouped_views,
)
from warpwave.ops.gemm.grouped.weights import TYPES
from warpwave.ops.gemm.layouts import matrix_in_layout
from warpwave.ops.gemm.lengths import LengthPolicy
from warpwave.ops.gemm.linear.problem import output_types
from warpwave.ops.gemm.problem import NARROW_TYPES, Gemm
from warpwave.ops.quantization.scheme import BLOCK_KIND, FORMATS

_FORMAT = Option("weight_format", kinds.one_of(None, *FORMATS), None)
_OUT_DTYPE = Option("out_dtype", kinds.DTYPE, None)


def _grids(name: str) -> list[Input]:
    return [Input(f"{name}_{part}", optional=True) for part in ("scale", "zero_point")]


def _result(shape: tuple[int, ...], tensors: Tensors, options: Options) -> Tensor:
    wanted = options.out_dtype
    return Tensor.dense(shape, tensors["x"].dtype if wanted is None else requested_dtype(wanted))


def _grouped_result(tensors: Tensors, options: Options) -> Tensor:
    rows = tensors["weights"].shape[1]
    return _result((tensors["x"].shape[0], rows // 2 if options.gated else rows), tensors, options)


class _GroupedOp(LengthPolicy[P]):
    vendors = (NumPyGrouped(), TorchGrouped())
    vendor_may_serve = False

    def lookup_key(self, problem: P) -> str:
        weights = problem.weights[0]
        scheme = f" {weights.scheme.format} {weights.scheme.block}" if weights.scheme else ""
        routing = grouping_of(problem.gemms[0]).top_k
        return f"{routing} of {'x'.join(map(str, weights.shape))} {weights.layout}{scheme}"

    def require_supported(self, problem: P) -> None:
        for weights in problem.weights:
            weights.require_supported()
        if problem.out_dtype not in (allowed := output_types(problem.dtype)):
            raise UnsupportedError(f"out_dtype={problem.out_dtype}: expected {', '.join(allowed)}")
        if problem.gemms[0].M > MAX_SIZE // 2:
            raise UnsupportedError(f"too large for 32-bit indices: at most {MAX_SIZE // 2:,} rows")

    def flops(self, problem: P) -> int:
        return sum(2 * gemm.M * gemm.N * gemm.K for gemm in problem.gemms)

    def arithmetic(self, problem: P) -> str:
        return "16-bit" if problem.dtype in NARROW_TYPES else "float32"

    def bytes_moved(self, problem: P) -> int:
        """Of the weights, only those of the groups that a random routing gives rows."""
        grouping = grouping_of(problem.gemms[0])
        stored = (tensor for one in problem.weights for tensor in one.tensors.values())
        unread = sum(t.size * t.itemsize for t in stored) * (1 - grouping.active / grouping.groups)
        return sum(t.size * t.itemsize for t in self.operands(problem).values()) - round(unread)


class GroupedLinear(
    _GroupedOp[GroupedLinearProblem], GroupedLinearReference, Op[GroupedLinearProblem]
):
    name = "grouped_linear"
    families = GROUPED_FAMILIES
    cold = ("weights", "weights_scale", "weights_zero_point")
    minor_fields = ("bias", "activation", "gated")
    signature = Signature(
        Input("x", follows_autocast=True),
        Input("weights", follows_autocast=True),
        Input("offsets"),
        Input("bias", optional=True, follows_autocast=True),
        keywords=(
            *_grids("weights"),
            Option("activation", kinds.one_of(*GATES), None),
            Option("gated", kinds.FLAG, False),
            *(_OUT_DTYPE, _FORMAT, Option("weight_block", BLOCK_KIND, None)),
        ),
        shape=_grouped_result,
    )
    typical = GroupedLinearProblem(512, 2048, 768, 64)

    def describe(self, tensors: Tensors, options: Options) -> GroupedLinearProblem:
        return describe_grouped_linear(tensors, options)

    def operands(self, problem: GroupedLinearProblem) -> dict[str, Tensor]:
        (weights,), dtype = problem.weights, problem.dtype
        return {
            "x": matrix_in_layout(problem.M, problem.K, dtype, problem.x_layout),
            **weights.tensors,
            "offsets": Tensor.dense((problem.groups,), "int32"),
            **({"bias": Tensor.dense(weights.shape[:2], dtype)} if problem.bias else {}),
            "out": Tensor.dense((problem.M, problem.N), problem.out_dtype),
        }

    def kernel_problem(self, problem: GroupedLinearProblem) -> Gemm:
        return problem.gemms[0]

    def kernel_tensors(self, problem: GroupedLinearProblem, tensors: Tensors) -> Tensors:
        return grouped_views(tensors)


class Moe(_GroupedOp[MoeProblem], MoeReference, Op[MoeProblem]):
    name = "moe"
    families = (MoeLayer,)
    length_field = "tokens"
    cold = tuple(f"{a}{b}" for a in ("gate_up", "down") for b in ("", "_scale", "_zero_point"))
    minor_fields = ("activation", "gate_up_bias", "down_bias", "residual", "routing_dtype")
    signature = Signature(
        *(Input(name, follows_autocast=True) for name in ("x", "gate_up", "down")),
        *map(Input, ("expert_ids", "expert_weights")),
        keywords=(
            Input("gate_up_bias", optional=True, follows_autocast=True),
            Input("down_bias", optional=True, follows_autocast=True),
            Input("residual", optional=True, may_be_out=True),
            *(*_grids("gate_up"), *_grids("down")),
            *(Option("activation", kinds.one_of(*GATES), "silu"), _OUT_DTYPE, _FORMAT),
            *(Option(name, BLOCK_KIND, None) for name in ("gate_up_block", "down_block")),
        ),
        shape=lambda tensors, options: _result(tensors["x"].shape, tensors, options),
    )
    typical = MoeProblem(16, 2048, 768, 64, 8)

    def describe(self, tensors: Tensors, options: Options) -> MoeProblem:
        return describe_moe(tensors, options)

    def require_supported(self, problem: MoeProblem) -> None:
        super().require_supported(problem)
        if problem.routing_dtype not in TYPES:
            expected = ", ".join(TYPES)
            raise UnsupportedError(f"routing_dtype={problem.routing_dtype}: expected {expected}")

    def operands(self, problem: MoeProblem) -> dict[str, Tensor]:
        rows, routes = (problem.tokens, problem.hidden), (problem.tokens, problem.top_k)
        tensors = {"x": Tensor.dense(rows, problem.dtype)}
        for weights in problem.weights:
            tensors |= weights.tensors
            if getattr(problem, bias := f"{weights.name}_bias"):
                tensors[bias] = Tensor.dense(weights.shape[:2], problem.dtype)
        result = Tensor.dense(rows, problem.out_dtype)
        return tensors | {
            "expert_ids": Tensor.dense(routes, "int32"),
            "expert_weights": Tensor.dense(routes, problem.routing_dtype),
            **({"residual": result} if problem.residual else {}),
            "out": result,
        }
