"""`conv2d` as the registry sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Input,
    Option,
    Options,
    Plan,
    Signature,
    Target,
    Tensor,
    Tensors,
    UnsupportedError,
    Variant,
    kinds,
)
from warpwave.core.problem import Pair
from warpwave.ops.conv2d import arguments
from warpwave.ops.conv2d.assembly import Assembly
from warpwave.ops.conv2d.baselines import NumPyConv2d, TorchConv2d, on_host
from warpwave.ops.conv2d.bf16x3 import MmaImplicitBf16x3, WgmmaImplicitBf16x3
from warpwave.ops.conv2d.cpu import Cpu
from warpwave.ops.conv2d.depthwise import Depthwise
from warpwave.ops.conv2d.mma import MmaImplicit, MmaImplicitSplitK
from warpwave.ops.conv2d.patch import Patch
from warpwave.ops.conv2d.portable import Direct, Implicit, Naive
from warpwave.ops.conv2d.problem import CHANNELS_LAST, CONV_TYPES, Conv2dProblem, in_layout
from warpwave.ops.conv2d.wgmma import WgmmaImplicit, WgmmaImplicitSplitK
from warpwave.ops.conv2d.winograd import Winograd
from warpwave.ops.gemm.op import GEMM_FAMILIES, GemmOp, GemmPolicy, GemmReference

_FAMILIES = (
    WgmmaImplicit,
    WgmmaImplicitSplitK,
    MmaImplicit,
    MmaImplicitSplitK,
    WgmmaImplicitBf16x3,
    MmaImplicitBf16x3,
    Patch,
    Depthwise,
    Winograd,
    Implicit,
    Cpu,
    Direct,
    Naive,
)
_POINTWISE: tuple[type[Variant[Any]], ...] = (*GEMM_FAMILIES, Assembly)
# So that a place in a padded image, and a few strides past it, fit in 32 bits.
_MAX_SIDE, _MAX_SETTING = 2**30, 2**20
# The octaves of pixels within which another problem's winner beats the cost model.
_NEAR_OCTAVES = 2


class _Reference(GemmReference[Conv2dProblem]):
    def reference(self, problem: Conv2dProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        exact = on_host(problem, inputs, np.float64)
        return exact.transpose(CHANNELS_LAST) if problem.layout == "nhwc" else exact

    def reference_plan(self, problem: Conv2dProblem, target: Target) -> Plan | None:
        if target.is_cpu or not target.has_float64:
            return None
        tensors = self.operands(problem)
        exact = replace(tensors["out"], dtype="float64")
        return Naive().plan(problem, tensors | {"out": exact}, target)


class _Policy(GemmPolicy[Conv2dProblem]):
    families = (*_FAMILIES, *_POINTWISE)
    vendors = (NumPyConv2d(), TorchConv2d())
    minor_fields = ("bias",)

    def kernel_problem(self, problem: Conv2dProblem) -> Any:
        if not (problem.images and problem.filters):  # nothing is launched, so any kernel will do
            filters = problem.filters or problem.groups
            problem = replace(problem, images=problem.images or 1, filters=filters)
        return super().kernel_problem(problem) if problem.is_pointwise else problem

    def families_for(self, problem: Conv2dProblem) -> Sequence[type[Variant[Any]]]:
        return _POINTWISE if problem.is_pointwise else _FAMILIES

    def lookup_key(self, problem: Conv2dProblem) -> str:
        p = problem
        return f"{p.channels} {p.filters} {p.window} {p.stride} {p.groups} {p.dtype} {p.layout}"

    def distance(
        self, problem: Conv2dProblem, other: Conv2dProblem, target: Target
    ) -> float | None:
        own, theirs = (max(p.images * p.height * p.width, 1) for p in (problem, other))
        octaves = abs(math.log2(own / theirs))
        return octaves + 0.01 * (problem != other) if octaves <= _NEAR_OCTAVES else None

    def ladder(self, problem: Conv2dProblem, target: Target) -> Sequence[tuple[str, Variant[Any]]]:
        if problem.is_pointwise:
            return super().ladder(problem, target)
        rungs = {
            "naive": Naive(),
            "several pixels a thread": Direct(4, 1),
            "implicit GEMM": Implicit(128, 64),
            "tensor cores": MmaImplicit(128, 128, 3, 1),
            "TMA in im2col mode": WgmmaImplicit(128, 128, 1, 1, 1),
            "bfloat16 parts on tensor cores": MmaImplicitBf16x3(64, 3),
            "wgmma, warp specialisation": WgmmaImplicitBf16x3(128, 1),
        }
        return [(label, v) for label, v in rungs.items() if self.variant(v.name, problem, target)]


class Conv2d(_Reference, _Policy, GemmOp[Conv2dProblem]):
    name = "conv2d"
    signature = Signature(
        Input("x"),
        Input("weight"),
        Input("bias", optional=True),
        Option("stride", arguments.PAIR, 1),
        Option("padding", arguments.PADDING, 0),
        Option("dilation", arguments.PAIR, 1),
        Option("groups", kinds.at_least(1), 1),
        shape=arguments.result,
    )
    typical = Conv2dProblem(16, 128, 28, 28, 128, "3x3", padding="1x1", layout="nhwc")

    def describe(self, tensors: Tensors, options: Options) -> Conv2dProblem:
        problem = arguments.describe(tensors, options)
        self.require_supported(problem)
        return problem

    def arrange(self, tensors: Tensors, options: Options) -> Tensors:
        return {name: arguments.batched(tensor) for name, tensor in tensors.items()}

    def allowed_types(self, problem: Conv2dProblem) -> dict[str, tuple[str, ...]]:
        return {"dtype": CONV_TYPES}

    def require_supported(self, problem: Conv2dProblem) -> None:
        settings = (*problem.reach, *problem.margin, *Pair.of(problem.stride))
        if max(problem.height, problem.width) > _MAX_SIDE or max(settings) > _MAX_SETTING:
            raise UnsupportedError(
                f"too large for 32-bit indices: an image's side may be at most {_MAX_SIDE:,},"
                f" and a stride, a padding or a dilated window {_MAX_SETTING:,}"
            )
        super().require_supported(problem)

    def operands(self, problem: Conv2dProblem) -> dict[str, Tensor]:
        p, is_last = problem, problem.layout == "nhwc"
        x = in_layout((p.images, p.channels, p.height, p.width), p.dtype, is_last)
        if p.layout == "strided":
            x = replace(Tensor.dense((*x.shape[:3], p.width + 1), p.dtype), shape=x.shape)
        return {
            "x": x,
            "weight": in_layout(
                (p.filters, p.group_channels, *Pair.of(p.window)), p.dtype, is_last
            ),
            **({"bias": Tensor.dense((p.filters,), p.dtype)} if p.bias else {}),
            "out": in_layout((p.images, p.filters, *p.out_sides), p.dtype, is_last),
        }
