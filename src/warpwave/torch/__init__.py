"""PyTorch: importing this registers every operation as `torch.ops.warpwave.<name>`."""

from warpwave.torch.layers import Linear
from warpwave.torch.modules import optimize, restore, swap_linears
from warpwave.torch.reports import Report, report
from warpwave.torch.serving import always_serve

__all__ = ["Linear", "Report", "always_serve", "optimize", "report", "restore", "swap_linears"]
