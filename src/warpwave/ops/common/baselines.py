"""The libraries that filters and convolutions are compared with."""

import importlib
import importlib.util
from typing import Any

from warpwave.core import Target, Vendor
from warpwave.core.variant import P
from warpwave.ops.common.streaming import ArrayBaseline


class SciPyBaseline(ArrayBaseline[P]):
    """`scipy.ndimage`, or CuPy's version of it."""

    @property
    def is_installed(self) -> bool:
        return self.library == "cupy" or importlib.util.find_spec("scipy") is not None

    @property
    def ndimage(self) -> Any:
        return importlib.import_module("cupyx." * (self.library == "cupy") + "scipy.ndimage")

    def label(self, target: Target) -> str:
        return "SciPy" if self.library == "numpy" else "CuPy"


class CudnnBaseline(Vendor[P]):
    library = "torch"
    graphs = True

    def label(self, target: Target) -> str:
        return {"cuda": "cuDNN", "hip": "MIOpen"}.get(target.api, "PyTorch")

    def settings(self) -> str:
        torch = importlib.import_module("torch")
        return f"{torch.__version__} {torch.backends.mkldnn.conv.fp32_precision}"

    def conv2d(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        groups: int = 1,
    ) -> Any:
        """With cuDNN's own search on and TF32 off, whatever the process has set."""
        settings = {"benchmark": True, "deterministic": False, "cudnn_enabled": True}
        geometry = (stride, padding, dilation, False, (0, 0), groups)
        convolve = importlib.import_module("torch")._convolution
        return convolve(x, weight, bias, *geometry, **settings, allow_tf32=False)
