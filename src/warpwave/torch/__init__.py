"""PyTorch: importing this registers every operation as `torch.ops.warpwave.<name>`."""

from warpwave.torch.layers import Linear
from warpwave.torch.modules import optimize, restore, swap_linears
from warpwave.torch.pretrained import from_pretrained
from warpwave.torch.quantization.layer import QuantizedLinear
from warpwave.torch.reports import Report, report
from warpwave.torch.serving import always_serve

__all__ = [
    "Linear",
    "QuantizedLinear",
    "Report",
    "always_serve",
    "from_pretrained",
    "optimize",
    "report",
    "restore",
    "swap_linears",
]
