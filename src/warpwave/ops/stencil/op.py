"""`stencil` as the registry sees it."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpwave.core import (
    Arrays,
    Bound,
    Input,
    Option,
    Options,
    PerCall,
    Signature,
    Target,
    Tensor,
    Tensors,
    Values,
    Variant,
    kinds,
)
from warpwave.core.kinds import Kind
from warpwave.core.signature import dense_like
from warpwave.ops.common.baselines import SciPyBaseline
from warpwave.ops.common.stepping import MAX_STEPS
from warpwave.ops.common.streaming import ArrayBaseline
from warpwave.ops.stencil.problem import BOUNDARIES, MAX_SIDE, StencilProblem
from warpwave.ops.stencil.registers import March
from warpwave.ops.stencil.variants import Naive, Tile
from warpwave.ops.stencil.window import host_weights, require_grid, weight_numbers, weights_among
from warpwave.ops.stencil.window_op import (
    WindowOp,
    WindowPolicy,
    WindowReference,
    inner_sums,
    padded,
    sample_weights,
    taps_of,
)

_Taps = list[tuple[list[int], float]]


def _interior(problem: StencilProblem) -> tuple[slice, ...]:
    pairs = zip(problem.sides, problem.extent, strict=True)
    return tuple(slice(side // 2, max(size - side // 2, 0)) for size, side in pairs)


def _step(grid: Any, problem: StencilProblem, taps: _Taps) -> Any:
    """By slices, for a grid of three axes from NumPy or PyTorch."""
    result = grid.clone() if hasattr(grid, "clone") else grid.copy()
    if problem.boundary == "fixed":
        result[_interior(problem)] = inner_sums(grid, problem.extent, taps)
    else:
        result[...] = inner_sums(padded(grid, problem.extent, problem.mode), problem.extent, taps)
    return result


def _steps(
    grid: Any, problem: StencilProblem, taps: _Taps, step: Callable[..., Any] = _step
) -> Any:
    volume = grid.reshape(problem.sides)
    for _ in range(problem.steps):
        volume = step(volume, problem, taps)
    return volume.reshape(grid.shape)


class _SciPyStencil(SciPyBaseline[StencilProblem]):
    def run(self, problem: StencilProblem, arrays: Mapping[str, Any]) -> None:
        weights = self.module.asarray(weights_among(dict(arrays), problem))
        grid, mode = (
            arrays["grid"].reshape(problem.sides),
            problem.mode.replace("fixed", "constant"),
        )
        for _ in range(problem.steps):
            before, grid = grid, self.ndimage.correlate(grid, weights, mode=mode)
            for axis, side in enumerate(problem.extent if problem.boundary == "fixed" else ()):
                for shell in (slice(side // 2), slice(max(grid.shape[axis] - side // 2, 0), None)):
                    grid[(slice(None),) * axis + (shell,)] = before[
                        (slice(None),) * axis + (shell,)
                    ]
        arrays["out"][...] = grid.reshape(arrays["out"].shape)


class _TorchStencil(ArrayBaseline[StencilProblem]):
    def label(self, target: Target) -> str:
        return "torch.compile" if target.api == "cuda" else "PyTorch"

    def run(self, problem: StencilProblem, arrays: Mapping[str, Any]) -> None:
        taps = taps_of(weights_among(dict(arrays), problem))
        arrays["out"].copy_(_steps(arrays["grid"], problem, taps))

    def strict_baseline(
        self, problem: StencilProblem, arrays: Mapping[str, Any]
    ) -> Callable[[], object] | None:
        """With zeros outside, whatever the boundary: of the ways to write it, the fastest."""
        if not arrays["grid"].is_cuda:
            return None
        torch, extent = importlib.import_module("torch"), tuple(problem.extent)
        taps = taps_of(weights_among(dict(arrays), problem))
        margins = [side // 2 for side in reversed(extent) for _ in range(2)]

        def step(grid: Any) -> Any:
            return inner_sums(torch.nn.functional.pad(grid, margins), extent, taps)

        compiled = torch.compile(step, dynamic=False, fullgraph=True)
        return functools.partial(_steps, arrays["grid"], problem, taps, lambda g, *_: compiled(g))


class _Options(NamedTuple):
    steps: int
    boundary: str
    window: tuple[int, ...]
    is_nonzero: bytes  # a byte for each weight


class _Reference(WindowReference[StencilProblem]):
    def sample_numbers(self, problem: StencilProblem) -> dict[str, Any]:
        return weight_numbers(sample_weights(problem))

    def reference(
        self, problem: StencilProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        grid = inputs["grid"].astype(np.float64)
        return np.asarray(_steps(grid, problem, taps_of(sample_weights(problem))))


class _Policy(WindowPolicy[StencilProblem]):
    vendors = (_SciPyStencil("numpy"), _SciPyStencil("cupy"), _TorchStencil("torch", False))
    minor_fields = ("depth", "steps", "boundary")
    key_mode = "fixed"

    def ladder(
        self, problem: StencilProblem, target: Target
    ) -> Sequence[tuple[str, Variant[StencilProblem]]]:
        block = (128, 1, 1) if problem.is_flat else (16, 16, 2)
        rungs = {
            "naive": Naive(0),
            "shared tile": Tile(1),
            "coarsened along z": Tile(32),
            "register tiles": March(*block, 1, 1, 64),
        }
        if problem.steps > 1:
            rungs["several steps per pass"] = March(*block, 2, 1, 64)
        return self.runnable(rungs, problem, target)


class Stencil(_Reference, _Policy, WindowOp[StencilProblem]):
    name = "stencil"
    signature = Signature(
        Input("grid"),
        PerCall("weights", Kind(lambda name, value: host_weights(value), ("Tensor",))),
        Option("steps", kinds.at_least(0), 1),
        keywords=(Option("boundary", kinds.one_of(*BOUNDARIES), "fixed"),),
        shape=dense_like("grid"),
    )
    typical = StencilProblem(256, 256, 256, steps=8)

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        weights = values["weights"]
        window = (weights.shape, (weights != 0).tobytes())
        return arrays, _Options(options.steps, options.boundary, *window), weight_numbers(weights)

    def describe(self, tensors: Tensors, options: _Options) -> StencilProblem:
        require_grid("grid", grid := tensors["grid"], (2, 3))
        shape, steps = options.window, min(options.steps, MAX_STEPS)
        if not all(side % 2 and side <= MAX_SIDE for side in shape):
            raise ValueError(f"weights has shape {shape}: expected odd sides up to {MAX_SIDE}")
        if len(shape) != len(grid.shape):
            raise ValueError(f"weights has shape {shape}: expected {len(grid.shape)} axes, as grid")
        (depth, height, width), window = (1, *grid.shape)[-3:], "x".join(map(str, shape))
        points = "p" + "".join(map(str, options.is_nonzero))
        return StencilProblem(
            height, width, depth, window, points, steps, options.boundary, grid.dtype
        )

    def operands(self, problem: StencilProblem) -> dict[str, Tensor]:
        return dict.fromkeys(("grid", "out"), Tensor.dense(problem.sides, problem.dtype))
