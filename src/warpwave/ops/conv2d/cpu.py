"""The family of `conv2d` for CPUs."""

from dataclasses import dataclass, replace
from typing import ClassVar

from warpwave.core import Int32, Plan, Target, Tensor, Tensors, Variant, ceil_div, choice
from warpwave.core.hardware import hardware_of
from warpwave.ops.common.axes import Operand
from warpwave.ops.common.streaming import MAX_BLOCKS, launched
from warpwave.ops.conv2d.operands import Operands
from warpwave.ops.conv2d.problem import Conv2dProblem
from warpwave.ops.gemm.cpu import cost_model

_TILES = 32  # of a block


@dataclass(frozen=True)
class Cpu(Variant[Conv2dProblem]):
    """A tile of registers has `pixels` pixels and `vectors` vectors of filters."""

    family: ClassVar[str] = "cpu"

    pixels: int = choice(4, 6, 8)
    vectors: int = choice(1, 2, 3, 4)

    @classmethod
    def runs_on(cls, target: Target) -> bool:
        return target.is_cpu

    def fits(self, problem: Conv2dProblem, target: Target) -> bool:
        has_registers = (self.pixels + 1) * self.vectors < cost_model.registers(target)
        return problem.K > 0 and has_registers and self._blocks(problem, target) <= MAX_BLOCKS

    def estimate(self, problem: Conv2dProblem, target: Target) -> float:
        panels, fmas = self._panels(problem, target), self.pixels * self.vectors
        step = max(fmas, 1.25 * (self.pixels + self.vectors)) + (self.pixels + self.vectors) / 8
        tile = problem.K * step + self.pixels * (8 * problem.taps + 40 + 8 * self.vectors)
        packing = 4 * problem.K * self.vectors * cost_model.vector_lanes("float32", target)
        instructions = panels * (ceil_div(problem.M, self.pixels) * tile + packing)
        time = cost_model.microseconds(instructions, 0, self._blocks(problem, target), target)
        return hardware_of(target).dependent_launch_us + time

    def plan(self, problem: Conv2dProblem, tensors: Tensors, target: Target) -> Plan:
        given, lanes = Operands.of(problem, tensors), cost_model.vector_lanes("float32", target)
        count = self._panels(problem, target)
        shape = (count * self.vectors * lanes, *given.weight.tensor.shape[1:])
        panels = Operand("panels", Tensor.dense(shape, "float32"))
        pack = given.kernel("cpu_pack.cl", PANEL=self.vectors * lanes)
        packing = launched(
            pack, count, 1, target, given.weight.pointer, panels.pointer, given.geometry
        )
        is_adjacent = given.out.tensor.strides[1] == 1
        kernel = given.kernel(
            "cpu.cl",
            PIXELS=self.pixels,
            VECTORS=self.vectors,
            LANES=lanes,
            IS_OUT_ADJACENT=is_adjacent,
        )
        arguments = (*replace(given, weight=panels).arguments, Int32(_TILES))
        blocks = self._blocks(problem, target)
        return panels.as_scratch + packing + launched(kernel, blocks, 1, target, *arguments)

    def _panels(self, problem: Conv2dProblem, target: Target) -> int:
        return problem.groups * ceil_div(
            problem.N, self.vectors * cost_model.vector_lanes("float32", target)
        )

    def _blocks(self, problem: Conv2dProblem, target: Target) -> int:
        return self._panels(problem, target) * ceil_div(problem.M, _TILES * self.pixels)
