"""The gradient formulas, written once for PyTorch and JAX."""

from warpwave.gradients.base import Arguments, Framework, Geometry, Gradient, Margins
from warpwave.gradients.gemms import Gemm, Matmul
from warpwave.gradients.grids import Conv2d, Correlate
from warpwave.gradients.linear import Linear, RmsNorm
from warpwave.gradients.primitives import Reduce, Scan, Transpose

__all__ = ["GRADIENTS", "Arguments", "Framework", "Geometry", "Gradient", "Margins"]

# By the operation's name. The others refuse an argument that needs a gradient.
GRADIENTS: dict[str, Gradient] = {
    "linear": Linear(),
    "rms_norm": RmsNorm(),
    "matmul": Matmul(),
    "gemm": Gemm(),
    "conv2d": Conv2d(),
    "correlate": Correlate(),
    "reduce": Reduce(),
    "scan": Scan(),
    "transpose": Transpose(),
}
