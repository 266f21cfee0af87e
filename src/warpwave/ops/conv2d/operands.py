"""A convolution's operands as operands.h describes them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from warpwave.core import Arguments, Kernel, Plan, Pointer, Scalar, Target, Tensor, Tensors
from warpwave.core.dtypes import accumulator_dtype
from warpwave.core.problem import Pair
from warpwave.ops.common.axes import Access, Operand, access
from warpwave.ops.common.structs import packed_struct
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.transpose.variants import strided_copy

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Operands:
    problem: Conv2dProblem
    x: Operand
    weight: Operand
    out: Operand
    bias_stride: int

    @classmethod
    def of(cls, problem: Conv2dProblem, tensors: Tensors) -> Self:
        # Broadcasting takes the stride from an axis of one element, where it could spoil alignment.
        x, weight, out = (
            Operand(name, tensors[name].broadcast_to(tensors[name].shape))
            for name in ("x", "weight", "out")
        )
        return cls(problem, x, weight, out, tensors["bias"].strides[0] if problem.bias else 0)

    def with_weights_in(self, order: tuple[int, ...], target: Target) -> tuple[Plan, Self]:
        """Copies them unless their axes lie in memory in that order, the slowest first."""
        given = self.weight.tensor
        stored = Tensor.dense(tuple(given.shape[axis] for axis in order), given.dtype)
        stored = stored.permuted(tuple(map(order.index, range(4)))).broadcast_to(given.shape)
        if stored == given:
            return Plan(()), self
        turned = Operand("turned_weight", stored)
        plan = turned.as_scratch + strided_copy(self.weight, turned, target)
        return plan, replace(self, weight=turned)

    def kernel(self, file: str, **macros: int | str) -> Kernel:
        """One that includes conv.h, and so is compiled for this shape of filter."""
        for name in ("window", "stride", "dilation"):
            pair = Pair.of(getattr(self.problem, name))
            macros |= {f"{name.upper()}_Y": pair.y, f"{name.upper()}_X": pair.x}
        channels, is_last = self.weight.tensor.shape[1], self.problem.layout == "nhwc"
        return self.general_kernel(file, CHANNELS=channels, CHANNELS_LAST=is_last, **macros)

    def general_kernel(self, file: str, **macros: int | str) -> Kernel:
        """One that serves every size."""
        problem, result = self.problem, self.out.tensor.dtype
        return Kernel.of(
            _FOLDER / file,
            f"conv_{Path(file).stem}",
            INPUT=problem.dtype,
            OUTPUT=result,
            REAL=accumulator_dtype(result),
            RESIDUAL=problem.dtype,
            COMPLEX=False,
            **problem.gemm.epilogue.macros | macros,
        )

    @property
    def geometry(self) -> Scalar:
        p, sides = self.problem, self.problem.out_sides
        return packed_struct(
            _FOLDER / "operands.h",
            "Conv",
            x=named_strides(self.x.tensor),
            weight=named_strides(self.weight.tensor),
            out=named_strides(self.out.tensor),
            bias_stride=self.bias_stride,
            images=p.images,
            height=p.height,
            width=p.width,
            out_height=sides.y,
            out_width=sides.x,
            top=p.margin.y,
            left=p.margin.x,
            groups=p.groups,
            filters=p.filters // p.groups,
            pixels=p.images * sides.y * sides.x,
        )

    @property
    def arguments(self) -> Arguments:
        """For CONV_PARAMETERS."""
        return self.x.pointer, self.weight.pointer, Pointer("bias"), self.out.pointer, self.geometry


def channel_access(tensor: Tensor, vector: int, *starts: int) -> Access:
    """For vectors of channels that start at any pixel, and at multiples of `starts` channels."""
    item, channel, *pixel = tensor.strides
    return access(tensor, vector, channel, (item, *pixel, *starts))


def named_strides(tensor: Tensor) -> dict[str, int]:
    """Its `ImageStrides`."""
    return dict(zip(("item", "channel", "y", "x"), tensor.strides, strict=True))
