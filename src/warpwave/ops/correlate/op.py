"""`correlate` as the registry sees it."""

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
    UnsupportedError,
    Values,
    Variant,
    kinds,
)
from warpwave.core.signature import dense_like
from warpwave.ops.common.baselines import CudnnBaseline, SciPyBaseline
from warpwave.ops.correlate.problem import IMAGE_MODES, MAX_FILTER, CorrelateProblem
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


class _Options(NamedTuple):
    mode: str
    window: tuple[int, ...] | None  # the shape of weights that are on the host


class _Reference(WindowReference[CorrelateProblem]):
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


class _Policy(WindowPolicy[CorrelateProblem]):
    vendors = (_SciPyCorrelate("numpy"), _SciPyCorrelate("cupy"), _TorchCorrelate())
    minor_fields = ("mode",)
    key_mode = "reflect"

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


class Correlate(_Reference, _Policy, WindowOp[CorrelateProblem]):
    name = "correlate"
    signature = Signature(
        Input("image"),
        PerCall("weights", kinds.unchecked("Tensor")),
        keywords=(
            Option("mode", kinds.one_of(*IMAGE_MODES), "reflect"),
            PerCall("cval", kinds.REAL, 0),
        ),
        shape=dense_like("image"),
    )
    extra_inputs = ("weights",)
    typical = CorrelateProblem(4096, 4096, "5x5")

    def bind(self, arrays: Arrays, options: Options, values: Values) -> Bound:
        """Weights that are not arrays like the image travel among the call's numbers."""
        (image,), weights, numbers = arrays, values["weights"], {"cval": values["cval"]}
        if (
            (isinstance(weights, type(image)) or isinstance(image, type(weights)))
            and getattr(weights, "dtype", None) == getattr(image, "dtype", None)
            and getattr(weights, "device", None) == getattr(image, "device", None)
        ):
            return (image, weights), _Options(options.mode, None), numbers
        weights = host_weights(weights)
        numbers |= weight_numbers(weights)
        return (image, None), _Options(options.mode, weights.shape), numbers

    def describe(self, tensors: Tensors, options: _Options) -> CorrelateProblem:
        require_grid("image", image := tensors["image"], (2,))
        shape = tensors["weights"].shape if options.window is None else options.window
        if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= MAX_FILTER:
            raise ValueError(
                f"weights has shape {shape}: expected two sides from 1 to {MAX_FILTER}"
            )
        (height, width), (rows, columns) = image.shape, shape
        return CorrelateProblem(height, width, f"{rows}x{columns}", image.dtype, options.mode)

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
