"""The convolutions of other libraries, and the one by the definition."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwave.core import Target, Vendor
from warpwave.core.problem import Pair
from warpwave.ops.common.baselines import CudnnBaseline
from warpwave.ops.conv2d.problem import Conv2dProblem


def on_host(problem: Conv2dProblem, arrays: Mapping[str, Any], dtype: Any) -> NDArray[Any]:
    """One GEMM for each tap of the window."""
    p, sides = problem, problem.out_sides
    window, stride, dilation = map(Pair.of, (p.window, p.stride, p.dilation))
    margins = [(0, 0), (0, 0), *((margin, margin + 1) for margin in p.margin)]
    x = np.pad(arrays["x"].astype(dtype), margins)
    filters = (p.groups, p.filters // p.groups, p.group_channels)
    weight = arrays["weight"].astype(dtype).transpose(2, 3, 0, 1).reshape(*window, *filters)
    accum = np.zeros((p.images, *filters[:2], sides.y * sides.x), dtype)
    for i, j in np.ndindex(*window):
        seen = x[..., i * dilation.y :: stride.y, j * dilation.x :: stride.x]
        columns = seen[..., : sides.y, : sides.x].reshape(
            p.images, p.groups, filters[2], accum.shape[3]
        )
        accum += np.ascontiguousarray(weight[i, j]) @ columns
    accum = accum.reshape(p.images, p.filters, *sides)
    if p.bias:
        accum += arrays["bias"].astype(dtype)[:, None, None]
    return accum


class NumPyConv2d(Vendor[Conv2dProblem]):
    library = "numpy"

    def label(self, target: Target) -> str:
        return "NumPy"

    def run(self, problem: Conv2dProblem, arrays: Mapping[str, Any]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            arrays["out"][...] = on_host(problem, arrays, np.float32)


class TorchConv2d(CudnnBaseline[Conv2dProblem]):
    def run(self, problem: Conv2dProblem, arrays: Mapping[str, Any]) -> None:
        arrays["out"].copy_(self._result(problem, arrays))

    def strict_baseline(
        self, problem: Conv2dProblem, arrays: Mapping[str, Any]
    ) -> Callable[[], object] | None:
        """Without the copy."""
        return lambda: self._result(problem, arrays)

    def _result(self, problem: Conv2dProblem, arrays: Mapping[str, Any]) -> Any:
        x = arrays["x"]
        if problem.padding == "same":
            more = [1 - reach % 2 for reach in problem.reach]
            x = importlib.import_module("torch").nn.functional.pad(x, (0, more[1], 0, more[0]))
        settings = (Pair.of(problem.stride), problem.margin, Pair.of(problem.dilation))
        return self.conv2d(x, arrays["weight"], arrays.get("bias"), *settings, problem.groups)
