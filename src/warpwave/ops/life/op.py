"""`life` as the registry sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    EXACT,
    Input,
    Option,
    Options,
    Plan,
    Reference,
    Signature,
    Target,
    Tensor,
    Tensors,
    Tolerance,
    Variant,
    kinds,
)
from warpwave.core.kinds import Kind
from warpwave.core.problem import MAX_SIZE
from warpwave.core.signature import dense_like
from warpwave.ops.common.stepping import MAX_STEPS, require_one_plan
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.common.streaming_op import StreamingOp, StreamingPolicy
from warpwave.ops.life.problem import LifeProblem, neighbour_counts, rule_text
from warpwave.ops.life.variants import Bytes, Cpu, Packed, Tile

_COUNTS = Kind(neighbour_counts, ("int[]",))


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


class _Baseline(ArrayBaseline[LifeProblem]):
    def run(self, problem: LifeProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"][...] = _by_rolling(self.module, arrays["world"], problem)


class _Reference(Reference[LifeProblem]):
    def sample_input(self, problem: LifeProblem, name: str) -> NDArray[Any]:
        draws = np.random.default_rng(0).integers(4, size=problem.sides, dtype=np.uint8)
        return np.asarray(draws == 0).view(np.uint8)

    def tolerance(self, problem: LifeProblem) -> Tolerance:
        return EXACT

    def reference(self, problem: LifeProblem, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(_by_rolling(np, inputs["world"], problem)).view(np.uint8)

    def reference_plan(self, problem: LifeProblem, target: Target) -> Plan | None:
        return None if target.is_cpu else Bytes().plan(problem, self.operands(problem), target)


class _Policy(StreamingPolicy[LifeProblem]):
    families = (Packed, Cpu, Tile, Bytes)
    vendors = (_Baseline("numpy"), _Baseline("cupy"), _Baseline("torch", graphs=False))
    minor_fields = ("steps",)

    def lookup_key(self, problem: LifeProblem) -> str:
        return "one step" if problem.steps == 1 else "steps"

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


class Life(_Reference, _Policy, StreamingOp[LifeProblem]):
    name = "life"
    signature = Signature(
        Input("world"),
        Option("steps", kinds.at_least(0), 1),
        keywords=(Option("birth", _COUNTS, (6,)), Option("survive", _COUNTS, (5, 6, 7))),
        shape=dense_like("world"),
    )
    typical = LifeProblem(256, 256, 256, 8)

    def describe(self, tensors: Tensors, options: Options) -> LifeProblem:
        world = tensors["world"]
        if world.dtype not in ("uint8", "bool"):
            raise TypeError(f"world has dtype {world.dtype}: expected uint8 or bool")
        if len(world.shape) != 3 or max(world.shape) > MAX_SIZE:
            raise ValueError(f"world has shape {world.shape}: expected 3 sides up to {MAX_SIZE:,}")
        (depth, height, width), steps = world.shape, min(options.steps, MAX_STEPS)
        rule = rule_text(options.birth), rule_text(options.survive)
        return LifeProblem(depth, height, width, steps, *rule)

    def sizes(self, problem: LifeProblem) -> tuple[int, ...]:
        return problem.sides

    def require_supported(self, problem: LifeProblem) -> None:
        super().require_supported(problem)
        require_one_plan(problem.sides, problem.steps)

    def operands(self, problem: LifeProblem) -> dict[str, Tensor]:
        return dict.fromkeys(("world", "out"), Tensor.dense(problem.sides, "uint8"))

    def bytes_moved(self, problem: LifeProblem) -> int:
        """The bytes once, and a bit for each cell in every step."""
        return 2 * problem.cells + problem.steps * problem.cells // 4
