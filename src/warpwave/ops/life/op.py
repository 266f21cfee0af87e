"""`life` as the registry sees it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    EXACT,
    Plan,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    Variant,
)
from warpwave.core.problem import MAX_SIZE
from warpwave.ops.common.stepping import MAX_STEPS, require_one_plan, step_count
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.common.streaming_op import StreamingOp
from warpwave.ops.life.problem import LifeProblem, rule_text
from warpwave.ops.life.variants import Bytes, Cpu, Packed, Tile


def _by_rolling(module: Any, world: Any, problem: LifeProblem) -> Any:
    """For NumPy, CuPy and PyTorch alike."""
    (birth, survive), alive = problem.rule, world != 0
    for _ in range(problem.steps):
        total = alive.view(module.uint8)
        for axis in range(3):
            total = total + module.roll(total, 1, axis) + module.roll(total, -1, axis)
        was_alive, was_dead, alive = alive, ~alive, module.zeros_like(alive)
        for count in birth:
            alive |= was_dead & (total == count)
        for count in survive:
            alive |= was_alive & (total == count + 1)
    return alive


class _Peer(ArrayBaseline[LifeProblem]):
    def run(self, problem: LifeProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = _by_rolling(self.module, arrays["world"], problem)


class Life(StreamingOp[LifeProblem]):
    name = "life"
    inputs = ("world",)
    typical = LifeProblem(256, 256, 256, 8)
    minor_fields = ("steps",)
    families = (Packed, Cpu, Tile, Bytes)
    vendors = (_Peer("numpy"), _Peer("cupy"), _Peer("torch", graphs=False))

    def bind(
        self,
        world: Any,
        steps: int = 1,
        *,
        birth: Iterable[int] = (6,),
        survive: Iterable[int] = (5, 6, 7),
    ) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        rule = rule_text("birth", birth), rule_text("survive", survive)
        return (world,), (min(step_count(steps), MAX_STEPS), *rule)

    def describe(self, tensors: Tensors, options: tuple[Any, ...]) -> tuple[LifeProblem, Tensor]:
        world = tensors["world"]
        if world.dtype not in ("uint8", "bool"):
            raise TypeError(f"world has dtype {world.dtype}: expected uint8 or bool")
        if len(world.shape) != 3 or max(world.shape) > MAX_SIZE:
            raise ValueError(f"world has shape {world.shape}: expected 3 sides up to {MAX_SIZE:,}")
        return LifeProblem(*world.shape, *options), Tensor.dense(world.shape, world.dtype)

    def sizes(self, problem: LifeProblem) -> tuple[int, ...]:
        return problem.sides

    def require_supported(self, problem: LifeProblem) -> None:
        super().require_supported(problem)
        require_one_plan(problem.sides, problem.steps)

    def lookup_key(self, problem: LifeProblem) -> str:
        return "one step" if problem.steps == 1 else "steps"

    def operands(self, problem: LifeProblem) -> dict[str, Tensor]:
        return dict.fromkeys(("world", "out"), Tensor.dense(problem.sides, "uint8"))

    def bytes_moved(self, problem: LifeProblem) -> int:
        """The bytes once, and a bit for each cell in every step."""
        return 2 * problem.cells + problem.steps * problem.cells // 4

    def sample_input(self, problem: LifeProblem, name: str) -> NDArray[Any]:
        draws = np.random.default_rng(0).integers(4, size=problem.sides, dtype=np.uint8)
        return np.asarray(draws == 0).view(np.uint8)

    def tolerance(self, problem: LifeProblem) -> Tolerance:
        return EXACT

    def reference(self, problem: LifeProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(_by_rolling(np, inputs["world"], problem)).view(np.uint8)

    def reference_plan(self, problem: LifeProblem, target: Target) -> Plan | None:
        return None if target.is_cpu else Bytes().plan(problem, self.operands(problem), target)

    def ladder(
        self, problem: LifeProblem, target: Target
    ) -> Sequence[tuple[str, Variant[LifeProblem]]]:
        rungs = {
            "a byte per cell": Bytes(),
            "shared tile": Tile(1),
            "marching along z": Tile(32),
            "bit-packed": Packed(128, 1, 1, 32),
        }
        return self.runnable(rungs, problem, target)
