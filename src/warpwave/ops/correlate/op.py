"""`correlate` as the registry sees it."""

import importlib
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Target, Tensor, Tensors, UnsupportedError, Variant
from warpwave.ops.common.baselines import CudnnBaseline, SciPyBaseline
from warpwave.ops.correlate.problem import IMAGE_MODES, MAX_FILTER, CorrelateProblem
from warpwave.ops.stencil.registers import March
from warpwave.ops.stencil.variants import Naive, Tile
from warpwave.ops.stencil.window import host_weights, require_grid, weights_among
from warpwave.ops.stencil.window_op import WindowOp, inner_sums, padded, sample_weights, taps_of


def _weights(problem: CorrelateProblem, arrays: Mapping[str, Any]) -> Any:
    given = arrays["weights"]
    return weights_among(dict(arrays), problem)[0] if given is None else given


class _SciPyCorrelate(SciPyBaseline[CorrelateProblem]):
    def run(self, problem: CorrelateProblem, arrays: Mapping[str, Any]) -> None:
        weights = self.module.asarray(_weights(problem, arrays))
        self.ndimage.correlate(
            arrays["image"], weights, arrays["out"], problem.mode, arrays["cval"]
        )


class _TorchCorrelate(CudnnBaseline[CorrelateProblem]):
    graphs = False  # the indices of the padding come from the host

    def run(self, problem: CorrelateProblem, arrays: Mapping[str, Any]) -> None:
        image = padded(arrays["image"], problem.extent[1:], problem.mode, arrays["cval"])
        weights = importlib.import_module("torch").as_tensor(_weights(problem, arrays)).to(image)
        arrays["out"].copy_(self.conv2d(image[None, None], weights[None, None])[0, 0])

    def strict_baseline(
        self, problem: CorrelateProblem, arrays: Mapping[str, Any]
    ) -> Callable[[], object] | None:
        """With zeros beyond the image, which need no padded copy, whatever the mode."""
        image, weights = arrays["image"][None, None], arrays["weights"][None, None]
        padding = problem.extent.y // 2, problem.extent.x // 2
        return lambda: self.conv2d(image, weights, padding=padding)


class Correlate(WindowOp[CorrelateProblem]):
    name = "correlate"
    inputs = ("image", "weights")
    typical = CorrelateProblem(4096, 4096, "5x5")
    vendors = (_SciPyCorrelate("numpy"), _SciPyCorrelate("cupy"), _TorchCorrelate())

    def bind(
        self, image: Any, weights: Any, *, mode: str = "reflect", cval: float = 0
    ) -> tuple[tuple[Any, ...], tuple[Hashable, ...]]:
        """Weights that are not arrays like the image travel among the call's numbers."""
        if not isinstance(cval, numbers.Real):
            raise TypeError(f"cval={cval!r}: expected a real number")
        is_same_kind = isinstance(weights, type(image)) or isinstance(image, type(weights))
        is_alike = is_same_kind and all(
            getattr(weights, name, None) == getattr(image, name, None)
            for name in ("dtype", "device")
        )
        if is_alike:
            return (image, weights), (mode, None)
        return (image, None), (mode, host_weights(weights).shape)

    def describe(
        self, tensors: Tensors, options: tuple[Any, ...]
    ) -> tuple[CorrelateProblem, Tensor]:
        image, (mode, shape) = tensors["image"], options
        shape = tensors["weights"].shape if shape is None else shape
        require_grid("image", image, (2,))
        if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= MAX_FILTER:
            raise ValueError(
                f"weights has shape {shape}: expected two sides from 1 to {MAX_FILTER}"
            )
        if not isinstance(mode, str) or mode not in IMAGE_MODES:
            raise ValueError(f"mode={mode!r}: expected one of {', '.join(map(repr, IMAGE_MODES))}")
        (height, width), (rows, columns) = image.shape, shape
        problem = CorrelateProblem(height, width, f"{rows}x{columns}", image.dtype, mode)
        return problem, Tensor.dense(image.shape, image.dtype)

    def require_supported(self, problem: CorrelateProblem) -> None:
        super().require_supported(problem)
        if not 0 < min(problem.extent) <= max(problem.extent) <= MAX_FILTER:
            raise UnsupportedError(
                f"window={problem.window}: expected sides from 1 to {MAX_FILTER}"
            )

    def operands(self, problem: CorrelateProblem) -> dict[str, Tensor]:
        image = Tensor.dense(problem.sides[1:], problem.dtype)
        weights = Tensor.dense(problem.extent[1:], problem.dtype)
        return {"image": image, "weights": weights, "out": image}

    def sample_input(self, problem: CorrelateProblem, name: str) -> NDArray[Any] | None:
        return sample_weights(problem)[0] if name == "weights" else None

    def sample_numbers(self, problem: CorrelateProblem) -> dict[str, Any]:
        return {"cval": 0.5}

    def reference(
        self, problem: CorrelateProblem, inputs: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        beyond, extent = self.sample_numbers(problem)["cval"].real, problem.extent[1:]
        image = padded(inputs["image"].astype(np.float64), extent, problem.mode, beyond)
        return np.asarray(inner_sums(image, extent, taps_of(inputs["weights"])))

    def ladder(
        self, problem: CorrelateProblem, target: Target
    ) -> Sequence[tuple[str, Variant[CorrelateProblem]]]:
        rungs = {
            "naive": Naive(0),
            "constant memory": Naive(1),
            "shared tile with halo": Tile(1),
            "register tiles": March(128, 1, 1, 1, 1, 64),
        }
        return self.runnable(rungs, problem, target)
